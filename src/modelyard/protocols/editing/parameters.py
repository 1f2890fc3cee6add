"""The names that one request parameter has in different dialects."""

from collections.abc import Iterable
from typing import Any

OUTPUT_CAPS = {"max_tokens", "max_completion_tokens", "max_output_tokens", "max_length", "n_predict"}
ANSWER_COUNTS = ("n", "best_of", "n_cmpl")
_STOPS = {"stop", "stop_sequences", "stop_sequence"}
_SYNONYMS = (
    OUTPUT_CAPS,
    _STOPS,
    {"seed", "sampler_seed"},
    {"repeat_penalty", "repetition_penalty", "rep_pen"},
    {"typical_p", "typical"},
    {"logprobs", "n_probs"},
    {"response_format", "json_schema"},
)
# The fields of the neutral request that change when a member is removed.
NEUTRAL_WITHOUT: dict[str, dict[str, Any]] = {
    **{name: {"max_output_tokens": None} for name in OUTPUT_CAPS},
    **{name: {"stop": []} for name in _STOPS},
    **{name: {"thinking": None} for name in ("reasoning_effort", "reasoning", "thinking")},
    "response_format": {"output_format": None},
    "modalities": {"output_modalities": []},
    "tools": {"tools": []},
}


def with_synonyms(names: Iterable[str]) -> frozenset[str]:
    given = frozenset(names)
    return given.union(*(synonyms for synonyms in _SYNONYMS if synonyms & given))
