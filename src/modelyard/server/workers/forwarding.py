"""How a worker passes a request to the owner: through a loopback listener that needs a token.

A request arrives as its client sent it, with the listener and the peer that it came by. The owner's own
guard then judges it, so passing through a worker gains a client nothing.
"""

import hmac
import socket
from collections.abc import Sequence

from modelyard.config.origin import Origin
from modelyard.config.schema.access import Listener
from modelyard.delivery.failure import AttemptFailed
from modelyard.delivery.http.pool import ConnectionPool
from modelyard.delivery.http.reply import BackendReply
from modelyard.delivery.http.request import OutgoingRequest
from modelyard.protocols.errors import GatewayError
from modelyard.server.http.connection import Admitted
from modelyard.server.http.listener import Entrance, HttpListener
from modelyard.server.http.response import Response
from modelyard.server.route import HttpRequest

ADDRESS = Listener(address="127.0.0.1", port=0)

_HEADER = b"x-modelyard-worker"
_HOP_BY_HOP = frozenset({b"connection", b"content-length", b"transfer-encoding", b"expect", b"upgrade"})
_CONNECT_SECONDS = 30.0
_LARGEST_HELD = 16 * 2**20


def listener_for_workers(sock: socket.socket, listeners: Sequence[Entrance], token: bytes) -> HttpListener:
    public = [each for each in listeners if isinstance(each, HttpListener)]

    def admit(peer: str, method: str, target: str, headers: dict[bytes, bytes]) -> Admitted:
        shown, _, origin = headers.pop(_HEADER, b"").partition(b" ")
        if not hmac.compare_digest(shown, token):
            return public[0].refuse(
                GatewayError(403, "forbidden", "This port is for the gateway's own workers.")
            )
        number, client = origin.decode().split()
        return public[int(number)].admit(client, method, target, headers)

    return HttpListener(ADDRESS, sock, public[0].door, admit)


class OwnerForwarder:
    def __init__(self, port: int, token: bytes) -> None:
        self._pool = ConnectionPool(Origin(ADDRESS.address, port))
        self._token = token

    def close(self) -> None:
        self._pool.close()

    async def pass_on(self, listener: int, incoming: HttpRequest, body: bytes, response: Response) -> None:
        """The owner logs and counts the request. A client that hangs up here hangs up there."""
        headers = {name: value for name, value in incoming.headers.items() if name not in _HOP_BY_HOP}
        headers[b"x-request-id"] = incoming.request_id
        headers[_HEADER] = b"%b %d %b" % (self._token, listener, incoming.peer.encode())
        method = "GET" if incoming.method == "HEAD" else incoming.method  # `response` drops the body
        encodings = incoming.headers.get(b"accept-encoding", b"identity")
        headers.pop(b"accept-encoding", None)
        request = OutgoingRequest(method, incoming.target, headers, body, _CONNECT_SECONDS, encodings)
        try:
            reply = await self._pool.send(request)
            try:
                incoming.reply_headers.clear()  # the owner has added the same
                await _relay(reply, response)
            finally:
                reply.release()
        except AttemptFailed:
            if response.status:
                response.keeps_alive = False  # closing without the last chunk says that it was cut off
            else:
                incoming.refusal = GatewayError(
                    503, "gateway_stopping", "The gateway is stopping. Try again."
                )
                await incoming.answer(b"", response)


async def _relay(reply: BackendReply, response: Response) -> None:
    headers = [(name, value) for name, value in reply.headers.items() if name not in _HOP_BY_HOP]
    length = reply.headers.get(b"content-length")
    if length is not None and int(length) <= _LARGEST_HELD:
        await response.send(reply.status, headers, await reply.read())
        return
    await response.start(reply.status, headers)
    while not reply.is_complete:
        if not response.write(reply.take()):
            await response.drained()
        else:
            await reply.more()
    await response.end(reply.take())
