"""Chat Completions as `modelyard run` speaks it. It imports nothing heavy, so the first word comes soon."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

PATH = "/v1/chat/completions"
OVERFLOW = "context_length_exceeded"

ChatMessage = dict[str, Any]


class Piece(NamedTuple):
    kind: Literal["text", "thinking"]
    text: str


class BrokenAnswer(Exception):
    pass


def message(role: str, text: str, image_urls: Sequence[str] = ()) -> ChatMessage:
    images = [{"type": "image_url", "image_url": {"url": url}} for url in image_urls]
    return {"role": role, "content": [*images, {"type": "text", "text": text}] if images else text}


def streamed_request(model: str, messages: Sequence[ChatMessage]) -> dict[str, Any]:
    return {"model": model, "messages": messages, "stream": True, "stream_options": {"include_usage": True}}


class AnswerReader:
    def __init__(self) -> None:
        self.input_tokens: int | None = None
        self.output_tokens: int | None = None
        self.is_cut_short = False

    def pieces(self, lines: Iterable[bytes]) -> Iterator[Piece]:
        """Raises BrokenAnswer unless the stream ends properly."""
        has_finished = False
        for line in lines:
            if not line.startswith(b"data:"):
                continue
            if line[5:].strip() == b"[DONE]":
                return
            event = json.loads(line[5:])
            if error := event.get("error"):
                raise BrokenAnswer(error.get("message") if isinstance(error, dict) else error)
            if usage := event.get("usage"):
                self.input_tokens = usage.get("prompt_tokens")
                self.output_tokens = usage.get("completion_tokens")
            for choice in event.get("choices") or ():
                if reason := choice.get("finish_reason"):
                    has_finished, self.is_cut_short = True, reason == "length"
                yield from _pieces(choice.get("delta") or {})
        if not has_finished:
            raise BrokenAnswer("the connection was closed")


def _pieces(delta: dict[str, Any]) -> Iterator[Piece]:
    thinking = delta.get("reasoning_content") or delta.get("reasoning")
    if thinking and isinstance(thinking, str):
        yield Piece("thinking", thinking)
    content = delta.get("content") or delta.get("refusal") or ()
    # Mistral's reasoning models send a list of parts.
    parts: Iterable[dict[str, Any]] = [{"text": content}] if isinstance(content, str) else content
    for part in parts:
        yield from (Piece("thinking", each.get("text", "")) for each in part.get("thinking", ()))
        if part.get("text"):
            yield Piece("text", part["text"])
