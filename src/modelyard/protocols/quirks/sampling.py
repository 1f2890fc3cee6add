"""Sampler and reasoning settings, for dialects that have fewer of them than Chat Completions."""

from collections.abc import Collection
from typing import Any

from modelyard.protocols.neutral.request import Request, Thinking

# Settings that a caller relies on: the capability's name, and the values that ask for nothing.
_RELIED_ON: dict[str, tuple[str, tuple[Any, ...]]] = {
    "top_k": ("sampling_top_k", (0, -1)),
    "seed": ("sampling_seed", (-1,)),
    "frequency_penalty": ("sampling_penalties", (0,)),
    "presence_penalty": ("sampling_penalties", (0,)),
    "logit_bias": ("logit_bias", ({}, [])),
    "grammar": ("grammar", ("",)),
    "json_schema": ("json_schema", ({},)),
}
RANDOMNESS = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "logit_bias")
# Those that some backend takes. A strict provider is sent only the ones that it lists; other members pass.
KNOWN_OPTIONAL = frozenset(
    (
        *RANDOMNESS,
        *("min_p", "top_a", "typical_p", "tfs", "seed", "repetition_penalty", "repeat_penalty"),
        *("user", "prompt_cache_key"),
    )
)


def lost_sampling(request: Request, carried: Collection[str]) -> list[str]:
    return [
        _RELIED_ON[key][0]
        for key, value in request.sampling.items()
        if key in _RELIED_ON and key not in carried and value not in _RELIED_ON[key][1]
    ]


def keep_sampling(request: Request, carried: Collection[str], dropped: list[str]) -> dict[str, Any]:
    dropped += (key for key in request.sampling if key not in carried)
    return {
        key: value
        for key, value in request.sampling.items()
        if key in carried and not (key in _RELIED_ON and value in _RELIED_ON[key][1])
    }


def thinking_at(effort: str | None, display: str | None = None) -> Thinking | None:
    if effort is None and display is None:
        return None
    return Thinking("disabled" if effort == "none" else None, effort, display=display)
