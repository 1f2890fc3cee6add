"""Stop sequences that are applied here, for backends that take few of them or none."""

from collections.abc import Iterable, Sequence

from modelyard.protocols.call import Call
from modelyard.protocols.conversation import Conversation
from modelyard.protocols.neutral.answer import Answer
from modelyard.protocols.neutral.events import Event, Failed, Finished, StillWorking, TextDelta
from modelyard.protocols.neutral.request import Request, Text
from modelyard.protocols.streams.writer import StreamWriter


class Stopping(Conversation):
    """Writes a client's replies as its own dialect does, but only up to the first stop sequence."""

    def __init__(self, client: Conversation, stops: Sequence[str]) -> None:
        super().__init__(client.name, client.task)
        self.stream_media_type = client.stream_media_type  # type: ignore[misc]
        self._client = client
        self._stops = stops

    def read_request(self, call: Call) -> Request:
        return self._client.read_request(call)

    def write_reply(self, call: Call, answer: Answer) -> bytes:
        if found := _first_stop(answer.text, self._stops):
            answer = Answer([Text(answer.text[: found[0]])], "stop_sequence", answer.usage, found[1])
        return self._client.write_reply(call, answer)

    def open_writer(self, call: Call) -> StreamWriter:
        return _StoppingWriter(call, self._client.open_writer(call), self._stops)


class _StoppingWriter(StreamWriter):
    def __init__(self, call: Call, inner: StreamWriter, stops: Sequence[str]) -> None:
        super().__init__(call)
        self._inner = inner
        self._stops = stops
        self._openings = {stop[0] for stop in stops}
        self._longest = max(map(len, stops))
        self._held = ""  # may turn out to begin a stop sequence
        self._stopped_by: str | None = None

    def write(self, events: Iterable[Event]) -> bytes:
        return b"".join(map(self._write_one, events))

    def text(self, text: str) -> bytes:
        text = self._held + text
        if found := _first_stop(text, self._stops):
            self._held, self._stopped_by = "", found[1]
            return self._pass(text[: found[0]])
        tail = range(max(len(text) - self._longest + 1, 0), len(text))
        safe = next((at for at in tail if text[at] in self._openings), len(text))
        self._held = text[safe:]
        return self._pass(text[:safe])

    def finished(self, end: Finished) -> bytes:
        if self._stopped_by is not None:
            end = Finished("stop_sequence", end.usage, self._stopped_by)
        return self._pass(self._held) + self._inner.write([end])

    def _write_one(self, event: Event) -> bytes:
        if type(event) is Finished:
            return self.finished(event)
        if self._stopped_by is not None and not isinstance(event, Failed | StillWorking):
            return b""
        return self.text(event.text) if type(event) is TextDelta else self._inner.write([event])

    def _pass(self, text: str) -> bytes:
        return self._inner.write([TextDelta(text)]) if text else b""


def _first_stop(text: str, stops: Sequence[str]) -> tuple[int, str] | None:
    """The position and text of the stop sequence that ends first, which a stream would meet first."""
    found = [(at + len(stop), at, stop) for stop in stops if (at := text.find(stop)) >= 0]
    return min(found)[1:] if found else None
