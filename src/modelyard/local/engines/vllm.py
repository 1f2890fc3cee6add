"""vLLM: one process for one model folder."""

import hashlib
import json
import os
import re
import sys
from functools import partial
from pathlib import Path

from modelyard.config.schema.local import VllmSettings
from modelyard.delivery.backend import Contract
from modelyard.kcpps.config import Kcpps
from modelyard.kcpps.values import BadValue
from modelyard.kcpps.vllm import VllmBlock
from modelyard.local.engines import routes
from modelyard.local.engines.command import CommandLine, checking, flag_named_after
from modelyard.local.engines.engine import (
    ENGINE_KEY,
    KEY_HEADERS,
    LOOPBACK,
    CannotLaunch,
    Engine,
    EngineScope,
    Launch,
    Setup,
)
from modelyard.local.engines.flags import vllm_flags
from modelyard.local.engines.generation import output_limits, template_edits
from modelyard.local.engines.remembered import remembered
from modelyard.protocols.call import Call
from modelyard.protocols.engine_apis.generation import fit_for_vllm

_ROUTES = {
    **dict.fromkeys(("embed", "embedding", "embeddings"), routes.VLLM_EMBED),
    **dict.fromkeys(("classify", "classification"), routes.VLLM_CLASSIFY),
    **dict.fromkeys(("score", "scoring", "rerank"), routes.VLLM_SCORE),
}
_USUAL_ROUTES = {
    "text": routes.VLLM_GENERATE,
    "embeddings": routes.VLLM_POOLING,
    "transcription": routes.VLLM_TRANSCRIPTION,
}
_RENAMED_SETTINGS = {"max_model_length": "--max-model-len", "max_number_sequences": "--max-num-seqs"}
# vLLM has hundreds of flags, takes abbreviations, and keeps adding ones that load code or open sockets.
# So a file that is not trusted gets these and no others.
_HARMLESS_FLAGS = frozenset(
    flag_named_after(prefix + name)
    for prefix in ("", "no-")
    for name in """
    async-scheduling block-size calculate-kv-scales chat-template chat-template-content-format convert
    cpu-offload-gb default-chat-template-kwargs disable-cascade-attn disable-custom-all-reduce
    disable-log-stats disable-sliding-window dtype enable-auto-tool-choice enable-chunked-prefill
    enable-expert-parallel enable-force-include-usage enable-prefix-caching enable-prompt-tokens-details
    enforce-eager generation-config gpu-memory-utilization kv-cache-dtype kv-cache-memory-bytes
    language-model-only limit-mm-per-prompt max-logprobs max-lora-rank max-loras max-model-len
    max-num-batched-tokens max-num-seqs mm-processor-cache-gb override-generation-config
    pipeline-parallel-size pooler-config quantization reasoning-parser seed swap-space
    tensor-parallel-size tokenizer-mode tool-call-parser""".split()  # noqa: SIM905
)
_OUR_FLAGS = (
    *("--host", "--port", "--uds"),
    *("--api-key", "--root-path", "--model", "--served-model-name", "--config", "--headless", "--grpc"),
    *("--ssl-keyfile", "--ssl-certfile"),
)
_IS_FLAG = re.compile(r"-(?![\d.]+$)")
_OFFLINE = dict.fromkeys(
    ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_DATASETS_OFFLINE", "VLLM_NO_USAGE_STATS", "DO_NOT_TRACK"),
    "1",
)
# Its workers would talk over the machine's outside address.
_ONE_MACHINE = {"VLLM_HOST_IP": LOOPBACK, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


class Vllm(Engine):
    name = "vllm"
    has_open_routes = True  # it checks its key under /v1 and /v2 only

    def __init__(self, scope: EngineScope, context: int | None = None) -> None:
        self.scope = scope
        self._context = context

    def launch(self, config: Kcpps, setup: Setup) -> Launch:
        block = _block(config)
        with checking(config):
            command = CommandLine(config, setup, reads_help=False)
            _check_folders(config, block)
            is_python = setup.binary.path.name.lower().startswith("python")
            start = ["-I", "-m", "vllm.entrypoints.openai.api_server"] if is_python else ["serve"]
            command.flags = vllm_flags(setup.binary, start)
            command.arguments += [*start, "--model"] if is_python else start
            command.arguments += [str(block.snapshot), "--host", setup.host, "--port", str(setup.port)]
            command.arguments += ["--served-model-name", _served_name(config), "--allowed-origins", "[]"]
            _add_settings(command, block)
            _add_what_needs_trust(command, block)
            _add_serve_args(command, block)
            command.cannot_express("gendefaults")
            unset = {name: value for name, value in _ONE_MACHINE.items() if name not in os.environ}
            return command.finish(**unset, **_OFFLINE, VLLM_API_KEY=ENGINE_KEY)

    def contract(self, config: Kcpps, call: Call, *, injects_defaults: bool = True) -> Contract:
        block = _block(config)
        edits = (*template_edits(config, call), *output_limits(config))
        if block.purpose == "text" and (context := config.context_size or self._context):
            edits += (partial(fit_for_vllm, context, call),)
        model = call.model if call.model in block.adapters else None
        paths = _ROUTES.get(block.task) or _USUAL_ROUTES[block.purpose]
        return Contract(
            model or _served_name(config),
            paths,
            KEY_HEADERS,
            edits,
            ENGINE_KEY,
            takes_stream_options=True,
            traits=routes.ENGINE_TRAITS,
        )

    def having_read(self, config: Kcpps) -> Engine:
        return Vllm(self.scope, self.context_size(config))

    def context_size(self, config: Kcpps) -> int | None:
        return config.context_size or _trained_context(config)


def _block(config: Kcpps) -> VllmBlock:
    assert config.vllm is not None  # engine_for checked
    return config.vllm


def _served_name(config: Kcpps) -> str:
    """vLLM checks the name, and profiles with different IDs share a process."""
    return f"model-{config.runtime_key[:12]}"


def _trained_context(config: Kcpps) -> int | None:
    try:
        described = json.loads((_block(config).snapshot / "config.json").read_bytes())
        return int(described.get("text_config", described)["max_position_embeddings"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


def _add_settings(command: CommandLine, block: VllmBlock) -> None:
    if block.purpose == "embeddings":
        kind = next((name for name in ("embed", "classify") if block.task.startswith(name[:7])), None)
        if command.knows("--runner"):
            command.add("runner", "--runner", "pooling")
        if kind:  # older versions have only --task
            command.add("task", "--convert" if command.knows("--runner") else "--task", kind)
    for key, value in block.settings.items():
        if isinstance(value, bool):
            command.add(key, flag_named_after(key if value else f"no_{key}"))
        else:
            command.add(key, _RENAMED_SETTINGS.get(key) or flag_named_after(key), value)
    if block.adapters:
        modules = (json.dumps({"name": name, "path": str(path)}) for name, path in block.adapters.items())
        command.arguments += ["--enable-lora", "--lora-modules", *modules]


def _add_what_needs_trust(command: CommandLine, block: VllmBlock) -> None:
    settings = command.setup.settings
    operator = settings if isinstance(settings, VllmSettings) else VllmSettings()
    if block.trust_remote_code and operator.trust_remote_code:
        command.arguments.append("--trust-remote-code")
    elif block.trust_remote_code:
        command.warnings.append('"trust_remote_code" is ignored. To allow it, set vllm.trust_remote_code.')
    if block.tool_servers and operator.external_tools:
        command.add("external_tool_servers", "--tool-server", ",".join(block.tool_servers))
    elif block.tool_servers:
        command.warnings.append('"external_tool_servers" is ignored. To allow it, set vllm.external_tools.')


def _add_serve_args(command: CommandLine, block: VllmBlock) -> None:
    if block.serve_args and not _IS_FLAG.match(block.serve_args[0]):
        raise BadValue("serve_args", "must start with a flag")
    for argument in filter(_IS_FLAG.match, block.serve_args):
        flag = argument.partition("=")[0].replace("_", "-")
        if " " in flag:
            raise BadValue("serve_args", f"must have {flag.split()[0]} and its value as two items")
        if any(ours.startswith(flag) for ours in _OUR_FLAGS):
            raise BadValue("serve_args", f"has {flag}, which modelyard sets itself. Remove it")
        if flag not in _HARMLESS_FLAGS and not command.setup.trusts_config:
            remedy = "Move it to vllm.extra_args, or set models.trust_configs"
            raise BadValue("serve_args", f"has {flag}, which is not known to be harmless. {remedy}")
        if flag in _HARMLESS_FLAGS and not command.knows(flag):  # any other may be an abbreviation
            raise BadValue("serve_args", f"has {flag}, which the installed vLLM lacks. Remove it")
    command.arguments += block.serve_args


def _check_folders(config: Kcpps, block: VllmBlock) -> None:
    for folder in (block.snapshot, *block.adapters.values()):
        if not os.path.exists(folder):  # noqa: PTH110 - never raises
            raise CannotLaunch(
                config, f"there is no folder {folder}. Correct the path in {config.file.name}."
            )
        expected = block.digests.get(folder)
        if expected and (found := _tree_digest(folder)) != expected:
            reason = f'the files in {folder} have the digest {found}. Restore them, or correct "tree_digest".'
            raise CannotLaunch(config, reason)


def _tree_digest(folder: Path) -> str:
    names = sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())

    def digest() -> str:
        tree = hashlib.sha256()
        for name in names:
            with (folder / name).open("rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest()
                tree.update(os.fsencode(f"{name}\0{file.tell()}\0{content}\n"))
        return tree.hexdigest()

    return remembered("tree digest", (folder / name for name in names), digest)
