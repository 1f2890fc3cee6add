"""The built-in providers, reasoning families, models and benchmarks. Each file is read when first needed."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec

from modelyard.protocols.quirks.kinds import Quirk
from modelyard.protocols.quirks.reasoning import Family, Mode, Transport

OPERATOR_RATING = "vllm-sr/operator-rating@1.0.0"

ApiFormat = Literal["openai", "responses", "anthropic"]
_BESIDE_CHAT = {
    "completions": "/completions",
    "embeddings": "/embeddings",
    "rerank": "/rerank",
    "speech": "/audio/speech",
    "transcriptions": "/audio/transcriptions",
    "translations": "/audio/translations",
    "image_generations": "/images/generations",
    "image_edits": "/images/edits",
}
# For each `api_format`, the path of each dialect below the API's root. The preferred dialect is first.
DIALECT_PATHS: dict[ApiFormat, dict[str, str]] = {
    "openai": {"chat": "/chat/completions", **_BESIDE_CHAT},
    "responses": {"responses": "/responses", **_BESIDE_CHAT},
    "anthropic": {"messages": "/messages", "count_tokens": "/messages/count_tokens"},
}


class _Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Provider(_Entry, frozen=True):
    base_url: str | None = None  # without one, the document gives the address
    base_path: str = ""  # for an address that the document gives with none
    formats: tuple[ApiFormat, ...] = ("openai",)  # the first is the default
    auth_header: str = "Authorization"
    auth_prefix: str = "Bearer"
    headers: dict[str, str] = {}
    paths: dict[ApiFormat, str] = {}  # appended to the URL's path in place of the usual suffix
    absolute_paths: dict[ApiFormat, str] = {}  # the whole path, with no query
    # The paths of further dialects, below the address without its closing `/v1` or `/beta`.
    other_paths: dict[str, str] = {}
    api_version_query: bool = False
    transport: Transport = "chat_template_kwargs"  # how it carries reasoning controls
    continues_raw_prompts: bool = False  # its /completions continues any model's prompt
    takes_stream_options: bool = False  # so a relayed stream may be asked for its usage
    # The samplers and the like that its Chat Completions takes. Left out if it takes or ignores any.
    optional_fields: tuple[str, ...] | None = None
    quirks: tuple[Quirk, ...] = ()  # what every request to it must respect
    most_stops: int | None = None  # stop sequences; any beyond these are applied to its reply


class Offer(_Entry, frozen=True):
    """How one provider serves a model. What is left out is as the provider, model or family has it."""

    id: str
    formats: tuple[ApiFormat, ...] = ()
    transport: Transport | None = None
    context: int | None = None
    modes: tuple[Mode, ...] = ()
    efforts: tuple[str, ...] = ()
    efforts_by_format: dict[ApiFormat, tuple[str, ...]] = {}
    needs_deployment_name: bool = False
    pricing: dict[str, float] = {}  # in US dollars


class CatalogModel(_Entry, frozen=True):
    context: int
    capabilities: tuple[str, ...]
    served: dict[str, Offer]  # by provider
    max_output: int | None = None
    size: str | None = None
    family: str | None = None
    input: tuple[str, ...] = ("text",)
    output: tuple[str, ...] = ("text",)
    quality: dict[str, dict[str, float]] = {}  # by effort or mode, then by the NAME of vllm-sr/NAME@1.0.0


@cache
def providers() -> dict[str, Provider]:
    return msgspec.convert(_read("providers"), dict[str, Provider])


@cache
def families() -> dict[str, Family]:
    return msgspec.convert(_read("families"), dict[str, Family])


@cache
def models() -> dict[str, CatalogModel]:
    return msgspec.convert(_read("models"), dict[str, CatalogModel])


@cache
def evaluation() -> dict[str, Any]:
    return _read("evaluation")


def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8"))
