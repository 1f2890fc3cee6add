"""A Chat Completions client on a Chat Completions backend."""

from typing import Any

from stringzilla import contains

from modelyard.protocols.body import BAD_JSON, Body, decode_json, encode_json
from modelyard.protocols.conversation import ConversationRelay
from modelyard.protocols.openai.chat.repair import ChatRepair, repair_choices
from modelyard.protocols.streams.relay import EVERY_EVENT
from modelyard.protocols.streams.sse import event_data

_MARKS = (b'"error"', b'_tokens"', b'"finish_reason":"', b'"finish_reason": "')
# These come with a bracket besides that of `choices`, so one search rules them all out for plain text.
_LIST_MARKS = (b"[DONE]", b'"name"', b'"content":[', b'"content": [', b'"url_citation"')


class ChatRelay(ConversationRelay):
    _hides_usage = False
    _repairer: ChatRepair | None = None
    _choices_at = -1  # where the bracket of `choices` stands in an event

    def ask_for_usage(self) -> None:
        """A stream reports its usage only when asked, so we ask in the client's place."""
        assert self.body is not None
        options = self.body.get("stream_options") or {}
        if type(options) is dict and not options.get("include_usage"):
            self.body["stream_options"] = {**options, "include_usage": True}
            self._hides_usage = True

    @property
    def _splits_thoughts(self) -> bool:
        """llama.cpp and Groq let a client ask for the tags."""
        asked = self._call.body and self._call.body.get("reasoning_format")
        return asked not in ("none", "raw", "deepseek-legacy")

    def _repair_whole(self, reply: Body, data: bytes) -> None:
        if data.find(b"[") == data.rfind(b"[") and contains(data, b'"stop"') and not contains(data, b"think"):
            return  # plain text: it has no list besides `choices`
        try:
            choices = reply.get("choices")
        except BAD_JSON:
            return
        if repair_choices(choices, splits_thoughts=self._splits_thoughts):
            reply["choices"] = choices

    def _repair(self, event: bytes, document: dict[str, Any]) -> bytes:
        if self.dialect.name != "chat":
            return event
        if (repairer := self._repairer) is None:
            count = self._call.body and self._call.body.get("n")
            choices = count if type(count) is int else 1
            repairer = self._repairer = ChatRepair(splits_thoughts=self._splits_thoughts, choices=choices)
        if repairer.repair(document):
            event = b"data: " + encode_json(document)
            self._marks = EVERY_EVENT  # the next is likely to need it too
            return event
        self._marks = EVERY_EVENT if repairer.needs_every_event else _MARKS
        self._choices_at = event.find(b"[")
        return event

    def _before_done(self) -> bytes:
        end = self._repairer and self._repairer.missing_end()
        return b"data: %b\n\n" % encode_json(end) if end else b""

    def _is_notable(self, events: bytes) -> bool:
        for mark in self._marks:
            if contains(events, mark):
                return True
        if events.rfind(b"[") != self._choices_at:
            for mark in _LIST_MARKS:
                if contains(events, mark):
                    return True
        return False

    def _read(self, events: bytes) -> bytes:
        before = self.usage_member
        passed = super()._read(events)
        if not self._hides_usage or self.usage_member is before:
            return passed
        kept: list[bytes] = []
        for event in passed.split(b"\n\n"):
            document = _document(event) if b'_tokens"' in event else {}
            if not document.get("usage") or document.get("choices"):
                kept.append(event)
            elif "timings" in document and kept and (last := _document(kept[-1])):
                # llama-server puts them on its last event, whichever that is.
                kept[-1] = b"data: " + encode_json(last | {"timings": document["timings"]})
        return b"\n\n".join(kept)


def _document(event: bytes) -> dict[str, Any]:
    try:
        document = decode_json(event_data(event))
    except BAD_JSON:
        return {}
    return document if type(document) is dict else {}
