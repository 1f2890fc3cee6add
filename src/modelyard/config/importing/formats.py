"""The formats that `modelyard config import` reads. Every load asks, so converters are imported late."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from modelyard.config.importing.source import Settings

_OUR_KEYS = ("providers", "recipes", "model_groups")


class SourceFormat(NamedTuple):
    name: str
    recognizes: Callable[[Mapping[str, Any]], bool]
    convert: Callable[["Settings"], dict[str, Any]]
    port: int  # where its clients expect it


def _is_litellm(tree: Mapping[str, Any]) -> bool:
    sections = ("model_list", "litellm_settings", "router_settings", "general_settings", "proxy_config")
    is_like_it = tree.keys() == {"include"} or not tree.keys().isdisjoint(sections)
    return is_like_it and "routing" not in tree


def _convert_litellm(root: "Settings") -> dict[str, Any]:
    from modelyard.config.importing.litellm.document import convert

    return convert(root)


def _is_llama_swap(tree: Mapping[str, Any]) -> bool:
    def has_any(section: str, key: str) -> bool:
        entries = tree[section].values() if isinstance(tree.get(section), dict) else ()
        return any(isinstance(each, dict) and isinstance(each.get(key), str) for each in entries)

    return has_any("models", "cmd") or has_any("peers", "proxy") or "healthCheckTimeout" in tree


def _convert_llama_swap(root: "Settings") -> dict[str, Any]:
    from modelyard.config.importing.llama_swap.document import convert

    return convert(root)


FORMATS = (
    SourceFormat("LiteLLM", _is_litellm, _convert_litellm, 4000),
    SourceFormat("llama-swap", _is_llama_swap, _convert_llama_swap, 8080),
)


def format_of(tree: Mapping[str, Any]) -> SourceFormat | None:
    if tree.keys().isdisjoint(_OUR_KEYS):
        return next((each for each in FORMATS if each.recognizes(tree)), None)
    return None
