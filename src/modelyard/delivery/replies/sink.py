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
