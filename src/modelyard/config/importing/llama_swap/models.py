"""An entry of `models`, as a declared model and its aliases."""

import re
from typing import Any, NamedTuple

from modelyard.config.importing.llama_swap.commands import port_in, read_command, tasks_of
from modelyard.config.importing.llama_swap.filters import read_filters
from modelyard.config.importing.llama_swap.macros import Macros, escaped
from modelyard.config.importing.rendering import Verbatim
from modelyard.config.importing.source import Settings
from modelyard.config.schema.local import PORT_PLACEHOLDER, check_engine_url

_USUAL_PROXY = re.compile(r"http://(localhost|127\.0\.0\.1|0\.0\.0\.0):\$\{PORT\}")
_USUAL_STOP_SECONDS = 10


class SwapDefaults(NamedTuple):
    macros: Macros
    stop_seconds: int | None
    lists_aliases: bool


class SwapModel(NamedTuple):
    declared: dict[str, Any]
    aliases: dict[str, dict[str, Any]]  # entries of providers.models, by name
    card: dict[str, Any]


def read_model(name: str, model: Settings, defaults: SwapDefaults) -> SwapModel | None:
    """None if it cannot be served here, which is reported."""
    macros = defaults.macros.with_those_of(model, MODEL_ID=name)
    command = read_command(model, "cmd", macros)
    variables = dict(each.partition("=")[::2] for each in map(escaped, macros.texts(model, "env")))
    try:
        url = _url(macros.text(model, "proxy"), command, variables)
    except ValueError as error:
        model.lose("cmd", f'"{name}" is left out: {error}')
        model.discard()
        return None
    if any(each.startswith("--api-key") for each in command):
        model.lose("cmd", "an engine is sent no client's key, so it would refuse", "Take --api-key out.")
    parameters, by_name = read_filters(model, macros)
    is_unlisted = model.is_on("unlisted")
    capabilities = model.section("capabilities")
    capabilities.not_needed("in", "out", "tools")
    tasks = ["rerank"] if capabilities.is_on("reranker") else tasks_of(name, command)
    ttl = macros.number(model, "ttl")
    stop_seconds = macros.number(model, "unloadTimeout") or defaults.stop_seconds or _USUAL_STOP_SECONDS
    health_path = escaped(macros.text(model, "checkEndpoint") or "/health")
    declared = {
        "command": command,
        "stop_command": _stop_command(model, macros),
        "stop_timeout": f"{stop_seconds}s" if stop_seconds > _USUAL_STOP_SECONDS else None,
        "env": variables,
        "url": url,
        "health_path": None if health_path == "/health" else re.sub(r"^(?!/|none$)", "/", health_path),
        "served_as": escaped(macros.text(model, "useModelName") or "") or None,
        "tasks": None if tasks == ["text"] else tasks,
        "context_size": macros.number(capabilities, "context") or None,
        "idle_unload": f"{ttl}s" if ttl is not None and ttl >= 0 else None,
        "unlisted": is_unlisted or None,
        "parameters": parameters,
    }
    limit = macros.number(model, "concurrencyLimit") or 0
    names = dict.fromkeys([*macros.texts(model, "aliases"), *by_name])
    names.pop(name, None)
    own_values = by_name.get(name)
    if own_values and not names:
        parameters["set"], own_values = Verbatim({**parameters["set"], **own_values}), None
    aliases = {
        each: {
            "name": escaped(each),
            "provider_model_id": None if each == name else escaped(name),
            "backend_refs": [{"provider": "local"}],
            "unlisted": is_unlisted or not (each == name or defaults.lists_aliases) or None,
            "limits": {"concurrency": limit if limit > 0 else None},
            "parameters": {"set": by_name.get(each)},
        }
        for each in [*([name] if own_values or limit > 0 else []), *names]
    }
    model.not_needed("timeouts", "sendLoadingState", "compat")
    card = {
        "display_name": escaped(macros.text(model, "name") or "") or None,
        "description": escaped(macros.text(model, "description") or "") or None,
    }
    return SwapModel(declared, aliases, card)


def _url(proxy: str | None, command: list[str], variables: dict[str, str]) -> str | None:
    """None for the usual address. Raises ValueError."""
    if not command:
        raise ValueError("it has no cmd")
    if proxy is None or _USUAL_PROXY.fullmatch(proxy := proxy.rstrip("/")):
        if any(PORT_PLACEHOLDER in each for each in (*command, *variables.values())):
            return None
        if (port := port_in(command)) is None:
            raise ValueError("neither its cmd nor its proxy says where it listens")
        return f"http://127.0.0.1:{port}"
    url = escaped(proxy)
    has_variable = "${" in url.replace(PORT_PLACEHOLDER, "")
    return url if has_variable else check_engine_url(url)


def _stop_command(model: Settings, macros: Macros) -> list[str]:
    command = read_command(model, "cmdStop", macros)
    if any("${PID}" in each for each in command):
        model.lose(
            "cmdStop", "there is no ${PID}: the engine and its children are asked to stop, then killed"
        )
        return []
    return command
