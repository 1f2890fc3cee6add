"""KoboldCpp's private copy of a config: absolute paths, values of the right types, and no unsafe keys."""

import os
from typing import Any

from modelyard.config.schema.local import KoboldSettings
from modelyard.kcpps.assets import Asset, local_path
from modelyard.kcpps.config import Kcpps
from modelyard.kcpps.values import Values
from modelyard.local.engines.command import CommandLine
from modelyard.local.engines.engine import ENGINE_KEY
from modelyard.local.engines.model_files import find_file

# Each of these would open a window or a tunnel, run a command, write a file, keep the server from
# starting, or swap models behind the scheduler's back.
_FORCED: dict[str, Any] = {
    **dict.fromkeys(("launch", "showgui", "foreground", "remotetunnel", "cli", "testmemory"), False),
    **dict.fromkeys(("admin", "routermode", "autoswapmode", "singleinstance"), False),
    **dict.fromkeys(("onready", "prompt", "exportconfig", "exporttemplate", "unpack", "analyze"), ""),
    **dict.fromkeys(("admindir", "baseconfig"), ""),
    **dict.fromkeys(("benchmark", "config", "ssl", "adminpassword"), None),
    "skiplauncher": True,
    "nomodel": True,  # still loads every model; without it, one that it does not know opens the launcher
    **dict.fromkeys(("adminunloadtimeout", "ratelimit"), 0),
    "password": ENGINE_KEY,
    "maxrequestsize": 1024,  # in MB; the gateway's own limit decides
}
_NEED_TRUST = {
    **dict.fromkeys(("hordekey", "hordeconfig", "beavernetkey"), "joins a public worker pool"),
    **dict.fromkeys(("mcpfile", "mcp_servers", "agent", "run_bundled_agent"), "runs programs"),
    **dict.fromkeys(("savedatafile", "downloaddir"), "says where to write files"),
    "rpctargets": "sends prompts to other machines",
    "nocertify": "turns off certificate checks",
}
_MOST_AT_ONCE = 14  # it may have only 16 threads for requests, and an abort needs one
_OTHER_PATHS = ("ttsdir", "preloadstory", "chatcompletionsadapter", "mcpfile", "savedatafile", "downloaddir")
_EMBEDDING_SETTINGS = (
    *("threads", "blasthreads", "batchsize", "blasbatchsize", "ubatchsize", "usemmap", "usemlock"),
    *("usecpu", "noblas", "noavx2", "failsafe", "downloaddir", "nocertify"),
)
_GPU_SETTINGS = ("usecuda", "usecublas", "usevulkan", "gpulayers", "maingpu", "device", "tensor_split")
# Keys that it does not know, or ignores when its own spelling is present but empty.
_OWN_NAMES = {
    **dict.fromkeys(("sdclipl", "sdllmvision", "sdclipvision"), "sdclip1"),
    "sdclipg": "sdclip2",
    "sddiffusionmodel": "sdmodel",
    "sdgendefaults": "gendefaults",
    "transcribemodel": "whispermodel",
    "talkermodel": "ttsmodel",
    "code2wavmodel": "ttswavtokenizer",
}
# It takes a file's values as they come: "false" is true to it, and a null or quoted number is a crash.
_READERS = {
    **dict.fromkeys(
        """autofitpadding batchsize blasbatchsize blasthreads contextsize defaultgenamt draftamount
        draftgpulayers embeddingsmaxctx ffncpu genlimit gpulayers maingpu moecpu moeexperts
        overridenativecontext parallelrequests sdclamped sdclampedsoft sdthreads sdtiledvae sdvramlimit
        swapadding threads ttsmaxlen ttsthreads ubatchsize visionmaxres visionmaxtokens
        visionmintokens""".split(),  # noqa: SIM905
        Values.integer,
    ),
    **dict.fromkeys(
        """autofit embeddingsgpu enableguidance failsafe flashattention gendefaultsoverwrite highpriority
        ignoremissing jinja jinja_tools lowvram mmprojcpu musiclowvram noavx2 noblas nobostoken
        nofastforward noflashattention nommap nommq noshift noswa sdflashattention sdoffloadcpu sdvaeauto
        smartcontext ttsgpu usecpu usedirectio usemlock usemmap usemtp useswa""".split(),  # noqa: SIM905
        Values.flag,
    ),
    "loramult": Values.number,
}


def settings_for(command: CommandLine, *, embeds_only: bool, context: int | None) -> dict[str, Any]:
    config, setup = command.config, command.setup
    settings = _share_of(config, embeds_only)
    _make_paths_absolute(config, settings)
    _mend_values(settings)
    _drop_untrusted(command, settings)
    if not embeds_only and "text" in config.tasks:
        settings["contextsize"] = context
        if config.jinja_kwargs or config.values.has("reasoning_preserve"):
            settings["jinja"] = True  # else it ignores the kwargs that each request carries
    operator = setup.settings if isinstance(setup.settings, KoboldSettings) else KoboldSettings()
    if "multiuser" in settings or operator.multiuser > 1:
        saved = None if settings.get("multiuser") is True else config.values.positive("multiuser")
        settings["multiuser"] = max(saved or 1, operator.multiuser)
    if (at_once := requests_at_once(settings)) > 1:  # those that it cannot batch wait inside it
        settings["multiuser"] = max(settings.get("multiuser", 1), at_once + 2)
    address = {"host": setup.host, "port": setup.port, "port_param": setup.port}
    return settings | address | _FORCED | {"quiet": operator.quiet}


def requests_at_once(settings: dict[str, Any]) -> int:
    return min(Values(settings).positive("parallelrequests") or 1, _MOST_AT_ONCE)


def secrets_in(settings: dict[str, Any]) -> list[str]:
    """KoboldCpp prints all its settings as it starts."""
    values = Values(settings)
    return [*values.texts("hordekey"), *values.texts("beavernetkey"), *values.texts("hordeconfig")[3:4]]


def _share_of(config: Kcpps, embeds_only: bool) -> dict[str, Any]:
    embedding = {key: value for key, value in config.raw.items() if key.startswith("embeddings")}
    if embeds_only:
        uses_gpu = config.values.flag("embeddingsgpu")
        keys = (*_EMBEDDING_SETTINGS, *(_GPU_SETTINGS if uses_gpu else ()))
        settings = embedding | {key: config.raw[key] for key in keys if key in config.raw}
        return settings if uses_gpu else settings | {"usecpu": True, "gpulayers": 0}
    left_out = embedding if config.run_embed_separate else {}
    return {key: value for key, value in config.raw.items() if key not in left_out}


def _make_paths_absolute(config: Kcpps, settings: dict[str, Any]) -> None:
    def place(asset: Asset) -> str:
        return str(find_file(config, asset) or (asset.written if asset.is_url else asset.path))

    for key, assets in config.assets.items():
        if settings.get(key):
            places = list(map(place, assets))
            takes_list = key == "lora" or (key in ("model", "sdlora") and isinstance(settings[key], list))
            settings[key] = places if takes_list else places[0]
    if settings.get("sdconfig") and (model := config.asset("sdmodel")):
        settings["sdconfig"] = [place(model), *config.values.items_of("sdconfig")[1:]]
    for key in _OTHER_PATHS:
        written = settings.get(key)
        if written and isinstance(written, str):
            path = local_path(written, config.file.parent)
            if key in _NEED_TRUST or os.path.exists(path):  # noqa: PTH110 - it may be a whole story
                settings[key] = str(path)


def _mend_values(settings: dict[str, Any]) -> None:
    values = Values(settings)
    for key, read in _READERS.items():
        if not values.has(key):
            settings.pop(key, None)
        elif isinstance(settings[key], str):
            settings[key] = read(values, key)
    for other, own in _OWN_NAMES.items():
        if values.items_of(other) and not values.has(own):
            settings[own] = settings[other]


def _drop_untrusted(command: CommandLine, settings: dict[str, Any]) -> None:
    for key, effect in _NEED_TRUST.items():
        if settings.get(key) and not command.is_allowed(key, effect):
            del settings[key]
    if not settings.get("rpctargets"):
        settings.pop("rpcmode", None)
