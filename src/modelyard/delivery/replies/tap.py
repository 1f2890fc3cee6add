"""Reading a reply on its way to the client."""

from modelyard.delivery.replies.sink import Sink
from modelyard.protocols.errors import Headers


class Tap:
    """A sink that passes everything on, with `added` headers, and keeps the first `keep` bytes."""

    def __init__(self, sink: Sink, keep: int, added: Headers | None = None) -> None:
        self.status = 0
        self.headers: Headers = []
        self.kept = bytearray()
        self.size = 0
        self.has_ended = False
        self._sink = sink
        self._keep = keep
        self._added = added or []

    async def send(self, status: int, headers: Headers, body: bytes) -> None:
        self.status, self.headers, self.has_ended = status, headers, True
        await self._sink.send(status, headers + self._added, self._noted(body))

    async def start(self, status: int, headers: Headers) -> None:
        self.status, self.headers = status, headers
        await self._sink.start(status, headers + self._added)

    def write(self, data: bytes) -> bool:
        return self._sink.write(self._noted(data))

    async def drained(self) -> None:
        await self._sink.drained()

    async def end(self, data: bytes) -> None:
        self.has_ended = True
        await self._sink.end(self._noted(data))

    def _noted(self, data: bytes) -> bytes:
        if self.size < self._keep:
            self.kept += data[: self._keep - self.size]
        self.size += len(data)
        return data
