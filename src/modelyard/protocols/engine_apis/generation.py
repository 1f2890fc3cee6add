"""Edits to what a local text engine is sent: default samplers, and the length of the answer."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any

from modelyard.protocols.body import Body, decode_json
from modelyard.protocols.call import Call
from modelyard.protocols.editing.members import is_instruction, is_list, items
from modelyard.protocols.engine_apis.caps import CAP_NAMES, generates_text, read_cap, remove_cap, set_cap
from modelyard.protocols.engine_apis.samplers import LLAMA_NAME_OF
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.model_field import member
from modelyard.protocols.neutral.tokens import estimate_input_tokens

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?")
_LLAMA_NAMES = {
    **LLAMA_NAME_OF,
    "repetition_penalty": "repeat_penalty",
    "stop_sequence": "stop",
    **dict.fromkeys(CAP_NAMES, "max_tokens"),
}
_NOT_DEFAULTS = ("model", "messages", "prompt", "stream", "stream_options")
_SHORTEST_ANSWER = 256
_ESTIMATE_MARGIN = 1.15
_TEMPLATE_TOKENS = 64


def llama_defaults(gendefaults: Mapping[str, Any]) -> Mapping[str, Any]:
    """KoboldCpp's `gendefaults`, under llama.cpp's names."""
    written = {
        key: value if key.startswith("stop") else unquoted(value)
        for key, value in gendefaults.items()
        if value is not None and key not in _NOT_DEFAULTS
    }
    defaults = {_LLAMA_NAMES.get(key, key): value for key, value in written.items()}
    penalties = [written.get("rep_pen"), written.get("repetition_penalty")]
    if numbers := [penalty for penalty in penalties if isinstance(penalty, int | float)]:
        defaults["repeat_penalty"] = max(numbers)
    return defaults | {key: value for key, value in written.items() if key not in _LLAMA_NAMES}


def unquoted(value: Any) -> Any:
    """A hand edit may put a number in quotes, where an engine would not take it for one."""
    return decode_json(value) if isinstance(value, str) and _NUMBER.fullmatch(value) else value


def fill_in_defaults(defaults: Mapping[str, Any], overwrites: bool, exchange: Exchange) -> None:
    body = exchange.body
    if body is None or not generates_text(exchange.dialect):
        return
    for key, value in defaults.items():
        if key == "max_tokens":
            if overwrites or read_cap(body) is None:
                set_cap(exchange.dialect, body, value)
        elif overwrites or member(body, key) is None:
            body[key] = value


def fill_in_system_prompt(prompt: str, exchange: Exchange) -> None:
    """As in Ollama, a chat's own system prompt wins."""
    body = exchange.body
    if body is None or exchange.dialect.name != "chat" or not is_list(body, "messages"):
        return
    messages = items(body, "messages")
    if not (messages and is_instruction(messages[0])):
        body["messages"] = [{"role": "system", "content": prompt}, *messages]


def limit_output(default: int | None, limit: int | None, exchange: Exchange) -> None:
    body = exchange.body
    if body is None or not generates_text(exchange.dialect):
        return
    asked = read_cap(body)
    cap = default if asked is None and exchange.dialect.name != "chat" else asked
    if limit and (cap is None or not 0 <= cap <= limit):
        cap = limit
    if cap is not None and cap != asked:
        set_cap(exchange.dialect, body, cap)


def fit_for_vllm(context: int, call: Call, exchange: Exchange) -> None:
    """vLLM refuses a cap that does not fit beside the prompt. With none, a chat gets the room left."""
    body = exchange.body
    if body is None or not generates_text(exchange.dialect):
        return
    asked = read_cap(body)
    if asked is None or _surely_fits(asked, call, context):
        return
    prompt = _prompt_tokens(call, body)
    if exchange.dialect.name == "chat" and asked + prompt / _ESTIMATE_MARGIN >= context:
        remove_cap(body)
    elif (room := _room(context, prompt)) < asked:
        set_cap(exchange.dialect, body, room)


def _surely_fits(cap: int, call: Call, context: int) -> bool:
    """Without reading the conversation: no token is shorter than a byte."""
    return cap + len(call.raw) + _TEMPLATE_TOKENS <= context


def _prompt_tokens(call: Call, body: Body) -> int:
    if "messages" in body:
        with contextlib.suppress(GatewayError):  # the engine may understand what we cannot read
            return estimate_input_tokens(call.request)
    return len(call.raw) // 4


def _room(context: int, prompt_tokens: int) -> int:
    room = context - int(prompt_tokens * _ESTIMATE_MARGIN) - _TEMPLATE_TOKENS
    return max(room, min(_SHORTEST_ANSWER, context // 8))
