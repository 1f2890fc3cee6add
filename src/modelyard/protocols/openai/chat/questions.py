"""The router's own questions to a chat model. Delivery translates them for any backend."""

from typing import Any


def write_question(instructions: str, text: str, **options: Any) -> dict[str, Any]:
    messages = [{"role": "system", "content": instructions}, {"role": "user", "content": text}]
    return {"messages": messages, **options}


def json_format(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    """The option that holds the answer to a schema."""
    described = {"name": name, "strict": True, "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": described}}


def read_answer(reply: Any) -> str:
    """Without its reasoning. Raises LookupError or TypeError if the reply has no text."""
    return str.rpartition(reply["choices"][0]["message"]["content"], "</think>")[2]
