"""KoboldCpp: one process for a whole config, which it reads itself."""

import hashlib
import json
import re
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from modelyard.base.files import write_atomically
from modelyard.base.folders import models_folder
from modelyard.base.task import Task
from modelyard.delivery.backend import Contract
from modelyard.kcpps.config import MODEL_KEYS, Kcpps
from modelyard.local.engines import routes
from modelyard.local.engines.command import CommandLine, checking
from modelyard.local.engines.engine import (
    ENGINE_KEY,
    KEY_HEADERS,
    CannotLaunch,
    Engine,
    EngineScope,
    Launch,
    Setup,
)
from modelyard.local.engines.generation import template_edits
from modelyard.local.engines.kobold.settings import requests_at_once, secrets_in, settings_for
from modelyard.local.engines.kobold.turns import KoboldTurns
from modelyard.local.engines.model_files import find_file, require_file
from modelyard.protocols.body import Body
from modelyard.protocols.call import Call
from modelyard.protocols.engine_apis.generation import unquoted
from modelyard.protocols.kobold.fitting import FITTED_KEYS, KoboldContext
from modelyard.protocols.kobold.requests import mend_request

# Its own default differs by version, and it silently cuts a longer prompt. So it is always set.
_USUAL_CONTEXT = 16384
_SETTINGS_FILE = re.compile(r"\.kcpp[st](\?download=true)?[\s\"/\\.]*$", re.I)
_SD_SERVER_ONLY = (
    *("sdhighnoisediffusionmodel", "sdunconddiffusionmodel"),
    *("sdcontrolnet", "sdipadapter", "sdmotionmodule", "sdpulidweights"),
)


class KoboldCpp(Engine):
    name = "koboldcpp"
    probe_path = "/api/extra/version"  # it listens only once every model has loaded
    has_open_routes = True  # for images

    def __init__(self, scope: EngineScope) -> None:
        self.scope = scope

    def launch(self, config: Kcpps, setup: Setup) -> Launch:
        with checking(config):
            if config.values.text("rpcmode") == "host":
                raise CannotLaunch(
                    config, '"rpcmode" is "host", which serves no requests. Set it to "disabled".'
                )
            self._check_models(config)
            command = CommandLine(config, setup, reads_help=False)
            embeds_only = self.scope == "embeddings"
            settings = settings_for(command, embeds_only=embeds_only, context=self.context_size(config))
            command.cannot_express(*_SD_SERVER_ONLY)
            command.folder = _download_folder(config, settings, setup) or command.folder
            copy = setup.scratch / "settings.kcpps"
            write_atomically(copy, json.dumps(settings).encode(), private=True)
            command.arguments += ["--config", str(copy), "--host", setup.host, "--port", str(setup.port)]
            command.arguments += ["--skiplauncher", *(["--quiet"] if settings["quiet"] else [])]
            # Its single file unpacks itself at each start, and leaves all that behind when it is killed.
            launch = command.finish(**dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(setup.scratch)))
            turns = partial(KoboldTurns, requests_at_once(settings), self._context(config, settings))
            return replace(launch, secrets=(*launch.secrets, *secrets_in(settings)), turns=turns)

    def contract(self, config: Kcpps, call: Call, *, injects_defaults: bool = True) -> Contract:
        edits = (*template_edits(config, call), mend_request)
        return Contract(
            config.id,
            routes.KOBOLDCPP,
            KEY_HEADERS,
            edits,
            ENGINE_KEY,
            takes_stream_options=True,
            traits=routes.KOBOLDCPP_TRAITS,
        )

    def context_size(self, config: Kcpps) -> int | None:
        return (config.context_size or _USUAL_CONTEXT) if "text" in config.tasks else None

    def _context(self, config: Kcpps, settings: dict[str, Any]) -> KoboldContext | None:
        if self.scope == "embeddings" or not (size := self.context_size(config)):
            return None
        return KoboldContext(
            size,
            config.values.positive("defaultgenamt"),
            Body({key: unquoted(value) for key, value in config.gendefaults.items() if key in FITTED_KEYS}),
            defaults_overwrite=bool(settings.get("gendefaultsoverwrite")),
            has_template_tools=bool(settings.get("jinja_tools")),
        )

    def _tasks(self, config: Kcpps) -> list[Task]:
        if self.scope == "embeddings":
            return ["embeddings"]
        tasks = [task for task in MODEL_KEYS if task in config.tasks]
        return [task for task in tasks if task != "embeddings" or not config.run_embed_separate]

    def _check_models(self, config: Kcpps) -> None:
        for asset in chain.from_iterable(config.assets.values()):
            if asset.digest:  # KoboldCpp would start without it, and say nothing
                require_file(config, asset)
            # It would load these as more settings, which nothing has sanitised.
            if _SETTINGS_FILE.search(asset.written):
                raise CannotLaunch(config, f'"{asset.key}" is a settings file. Name the model itself.')
        tasks = self._tasks(config)
        assets = [config.model_for(task) for task in tasks]
        if "text" in tasks:
            assets += map(config.asset, ("mmproj", "draftmodel", "lora"))
        needed = [asset for asset in assets if asset]
        if config.values.flag("ignoremissing") and any(a.is_url or find_file(config, a) for a in needed):
            return
        for asset in needed:
            if not asset.is_url:
                require_file(config, asset)


def _download_folder(config: Kcpps, settings: dict[str, Any], setup: Setup) -> Path | None:
    """KoboldCpp downloads into its working folder, and trusts any file there of the same name."""
    assets = (asset for key, assets in config.assets.items() if settings.get(key) for asset in assets)
    urls = sorted({str(asset) for asset in assets if asset.is_url})
    if not urls:
        return None
    downloads = setup.settings.data_dir or models_folder() / "koboldcpp"
    return downloads / hashlib.sha256(ascii(urls).encode()).hexdigest()[:16]
