"""The formats that `modelyard config import` reads. Every load asks, so converters are imported late."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from modelyard.config.importing.source import Settings

_OUR_KEYS = ("providers", "routing", "recipes", "model_groups")


class SourceFormat(NamedTuple):
    name: str
    recognizes: Callable[[Mapping[str, Any]], bool]
    convert: Callable[["Settings"], dict[str, Any]]
    port: int  # where its clients expect it


def _is_litellm(tree: Mapping[str, Any]) -> bool:
    sections = ("model_list", "litellm_settings", "router_settings", "general_settings", "proxy_config")
    return tree.keys() == {"include"} or not tree.keys().isdisjoint(sections)


def _convert_litellm(root: "Settings") -> dict[str, Any]:
    from modelyard.config.importing.litellm.document import convert

    return convert(root)


FORMATS = (SourceFormat("LiteLLM", _is_litellm, _convert_litellm, 4000),)


def format_of(tree: Mapping[str, Any]) -> SourceFormat | None:
    if tree.keys().isdisjoint(_OUR_KEYS):
        return next((each for each in FORMATS if each.recognizes(tree)), None)
    return None
