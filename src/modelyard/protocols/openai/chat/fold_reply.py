"""Folds a stream of Chat Completions or text completions into its whole reply."""

from collections import defaultdict
from typing import Any

from modelyard.protocols.body import Body
from modelyard.protocols.json_fields import arguments_text
from modelyard.protocols.openai.chat.call_pieces import CallPieces, StreamedCall
from modelyard.protocols.openai.chat.read_reply import failure_in
from modelyard.protocols.streams.folding import Folder, Json, append_text, joined, reported

# In a delta these name a thing, and servers may repeat them. Any other text is a piece of a longer one.
_NAMES = frozenset({"role", "id", "type", "name", "format", "channel", "signature", "thought_signature"})
_OF_STREAMS_ONLY = ("obfuscation", "prompt_progress")


class _Calls:
    def __init__(self) -> None:
        self._pieces = CallPieces()
        self._folded: dict[StreamedCall, Json] = {}

    def add(self, message: Json, piece: Json) -> None:
        function = piece.get("function") or {}
        name, arguments = function.get("name"), arguments_text(function.get("arguments"))
        call = self._pieces.add(piece.get("index"), piece.get("id"), name, arguments)
        if call not in self._folded:
            message.setdefault("tool_calls", []).append(self._folded.setdefault(call, {}))
        elif self._folded[call].get("id"):
            piece.pop("id", None)
        _extend(self._folded[call], piece)


class ChatFolder(Folder):
    def __init__(self, request: Body, *, asks_for_usage: bool, has_one_choice: bool) -> None:
        options = {"stream_options": {"include_usage": True}} if asks_for_usage else {}
        super().__init__(request, {"stream": True, **options})
        self._has_one_choice = has_one_choice
        self._choices: dict[int, Json] = {}
        self._calls: dict[int, _Calls] = defaultdict(_Calls)

    def add(self, event: Json) -> None:
        for piece in event.pop("choices", None) or ():
            index = piece.get("index") or 0
            self._add_to_choice(self._choices.setdefault(index, {"index": index}), piece)
        groq = event.get("x_groq") or {}
        if groq.get("error"):
            raise reported(groq)
        if "usage" in groq:
            event["usage"] = groq.pop("usage")
        # Azure's first and last events have an empty id and model.
        self.document |= {key: value for key, value in event.items() if value or key not in self.document}

    def on_done(self) -> None:
        self.is_complete = bool(self._choices)

    def whole(self) -> Json:
        document = {key: value for key, value in self.document.items() if key not in _OF_STREAMS_ONLY}
        if document.get("object") in ("chat.completion.chunk", "chat.completion.done"):
            document["object"] = "chat.completion"
        choices = [joined(self._choices[index]) for index in sorted(self._choices)]
        for choice in choices:
            choice["finish_reason"] = choice.get("finish_reason") or "stop"
            if "message" in choice:
                choice["message"] = _whole_message(choice["message"])
        return document | {"choices": choices}

    def _add_to_choice(self, choice: Json, piece: Json) -> None:
        if failure := failure_in(piece.get("finish_reason") or ""):
            raise reported({"error": failure})
        delta, whole = piece.pop("delta", None), piece.pop("message", None)
        if delta is not None or whole is not None:
            message = choice.setdefault("message", {})
            delta = delta or ({} if message else whole) or {}  # Perplexity repeats all so far as `message`
            for call in delta.pop("tool_calls", None) or ():
                self._calls[choice["index"]].add(message, call)
            _extend(message, delta)
        if usage := piece.pop("usage", None):  # where Moonshot puts it
            self.document["usage"] = usage
        _extend(choice, {key: piece.pop(key) for key in ("text", "logprobs", "token_ids") if key in piece})
        _update(choice, piece)
        # With several choices, one's end is not the stream's: that takes [DONE].
        self.is_complete |= self._has_one_choice and bool(piece.get("finish_reason"))


def _update(into: Json, members: Json) -> None:
    into |= {key: value for key, value in members.items() if value or key not in into}


def _extend(into: Json, delta: Json) -> None:
    for key, value in delta.items():
        known = into.get(key)
        if type(value) is str and key not in _NAMES:
            if type(known) is list:  # Mistral's content is parts while it thinks, and plain text after
                _extend_list(known, [{"type": "text", "text": value}] if value else [])
            else:
                append_text(into, key, value)
        elif type(value) is dict:
            _extend(known if type(known) is dict else _replace(into, key, {}), value)
        elif type(value) is list:
            if type(known) is not list:
                text = joined(known)
                known = _replace(into, key, [{"type": "text", "text": text}] if text else [])
            _extend_list(known, value)
        elif value or known is None:
            into[key] = value


def _replace(into: Json, key: str, value: Any) -> Any:
    into[key] = value
    return value


def _extend_list(items: list[Any], more: list[Any]) -> None:
    """A part with text continues the one before, if that is of its kind. Anything else is a new item."""
    for item in more:
        last = items[-1] if items else None
        is_part = (
            type(item) is dict
            and "type" in item
            and item.keys() & {"text", "thinking", "summary", "signature"}
        )
        if is_part and type(last) is dict and all(last.get(it) == item.get(it) for it in ("type", "index")):
            _extend(last, item)
        else:
            items.append(item)


def _whole_message(message: Json) -> Json:
    message = {"role": "assistant", "content": None} | message
    message["role"] = message["role"] or "assistant"
    for call in message.get("tool_calls", ()):
        call.pop("index", None)
        call["type"] = call.get("type") or "function"
    return message
