"""Reads the replies that no client sees until they have ended: answers, folded streams and errors."""

import asyncio

from msgspec import Struct

from modelyard.delivery.failure import AttemptFailed
from modelyard.delivery.http.connection import Connection
from modelyard.delivery.large_bodies import LARGEST_INLINE
from modelyard.protocols.body import starts_as_object
from modelyard.protocols.compression import coding_of, decoded_error
from modelyard.protocols.errors import GatewayError, read_backend_error
from modelyard.protocols.exchange import unreadable_reply
from modelyard.protocols.streams.folding import Folder

LARGEST_WHOLE_REPLY = 512 * 1024 * 1024
_LARGEST_ERROR = 1024 * 1024


class WholeReply(Struct, eq=False):
    _connection: Connection
    has_body: bool = False

    async def read(self, largest: int = LARGEST_WHOLE_REPLY) -> bytes:
        connection, pieces, size = self._connection, [], 0
        while True:
            pieces.append(connection.take())
            size += len(pieces[-1])
            self.has_body |= size > 0
            if connection.is_complete or (size > largest and connection.status >= 300):
                return b"".join(pieces)
            _check_size(size)
            await connection.more()

    async def read_error(self) -> GatewayError:
        body = await self.read(_LARGEST_ERROR)
        if body and (coding := coding_of(self._connection.headers)):
            body = await asyncio.to_thread(decoded_error, coding, body, _LARGEST_ERROR)
        return read_backend_error(self._connection.status, body)

    async def fold(self, folder: Folder) -> bytes:
        connection = self._connection
        while True:
            if data := connection.take():
                is_first, self.has_body = not self.has_body, True
                if is_first and starts_as_object(data):  # the backend did not stream after all
                    return data + await self.read()
                folder.feed(data)
            if connection.is_complete:
                break
            _check_size(folder.size)
            try:
                await connection.more()
            except AttemptFailed:
                if not folder.is_complete:
                    raise
                break  # a backend that hangs up rudely after its closing event has still answered
        return await asyncio.to_thread(folder.finish) if folder.size > LARGEST_INLINE else folder.finish()


def _check_size(size: int) -> None:
    if size > LARGEST_WHOLE_REPLY:
        raise unreadable_reply(f"it is over {LARGEST_WHOLE_REPLY // 2**20} MB")
