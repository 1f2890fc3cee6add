"""The whole file."""

from collections.abc import Collection
from typing import Any

from modelyard.config.importing.llama_swap.macros import Macros, escaped
from modelyard.config.importing.llama_swap.models import SwapDefaults, read_model
from modelyard.config.importing.llama_swap.peers import read_peers
from modelyard.config.importing.llama_swap.swapping import read_swapping
from modelyard.config.importing.source import Settings
from modelyard.config.schema.local import Limits

_NOT_NEEDED = (
    *("startPort", "logLevel", "logRequests", "logTimeFormat", "logToStdout", "sendLoadingState"),
    *("metricsMaxInMemory", "captureBuffer", "store", "ui", "performance"),
)


def convert(root: Settings) -> dict[str, Any]:
    macros = Macros({}).with_those_of(root)
    defaults = SwapDefaults(macros, macros.number(root, "unloadTimeout"), root.is_on("includeAliasesInList"))
    entries = root.section("models")
    models = {name: each for name in entries if (each := read_model(name, entries.section(name), defaults))}
    real_names = {name: name for name in models}
    providers: dict[str, dict[str, Any]] = {}
    for name, model in models.items():
        for alias, entry in model.aliases.items():
            if real_names.setdefault(alias, name) == name:
                providers[alias] = entry
            else:
                entries.lose(name, f'its alias "{alias}" already stands for "{real_names[alias]}"')
    providers |= read_peers(root.section("peers"), macros, real_names)
    swapping = read_swapping(root, real_names)
    if all(each == {"swap_group": "main", "unloads": []} for each in swapping.values()) and not any(
        {"image", "transcription"}.intersection(each.declared["tasks"] or ()) for each in models.values()
    ):
        swapping = {}  # they swap with each other by default
    ttl, load_seconds = (macros.number(root, key) or 0 for key in ("globalTTL", "healthCheckTimeout"))
    root.not_needed(*_NOT_NEEDED, *(key for key in root if key.startswith("x-")))  # those hold anchors
    if root.take("profiles"):
        root.lose("profiles", "names cannot be switched while it runs", "Write the pins you use as aliases.")
    cards = [{"name": escaped(name), **each.card} for name, each in models.items() if any(each.card.values())]
    return {
        "models": {
            "idle_unload": f"{ttl}s" if ttl > 0 else None,
            "startup_model": _preloads(root, macros, real_names),
            "declared": {name: each.declared | swapping.get(name, {}) for name, each in models.items()},
        },
        "providers": {"models": [*providers.values()]},
        "model_groups": _selectors(root.section("selectors"), macros, {*real_names, *providers}),
        "routing": {"modelCards": cards},
        "auth": {"inference_keys": [escaped(each) for each in macros.texts(root, "apiKeys")]},
        "limits": {"load_timeout": f"{load_seconds}s" if load_seconds > Limits().load_timeout else None},
    }


def _preloads(root: Settings, macros: Macros, real_names: dict[str, str]) -> list[str]:
    startup = root.section("hooks").section("on_startup")
    names = _known(startup, "preload", macros, real_names)
    return [escaped(each) for each in dict.fromkeys(real_names[name] for name in names)]


def _selectors(selectors: Settings, macros: Macros, known: Collection[str]) -> dict[str, Any]:
    groups = {}
    for name in selectors:
        selector = selectors.section(name)
        targets = [escaped(each) for each in _known(selector, "targets", macros, known)]
        if selector.text("strategy") == "pin":
            del targets[1:]
        elif len(targets) > 1:
            selector.lose("strategy", "the first target answers, and the others only when it fails")
        selector.take("settings")
        groups[name] = {"models": targets[:1], "fallbacks": targets[1:]}
    return groups


def _known(settings: Settings, key: str, macros: Macros, known: Collection[str]) -> list[str]:
    names = macros.texts(settings, key)
    for name in names:
        if name not in known:
            settings.lose(key, f'there is no model "{name}"')
    return [name for name in names if name in known]
