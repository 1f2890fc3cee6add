"""The Chat Completions bodies that people write for previews and probes."""

from collections.abc import Callable
from typing import Any

from modelyard.protocols.errors import invalid_request
from modelyard.protocols.openai.chat.questions import write_question

_Messages = list[dict[str, Any]]


def with_messages(written: dict[str, Any]) -> dict[str, Any]:
    """`text` may stand for `messages`."""
    body = {key: value for key, value in written.items() if key != "text"}
    if body.get("messages"):
        return body
    if not isinstance(written.get("text"), str):
        raise invalid_request("Give either text or messages.", "messages")
    return body | write_question(None, written["text"])


def probe_body(messages: _Messages, text: str, url_of_fixture: Callable[[str], str]) -> dict[str, Any]:
    """Contents become lists of parts, and fixtures become images. With no messages, `text` is asked."""

    def part(written: Any) -> dict[str, Any]:
        if not isinstance(written, dict):
            return {"type": "text", "text": str(written)}
        if written.get("type") == "image_fixture":
            return {"type": "image_url", "image_url": {"url": url_of_fixture(str(written.get("fixture")))}}
        return written

    def parts(content: Any) -> list[dict[str, Any]]:
        return list(map(part, content if isinstance(content, list) else filter(None, [content])))

    messages = messages or [{"role": "user", "content": text}]
    return {"messages": [each | {"content": parts(each.get("content"))} for each in messages]}


def fill_up(
    body: dict[str, Any], size: int, character: str, message_index: int, part_index: int | None
) -> None:
    """Adds a part to a `probe_body`, so that all its text comes to `size` bytes."""
    messages = body["messages"]
    size -= sum(len(str(part.get("text", "")).encode()) for each in messages for part in each["content"])
    parts = messages[min(message_index, len(messages) - 1)]["content"]
    parts.insert(len(parts) if part_index is None else part_index, {"type": "text", "text": character * size})
