"""The router's own questions to a chat model. Delivery translates them for any backend."""

from typing import Any

from modelyard.protocols.body import encode_json
from modelyard.protocols.call import Call, Caller
from modelyard.protocols.openai.chat.dialect import CHAT


def write_question(instructions: str | None, text: str, **options: Any) -> dict[str, Any]:
    messages = [{"role": "system", "content": instructions}, {"role": "user", "content": text}]
    return {"messages": messages[1:] if instructions is None else messages, **options}


def json_format(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    """The option that holds the answer to a schema."""
    described = {"name": name, "strict": True, "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": described}}


def was_cut_short(reply: Any) -> bool:
    """Raises LookupError or TypeError if the reply has no choice."""
    return bool(reply["choices"][0].get("finish_reason") == "length")


def read_answer(reply: Any) -> str:
    """Without its reasoning. Raises LookupError or TypeError if the reply has no text."""
    return str.rpartition(reply["choices"][0]["message"]["content"], "</think>")[2]


def capped(tokens: int) -> dict[str, Any]:
    """The option that limits the answer's length."""
    return {"max_tokens": tokens}


def as_call(body: dict[str, Any], caller: Caller) -> Call:
    call = CHAT.read_call("POST", "/v1/chat/completions", {}, encode_json(body))
    call.caller = caller
    return call
