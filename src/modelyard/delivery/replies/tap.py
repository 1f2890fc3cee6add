"""Reading a reply on its way to the client."""

from modelyard.delivery.replies.sink import PassThrough, Sink
from modelyard.protocols.errors import Headers


class Tap(PassThrough):
    """Sends `added` headers too, and keeps the first `keep` bytes."""

    def __init__(self, sink: Sink, keep: int, added: Headers | None = None) -> None:
        super().__init__(sink)
        self.status = 0
        self.headers: Headers = []
        self.kept = bytearray()
        self.size = 0
        self.has_ended = False
        self._keep = keep
        self._added = added or []

    async def send(self, status: int, headers: Headers, body: bytes) -> None:
        self.status, self.headers, self.has_ended = status, headers, True
        await super().send(status, headers + self._added, body)

    async def start(self, status: int, headers: Headers) -> None:
        self.status, self.headers = status, headers
        await super().start(status, headers + self._added)

    async def end(self, data: bytes) -> None:
        self.has_ended = True
        await super().end(data)

    def passing(self, data: bytes) -> bytes:
        if self.size < self._keep:
            self.kept += data[: self._keep - self.size]
        self.size += len(data)
        return data
