"""Makes a Chat Completions backend's reply follow the protocol, in place. Unknown members stay."""

from typing import Any

from modelyard.protocols.errors import error_from_document
from modelyard.protocols.json_fields import arguments_text
from modelyard.protocols.openai.chat.call_pieces import CallPieces, StreamedCall
from modelyard.protocols.openai.chat.read_reply import failure_in, stop_reason, text_of
from modelyard.protocols.openai.chat.think_tags import ThinkTags
from modelyard.protocols.openai.chat.write_reply import finish_reason
from modelyard.protocols.streams.reader import new_call_id

Json = dict[str, Any]

_CHUNK = "chat.completion.chunk"
_ENVELOPE = ("id", "object", "created", "model")


class ChatRepair:
    """Repairs one stream. Raises GatewayError if its `finish_reason` says that the backend gave up."""

    def __init__(self, *, splits_thoughts: bool, choices: int = 1) -> None:
        self._splits_thoughts = splits_thoughts
        self._expected = choices
        self._choices: dict[int, _ChoiceRepair] = {}
        self._last: Json = {}
        self._is_odd = False

    @property
    def needs_every_event(self) -> bool:
        """If not, it needs only those that start a call, hold parts or citations, or end a choice."""
        if self._is_odd or len(self._choices) < self._expected:
            return True
        return any(choice.needs_every_event for choice in self._choices.values())

    def repair(self, chunk: Json) -> bool:
        """Whether the chunk was changed."""
        choices, has_changed = chunk.get("choices"), False
        if type(choices) is not list:
            if not chunk.get("usage"):
                return False
            choices = chunk["choices"] = []
            has_changed = True
        if chunk.get("object") != _CHUNK:
            # Azure's content filter sends events with no delta, which clients know by their empty `object`.
            if chunk.get("object") == "" and not chunk.get("usage") and not any(map(_delta_in, choices)):
                return has_changed
            chunk["object"], self._is_odd, has_changed = _CHUNK, True, True
        self._last = chunk
        for choice in choices:
            if type(choice) is not dict:
                continue
            if type(index := choice.get("index")) is not int:
                index = choice["index"] = 0
                self._is_odd = has_changed = True
            if index not in self._choices:
                self._choices[index] = _ChoiceRepair(self._splits_thoughts)
            has_changed |= self._choices[index].repair_chunk(choice)
        return has_changed

    def missing_end(self) -> Json | None:
        """The chunk that has to come before `[DONE]`, if a choice was never given a `finish_reason`."""
        unfinished = [index for index, choice in self._choices.items() if not choice.has_ended]
        if not unfinished:
            return None
        chunk = {key: self._last[key] for key in (*_ENVELOPE, "usage") if key in self._last}
        chunk["choices"] = [{"index": index, "delta": {}, "finish_reason": "stop"} for index in unfinished]
        self.repair(chunk)
        return chunk


def repair_choices(choices: Any, *, splits_thoughts: bool) -> bool:
    """For a whole reply. Whether they were changed."""
    has_changed = False
    for choice in choices if type(choices) is list else ():
        if type(choice) is dict and type(choice.get("message")) is dict:
            has_changed |= _ChoiceRepair(splits_thoughts).repair_whole(choice)
    return has_changed


class _ChoiceRepair:
    has_ended = False
    _has_changed = False  # in the event at hand
    _is_odd = False  # it has shown a fault that any later event may repeat
    _events = _annotations = 0
    _signature: Json | None = None  # Gemini's `extra_content`, sent outside any call
    _is_signed = False

    def __init__(self, splits_thoughts: bool) -> None:
        self._tags = ThinkTags() if splits_thoughts else None
        self._pieces = CallPieces()
        self._calls: list[StreamedCall] = []
        self._unnamed: dict[StreamedCall, Json] = {}
        self._awaited: set[StreamedCall] = set()  # have yet to show how their arguments come
        self._ids: set[str] = set()

    @property
    def needs_every_event(self) -> bool:
        return self._is_odd or self._events < 2 or self._tags is not None or bool(self._awaited)

    def repair_chunk(self, choice: Json) -> bool:
        self._has_changed = False
        if type(choice.get("delta")) is not dict:
            message = choice.get("message") if not self._events else None
            self._set(choice, "delta", dict(message) if type(message) is dict else {})
            if text := choice.pop("text", None):
                choice["delta"]["content"], self._is_odd = text, True
        delta = choice["delta"]
        self._events += 1
        if self._events == 1 and not delta.get("role"):
            self._set(delta, "role", "assistant")
        elif self._events > 1 and delta.get("role"):
            del delta["role"]  # the SDKs join every string of a delta to the one before
            self._is_odd = self._has_changed = True
        ends = bool(choice.get("finish_reason"))
        self._repair_content(choice, delta, ends)
        if type(pieces := delta.get("tool_calls")) is list and pieces:
            repaired = [self._repair_call_piece(piece) for piece in pieces if type(piece) is dict]
            delta["tool_calls"] = [piece for piece in repaired if piece is not None]
        if "extra_content" in delta or self._signature:
            self._sign_first_call(delta)
        if type(delta.get("annotations")) is list:
            self._number_annotations(delta["annotations"])
        if ends:
            self._complete_calls(delta)
            self._repair_ending(choice)
        return self._has_changed

    def repair_whole(self, choice: Json) -> bool:
        message = choice["message"]
        self._repair_content(choice, message, ends=True)
        calls = message.get("tool_calls")
        for call in calls if type(calls) is list else ():
            if type(call) is not dict:
                continue
            self._identify(call, StreamedCall(call.get("id")))
            if type(function := call.get("function")) is dict:
                self._set(function, "arguments", arguments_text(function.get("arguments")) or "{}")
            if not call.get("extra_content") and len(self._calls) == 1 and _is_signature(message):
                self._set(call, "extra_content", message["extra_content"])
        self._repair_ending(choice)
        return self._has_changed

    def _set(self, members: Json, key: str, value: Any) -> None:
        if members.get(key) != value:
            members[key], self._has_changed = value, True

    def _repair_content(self, choice: Json, delta: Json, ends: bool) -> None:
        content, thought = delta.get("content"), ""
        if type(content) is list:
            text = ""
            for part in content:
                if type(part) is not dict:
                    continue
                if "thinking" in part:
                    thought += text_of(part["thinking"])
                if "text" in part:
                    text += text_of(part["text"])
                elif "thinking" not in part:
                    choice.setdefault("content_parts", []).append(part)
            content = delta["content"] = text
            self._has_changed = True
        if (tags := self._tags) is not None:
            tagged, text = tags.split(content) if type(content) is str else ("", "")
            is_apart = thought or delta.get("reasoning_content") or delta.get("reasoning")
            if ends or delta.get("tool_calls") or (is_apart and not tags.has_begun and not content):
                last_thought, last_text = tags.flush()
                tagged, text = tagged + last_thought, text + last_text
            if content or text:
                self._set(delta, "content", text)
            if tags.is_over:
                self._tags = None
            thought += "" if is_apart else tagged  # some servers give it in both places
        if thought:
            self._set(delta, "reasoning_content", text_of(delta.get("reasoning_content")) + thought)

    def _repair_call_piece(self, piece: Json) -> Json | None:
        """None while the call has no name."""
        kind = "custom" if "custom" in piece and not piece.get("function") else "function"
        tool = piece[kind] if type(piece.get(kind)) is dict else {}
        key = "arguments" if kind == "function" else "input"
        index, call_id, arguments = piece.get("index"), piece.get("id"), arguments_text(tool.get(key))
        call = self._pieces.add(
            index if type(index) is int else None,
            call_id if type(call_id) is str else None,
            tool.get("name"),
            arguments,
        )
        had_changed, self._has_changed = self._has_changed, False
        if not call.name:
            self._unnamed[call] = self._unnamed.get(call, {}) | piece
            self._is_odd = self._has_changed = True
            return None
        if call.position is None:
            piece = self._unnamed.pop(call, {}) | piece
            self._identify(piece, call)
            self._set(tool, key, "".join(call.arguments))
            if not call.is_whole:
                self._awaited.add(call)
        else:
            for members, repeated in ((piece, "id"), (tool, "name")):
                if members.get(repeated):
                    del members[repeated]
                    self._has_changed = True
            if arguments:
                self._set(tool, key, arguments)
                self._awaited.discard(call)
        self._set(piece, "index", call.position)
        if not call.is_freeform:
            self._set(piece, "function", tool)
        self._is_signed |= _is_signature(piece)
        self._is_odd |= self._has_changed
        self._has_changed |= had_changed
        return piece

    def _identify(self, members: Json, call: StreamedCall) -> None:
        call.position = len(self._calls)
        self._calls.append(call)
        call_id = call.id if type(call.id) is str and call.id and call.id not in self._ids else new_call_id()
        self._ids.add(call_id)
        self._set(members, "id", call_id)
        self._set(members, "type", members.get("type") or "function")
        call.is_freeform = members["type"] == "custom"

    def _sign_first_call(self, delta: Json) -> None:
        """Clients send back a call's members, and Gemini looks for its signature there."""
        if _is_signature(delta):
            self._signature, self._is_odd = delta["extra_content"], True
        if self._signature and self._calls and not self._is_signed:
            self._is_signed = True
            self._add_piece(delta, 0, {"function": {"arguments": ""}, "extra_content": self._signature})

    def _number_annotations(self, annotations: list[Any]) -> None:
        """OpenAI's SDK refuses a second list of them unless each has an index."""
        is_first = not self._annotations
        for annotation in annotations:
            if type(annotation) is dict and not is_first:
                self._set(annotation, "index", self._annotations)
            self._annotations += 1

    def _complete_calls(self, delta: Json) -> None:
        for call in self._calls:
            if not call.arguments and not call.is_freeform and call.position is not None:
                call.arguments.append("{}")
                self._add_piece(delta, call.position, {"function": {"arguments": "{}"}})

    def _add_piece(self, delta: Json, index: int, members: Json) -> None:
        self._set(delta, "tool_calls", [*(delta.get("tool_calls") or ()), {"index": index, **members}])

    def _repair_ending(self, choice: Json) -> None:
        written, self.has_ended = str(choice.get("finish_reason") or "stop"), True
        if failure := failure_in(written):
            raise error_from_document(502, {"error": failure})
        if written != "function_call":
            reason = stop_reason(written)
            reason = "tool_calls" if reason == "end" and self._calls else reason
            self._set(choice, "finish_reason", finish_reason(reason))


def _delta_in(choice: Any) -> Any:
    return type(choice) is dict and choice.get("delta")


def _is_signature(members: Json) -> bool:
    extra = members.get("extra_content")
    google = extra.get("google") if type(extra) is dict else None
    return type(google) is dict and bool(google.get("thought_signature"))
