"""A relayed Chat Completions stream reports its usage only when asked, so we ask in the client's place."""

from typing import Any

from modelyard.protocols.body import BAD_JSON, decode_json, encode_json
from modelyard.protocols.conversation import ConversationRelay
from modelyard.protocols.streams.sse import event_data


class ChatRelay(ConversationRelay):
    _hides_usage = False

    def ask_for_usage(self) -> None:
        assert self.body is not None
        options = self.body.get("stream_options") or {}
        if type(options) is dict and not options.get("include_usage"):
            self.body["stream_options"] = {**options, "include_usage": True}
            self._hides_usage = True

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
