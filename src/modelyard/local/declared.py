"""How to run a model of `models.declared`."""

import contextlib
import re
import shutil
import socket
from dataclasses import replace
from pathlib import Path

from modelyard.base.folders import with_home
from modelyard.config.origin import Origin, split_url
from modelyard.config.schema.document import Document
from modelyard.config.schema.local import NO_HEALTH_PATH, PORT_PLACEHOLDER, DeclaredModel
from modelyard.delivery.backend import Contract
from modelyard.kcpps.unload_policy import UnloadPolicy
from modelyard.local.assets.named_files import missing_weights
from modelyard.local.engines import routes
from modelyard.local.engines.engine import LOOPBACK, Launch, environment_for
from modelyard.local.install.binaries import Binary
from modelyard.local.machine.memory import Estimate
from modelyard.local.process_specs import (
    GRACE_SECONDS,
    ProcessSpec,
    Startup,
    digest_of,
    idle_seconds_of,
    lanes_of,
    load_failed,
    on_visible_gpus,
    seats_of,
)
from modelyard.local.running.watchdog import Probes
from modelyard.local.scheduling.state import Footprint
from modelyard.protocols.call import Call
from modelyard.protocols.editing.model_parameters import ParameterEdit

# An edit to one of these leaves a loaded engine running.
_NEED_NO_RESTART = {"idle_unload", "unloads", "unlisted", "parameters", "context_size"}
_THIS_MACHINE = ("localhost", "0.0.0.0", "::1", LOOPBACK)
_LLAMA_SERVER = re.compile(r"(^|[/\\])llama-server[^/\\]*$|/llama\.cpp:server")  # its program or its image


class DeclaredSpec(ProcessSpec):
    def __init__(self, name: str, declared: DeclaredModel, document: Document) -> None:
        self._declared = declared
        url = (declared.url or f"http://{LOOPBACK}").replace(PORT_PLACEHOLDER, "1")
        self._origin, self.path_prefix = split_url(url)
        self._contract = _contract(name, declared, self.path_prefix)
        self.tasks = frozenset(declared.tasks)
        self.engine_name = Path(declared.command[0]).name
        self.probe_remedy = f"Set models.declared.{name}.health_path to a route that answers 200 with no key."
        self.is_ready_once_listening = declared.health_path == NO_HEALTH_PATH
        models = document.models
        key = digest_of(name, [each for each in declared if each[0] not in _NEED_NO_RESTART])
        is_pinned = name in models.pinned
        unloaded = (model for each in declared.unloads for model in models.swap_groups.get(each, [each]))
        self.footprint = Footprint(
            *(key, key, name, "declared", lanes_of(self.tasks)),
            seats=frozenset() if declared.swap_group else seats_of("declared", self.tasks),
            policy=UnloadPolicy(configs=frozenset(unloaded)),
            is_pinned=is_pinned,
            idle_seconds=idle_seconds_of(declared.idle_unload, is_pinned, document),
            claims=self._claims(),
        )

    def contract(self, call: Call) -> Contract:
        return self._contract

    def estimate(self) -> Estimate:
        memory = self._declared.memory
        return on_visible_gpus(Estimate(memory or 0, is_stated=memory is not None), self._declared.env)

    def choose_origin(self) -> Origin:
        if not self._declared.has_fixed_port:
            return replace(self._origin, port=super().choose_origin().port)
        if self._is_port_taken():
            # Its answers would be taken for this model's.
            remedy = f"Stop that, or give models.declared.{self.footprint.config_id} another port."
            raise load_failed(self.footprint, f"something else listens on port {self._origin.port}. {remedy}")
        return self._origin

    def prepare(self, port: int, scratch: Path, slots: Path | None) -> Startup:
        declared = self._declared

        def filled(text: str) -> str:
            return text.replace(PORT_PLACEHOLDER, str(port))

        variables = {name: filled(value) for name, value in declared.env.items()}
        program = _find_program(declared, variables.get("PATH"))
        if program is None:
            raise load_failed(self.footprint, self._lacks(f"program {declared.command[0]}"))
        environment = environment_for(Binary(self.engine_name, program, "configured"), **variables)
        health_path = "/" if self.is_ready_once_listening else declared.health_path
        return Startup(
            Launch((str(program), *map(filled, declared.command[1:])), environment, declared.working_dir),
            Probes(self.path_prefix + health_path, answers_while_busy=False),
            headers={},
            stop_command=tuple(map(filled, declared.stop_command)),
            grace=GRACE_SECONDS if declared.stop_timeout is None else declared.stop_timeout,
        )

    def missing_file(self) -> str | None:
        """What is wrong, if the command names a program or weights that are not here. Blocks."""
        declared = self._declared
        if _find_program(declared, declared.env.get("PATH")) is None:
            return self._lacks(f"program {declared.command[0]}")
        weights = missing_weights(declared.command, declared.working_dir)
        return self._lacks(f"such file: {weights}") if weights else None

    def _lacks(self, what: str) -> str:
        return f"there is no {what}. Correct models.declared.{self.footprint.config_id}.command."

    def _claims(self) -> frozenset[str]:
        claims = [f"group {group}"] if (group := self._declared.swap_group) else []
        if self._declared.has_fixed_port:
            host = LOOPBACK if self._origin.host in _THIS_MACHINE else self._origin.host
            claims.append(f"address {host} {self._origin.port}")
        return frozenset(claims)

    def _is_port_taken(self) -> bool:
        """Only a command that names the port is known to open it. Others may wake a server that is there."""
        origin, command = self._origin, " ".join(self._declared.command)
        opens_port = re.search(
            rf"(?:-port[ =]|-p )(?:{origin.port}\b|{re.escape(PORT_PLACEHOLDER)})", command
        )
        if opens_port and origin.host in _THIS_MACHINE:
            with (
                contextlib.suppress(OSError),
                socket.create_connection((origin.host, origin.port), timeout=1),
            ):
                return True
        return False


def _contract(name: str, declared: DeclaredModel, prefix: str) -> Contract:
    paths, traits = dict(routes.OPENAI_COMPATIBLE), routes.ENGINE_TRAITS
    if any(map(_LLAMA_SERVER.search, declared.command)):
        paths, traits = {**paths, **routes.LLAMA_TEXT}, routes.LLAMA_TRAITS
    elif any(Path(each).stem == "sd-server" for each in declared.command):
        paths |= routes.SD_SERVER
    if "speech" in declared.serves:
        paths["voices"] = routes.KOBOLDCPP["voices"]
    if "rerank" in declared.serves and "embeddings" not in declared.serves:
        del paths["embeddings"]
    given = declared.parameters
    return Contract(
        declared.served_as or name,
        {dialect: path and prefix + path for dialect, path in paths.items()},
        traits=traits,
        parameters=ParameterEdit(given.remove, given.defaults, given.set) if given else None,
    )


def _find_program(declared: DeclaredModel, search_path: str | None) -> Path | None:
    written = declared.command[0]
    is_bare_name = Path(written).name == written
    place = written if is_bare_name else str(declared.working_dir / with_home(written))
    found = shutil.which(place, path=search_path)
    return Path(found).absolute() if found else None
