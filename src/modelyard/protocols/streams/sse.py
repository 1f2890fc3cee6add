"""Server-sent events, cut at any byte."""

from typing import Any

from modelyard.protocols.body import encode_json
from modelyard.protocols.errors import unreadable_reply

LARGEST_EVENT = 64 * 1024 * 1024


class EventSplitter:
    """Holds back an unfinished event. Each byte is looked at a fixed number of times."""

    __slots__ = ("_pending",)

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, data: bytes) -> bytes:
        """Zero or more whole events, each ending in a blank line, with LF line ends."""
        if 13 in data:
            # JSON holds no raw CR, so dropping them all is safe even when a CRLF is cut in two.
            data = data.replace(b"\r", b"")
        pending = self._pending
        if not pending and data[-2:] == b"\n\n":
            return data
        searched = max(len(pending) - 1, 0)
        pending += data
        end = pending.rfind(b"\n\n", searched)
        if end < 0:
            if len(pending) > LARGEST_EVENT:
                raise unreadable_reply(f"one event is over {LARGEST_EVENT // 2**20} MB")
            return b""
        events = bytes(pending[: end + 2])
        del pending[: end + 2]
        return events

    def holds(self, start: bytes) -> bool:
        return self._pending.startswith(start)


def framed(document: dict[str, Any]) -> bytes:
    """An event that is named for its type, without the blank line after it."""
    name = "".join(str(document.get("type")).split())
    return b"event: %b\ndata: %b" % (name.encode(), encode_json(document))


def event_data(event: bytes) -> bytes:
    """The payload of one event; empty for a comment."""
    if event[:6] == b"event:":
        event = event.partition(b"\n")[2]
    if event[:6] == b"data: " and 10 not in event:
        return event[6:]
    return b"\n".join(line[5:].strip() for line in event.split(b"\n") if line[:5] == b"data:")
