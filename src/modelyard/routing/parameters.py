"""What `request_params` takes out of a request.

The plugin edits what is sent. Qualification and translation come before that, and must not refuse a request
for a parameter that no backend will see.
"""

from typing import Any

from msgspec.structs import replace

from modelyard.config.schema.routing.plugins import RequestParamsSettings
from modelyard.protocols.call import Call
from modelyard.protocols.conversation import Conversation
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.neutral.request import Text

OUTPUT_CAPS = {"max_tokens", "max_completion_tokens", "max_output_tokens", "max_length", "n_predict"}
_STOPS = {"stop", "stop_sequences", "stop_sequence"}
# Blocking a parameter blocks it in every dialect.
_SYNONYMS = (
    OUTPUT_CAPS,
    _STOPS,
    {"seed", "sampler_seed"},
    {"repeat_penalty", "repetition_penalty", "rep_pen"},
    {"typical_p", "typical"},
    {"logprobs", "n_probs"},
    {"response_format", "json_schema"},
)
# What a request reads as without a member.
_WITHOUT: dict[str, dict[str, Any]] = {
    **{name: {"max_output_tokens": None} for name in OUTPUT_CAPS},
    **{name: {"stop": []} for name in _STOPS},
    **{name: {"thinking": None} for name in ("reasoning_effort", "reasoning", "thinking")},
    "response_format": {"output_format": None},
    "modalities": {"output_modalities": []},
    "tools": {"tools": []},
}


def blocked_names(settings: RequestParamsSettings) -> set[str]:
    written = set(settings.blocked_params)
    return written.union(*(names for names in _SYNONYMS if names & written))


def trimmed(settings: RequestParamsSettings, call: Call) -> Call:
    """The call, reading as if it had no blocked parameter and asked for no more answers than it may."""
    if call.body is None or not isinstance(call.dialect, Conversation):
        return call
    try:
        request = call.request
    except GatewayError:
        return call  # whatever needs to read it says so
    blocked = blocked_names(settings)
    changes: dict[str, Any] = {}
    for name in blocked & _WITHOUT.keys() & call.body.members.keys():
        changes |= _WITHOUT[name]
    if most := 1 if "n" in blocked else settings.max_n:
        # Each prompt of a batch has its own answers.
        prompts = request.is_raw_prompt and sum(
            type(part) is Text for message in request.messages for part in message.parts
        )
        changes["candidates"] = min(request.candidates, most * (prompts or 1))
    changes["sampling"] = {name: value for name, value in request.sampling.items() if name not in blocked}
    changes["untranslatable"] = [name for name in request.untranslatable if name not in blocked]
    return call.with_request(replace(request, **changes))
