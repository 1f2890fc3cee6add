"""A Responses client on a Responses backend.

llama-server leaves out members that the SDKs require, such as every index. Its replies are mended;
those of a backend that keeps to the dialect pass as they are.
"""

import re
from typing import Any

from msgspec import Raw, Struct

from modelyard.protocols.body import BAD_JSON, Body, encode_json
from modelyard.protocols.call import Call
from modelyard.protocols.conversation import ConversationRelay
from modelyard.protocols.editing.members import searchable
from modelyard.protocols.errors import GatewayError, error_from_document
from modelyard.protocols.json_fields import ID_MARK, decoder, named_event, raw_member
from modelyard.protocols.neutral.events import Event, Failed, StillWorking
from modelyard.protocols.openai.responses.compaction import summary_in
from modelyard.protocols.openai.responses.items import items_in
from modelyard.protocols.openai.responses.read_reply import CLOSING_EVENTS, ResponsesReader
from modelyard.protocols.openai.responses.repair import ResponsesRepair
from modelyard.protocols.openai.responses.write_reply import ResponseObject, ResponsesWriter, failure
from modelyard.protocols.openai.shared import write_usage
from modelyard.protocols.quirks.signatures import TAG_PREFIX
from modelyard.protocols.quirks.target import Target
from modelyard.protocols.streams.relay import EVERY_EVENT
from modelyard.protocols.streams.sse import framed

_SEQUENCE = re.compile(rb'"sequence_number":\s*(\d{1,9})')
_OPENING_EVENTS = ("response.created", "response.queued", "response.in_progress", "keepalive")


class _Item(Struct, gc=False):
    type: str | None = None
    id: str | None = None
    encrypted_content: str | None = None


_decode_items = decoder(list[_Item]).decode


class ResponsesRelay(ConversationRelay):
    body: Body
    _response: dict[str, Any] | None = None  # as the backend opened it
    _writer: ResponsesWriter | None = None  # set once the client's stream has been opened from here
    _mender: ResponsesReader | None = None
    _last_sent = b""
    _announced_search: dict[str, Any] | None = None

    def __init__(self, call: Call, target: Target) -> None:
        super().__init__(call, target)
        self._repairer = ResponsesRepair()
        history = searchable(self.body, "input")
        if not ('"reasoning"' in history or '"compaction"' in history or ID_MARK in history):
            return
        try:
            self._drop_what_is_ours(raw_member(self.body, "input"))
        except BAD_JSON:
            return  # plain text, or something that the backend will refuse in its own words

    def _drop_what_is_ours(self, array: bytes | Raw) -> None:
        """A provider refuses reasoning that is not its own, and looks up any id that it is given."""
        items = _decode_items(array)
        if not any(
            ID_MARK in (item.id or "") or (item.type in ("reasoning", "compaction") and _is_foreign(item))
            for item in items
        ):
            return
        self.body["input"] = [
            _as_sent(item, raw)
            for item, raw in zip(items, items_in(array), strict=True)
            if item.type != "reasoning" or not _is_foreign(item)
        ]

    def watch(self, event: dict[str, Any]) -> None:
        kind, response = event.get("type"), event.get("response")
        response = response if isinstance(response, dict) else {}
        if kind == "error" or kind == "response.failed":
            self.error = error_from_document(502, response if response.get("error") else event)
        elif kind in CLOSING_EVENTS:
            self.has_output = self.is_complete = True
            self.usage_member = Body(response)
        elif kind in _OPENING_EVENTS:
            if self._response is None and "sequence_number" not in event and "output" not in response:
                self._start_mending()
            self._response = self._response or response or None
        elif not str(kind).endswith(".added"):
            self.has_output = True

    def _repair(self, event: bytes, document: dict[str, Any]) -> bytes:
        has_changed = self._mender is None and self._repairer.repair(document)
        if type(item := document.get("item")) is dict and item.get("type") == "tool_search_call":
            # OpenAI gives it another `call_id` once it is done, which its own SDK refuses.
            announced, self._announced_search = self._announced_search, None
            if document.get("type") == "response.output_item.added" and not announced and item.get("call_id"):
                self._announced_search = document
                return b""
            if announced and announced.get("output_index") == document.get("output_index"):
                announced["item"]["call_id"] = item.get("call_id")
            return b"\n\n".join(map(framed, filter(None, (announced, document))))
        if not has_changed:
            return event
        if self._repairer.needs_every_event:
            self._marks = EVERY_EVENT
        return framed(document)

    def feed(self, data: bytes) -> bytes:
        events = super().feed(data)
        if self._writer is not None and self._mender is not None:
            read = self._mender.feed(events)
            if read and type(last := read[-1]) is Failed:
                self.error, read = last.error, read[:-1]
            events = self._writer.write(read)
        elif self._writer is not None and self._response is not None and (theirs := self._response.get("id")):
            # The SDKs insist on one id from the first event to the last.
            events = events.replace(encode_json(theirs), encode_json(self._writer.response.id))
        if events.find(b"data:") >= 0:
            self._last_sent = events
        return events

    def whole_reply(self, media_type: bytes, data: bytes) -> tuple[bytes, bytes]:
        media_type, data = super().whole_reply(media_type, data)
        if self._call.stream or "tools" in (reply := Body.parse(data)):
            return media_type, data
        if (usage := self.usage) is not None:
            reply["usage"] = reply.get("usage") | write_usage(usage, "input_tokens", "output_tokens")
        return media_type, encode_json(ResponseObject(self._call).members | reply.members)

    def render(self, events: list[Event]) -> tuple[bytes, bytes]:
        if self._writer is None:
            return super().render(events)
        return self.dialect.stream_media_type, self._writer.write(events)

    def keep_alive(self) -> bytes:
        if self._writer is None and self._response is not None:
            return self._lifecycle("response.in_progress", {})
        self._writer = self._writer or ResponsesWriter(self._call)
        return self._writer.write([StillWorking()])

    def fail(self, error: GatewayError) -> bytes:
        return self._lifecycle("response.failed", failure(error))

    def _start_mending(self) -> None:
        try:
            request = self._call.request
        except GatewayError:
            return
        # Neutral events cannot express the items that other kinds of tool bring.
        if all(tool.get("type", "function") == "function" for tool in self.body.get("tools") or ()):
            self._mender = ResponsesReader(request)
            self._writer = self._writer or ResponsesWriter(self._call)

    def _lifecycle(self, name: str, changes: dict[str, Any]) -> bytes:
        opened = (
            self._writer.response.members
            if self._writer
            else self._response or ResponseObject(self._call).members
        )
        sequence = int((_SEQUENCE.findall(self._last_sent) or [0])[-1]) + 1
        response = opened | {"model": self._call.model} | changes
        self._last_sent = named_event(name, response=response, sequence_number=sequence)
        return self._last_sent


def _is_foreign(reasoning: _Item) -> bool:
    if reasoning.encrypted_content:
        return reasoning.encrypted_content.startswith(TAG_PREFIX)
    return not reasoning.id or ID_MARK in reasoning.id


def _as_sent(item: _Item, raw: Raw) -> Raw | dict[str, Any]:
    if item.type == "compaction" and (summary := summary_in(item.encrypted_content)):
        return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": summary}]}
    return _without_id(raw) if ID_MARK in (item.id or "") else raw


def _without_id(raw: Raw) -> dict[str, Any]:
    item = Body.parse(bytes(raw))
    item.remove("id")
    return item.members
