"""A request on its way to a backend."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from modelyard.protocols.exchange import Payload


class OutgoingRequest(Struct, gc=False):
    """Its sender adds `host`, `content-length` and `accept-encoding`. Header names are in lower case."""

    method: str
    target: str
    headers: Mapping[bytes, bytes]
    # A JSON body is given as its encoder, since a lease may still edit it while the request waits its turn.
    body: Payload | Callable[[], Payload] = b""
    connect_timeout: float = 5.0
    accepted_encodings: bytes = b"identity"
    sent_at: float | None = None  # set by the sender, on the event loop's clock

    def payload(self) -> Payload:
        body = self.body
        return body() if callable(body) else body
