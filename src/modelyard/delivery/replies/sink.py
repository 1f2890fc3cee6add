"""Where a reply goes: a client's connection, or something that reads the reply on the way."""

from typing import Protocol

from modelyard.protocols.errors import Headers


class Sink(Protocol):
    """Gets either one `send`, or `start`, any number of `write`s and `end`."""

    async def send(self, status: int, headers: Headers, body: bytes) -> None: ...

    async def start(self, status: int, headers: Headers) -> None: ...

    def write(self, data: bytes) -> bool:
        """Takes whole events. False means that the reader is behind: await `drained` before writing more."""

    async def drained(self) -> None: ...

    async def end(self, data: bytes) -> None: ...


class Collector:
    """A sink that keeps the whole reply."""

    def __init__(self) -> None:
        self.status = 0
        self.headers: Headers = []
        self.body = bytearray()

    async def send(self, status: int, headers: Headers, body: bytes) -> None:
        await self.start(status, headers)
        await self.end(body)

    async def start(self, status: int, headers: Headers) -> None:
        self.status, self.headers = status, headers

    def write(self, data: bytes) -> bool:
        self.body += data
        return True

    async def drained(self) -> None:
        pass

    async def end(self, data: bytes) -> None:
        self.body += data


class PassThrough:
    """A sink that passes everything on to another. Subclasses override what they read or change."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    async def send(self, status: int, headers: Headers, body: bytes) -> None:
        await self._sink.send(status, headers, self.passing(body))

    async def start(self, status: int, headers: Headers) -> None:
        await self._sink.start(status, headers)

    def write(self, data: bytes) -> bool:
        return self._sink.write(self.passing(data))

    async def drained(self) -> None:
        await self._sink.drained()

    async def end(self, data: bytes) -> None:
        await self._sink.end(self.passing(data))

    def passing(self, data: bytes) -> bytes:
        """What is passed on for a piece of the body."""
        return data
