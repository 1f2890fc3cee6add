"""One call put to one backend: the request to send, and how its reply reaches the client."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from modelyard.protocols.body import Body
from modelyard.protocols.errors import GatewayError, Headers
from modelyard.protocols.neutral.events import Usage
from modelyard.protocols.quirks.target import Target

if TYPE_CHECKING:
    from modelyard.protocols.dialect import Dialect

Payload = bytes | list[bytes | memoryview]  # whole, or in pieces that are too large to join


class Exchange(ABC):
    """Made afresh for every attempt. Takes the backend's bytes and returns the client's."""

    dialect: Dialect  # the one spoken to the backend
    target: Target  # the backend; every relay and translation has it
    body: Body | None  # the JSON to send; its top-level members may still be edited
    raw: Payload = b""  # sent when there is no JSON body
    media_type: bytes = b"application/json"
    request_target = ""  # replaces the call's own path and query, for a backend that is sent those
    # Headers for the backend that belong to the dialect, such as a client's `anthropic-beta`.
    dialect_headers: Sequence[tuple[bytes, bytes]] = ()
    headers: dict[bytes, bytes]  # all that will be sent, in lower case; filled in before edits run

    # Set by an edit. Raises GatewayError for a whole 2xx reply that is not what was asked for.
    check_reply: Callable[[bytes], None] | None = None
    flowing_type: bytes | None = None  # the media type of a reply that `starts_flowing`
    has_output: bool = False  # the stream has gone past its opening events
    # Set once the rest of the stream is not wanted: about how many tokens came that the client was not sent.
    abandoned_tokens: int = 0
    applies_stops: bool = False  # for a backend that cannot, so its answer may run on unwanted
    error: GatewayError | None = None  # the stream reported a failure

    @property
    @abstractmethod
    def usage(self) -> Usage | None:
        """What the backend has counted so far."""

    @property
    def is_complete(self) -> bool:
        """The stream has said that its answer is whole."""
        return False

    def ask_for_usage(self) -> None:  # noqa: B027 - most streams report it unasked
        """For a stream from a backend that takes `stream_options`."""

    def fit(self) -> None:  # noqa: B027 - only conversations have rules
        """Change what the backend is known to refuse. It comes after every edit."""

    def watch_for_stop(self, data: bytes) -> None:  # noqa: B027 - only translations apply stops
        """Sees a stream that is being folded into a whole reply, and may set `abandoned_tokens`."""

    def starts_flowing(self, headers: dict[bytes, bytes]) -> bool:
        """Whether a reply with these headers is streamed, although the call did not ask for that."""
        return False

    def reply_headers(self) -> Headers:
        """Headers that tell the client what translation did."""
        return []

    @abstractmethod
    def whole_reply(self, media_type: bytes, data: bytes) -> tuple[bytes, bytes]:
        """The client's media type and body for a 2xx reply that was not streamed.

        Raises GatewayError if the reply is an error after all, or cannot be read.
        """

    @abstractmethod
    def feed(self, data: bytes) -> bytes:
        """Take any piece of a streamed reply. A failure sets `error`, and nothing after it is returned."""

    @abstractmethod
    def finish(self) -> bytes:
        """The backend's stream is over. Sets `error` if the answer was cut short."""

    @abstractmethod
    def fail(self, error: GatewayError) -> bytes:
        """What ends the client's stream in an error. Raises it if the stream has no way to say it."""

    @abstractmethod
    def keep_alive(self) -> bytes:
        """Something that resets the client's idle timer and adds nothing to the answer."""


# A change to what one backend is sent: reasoning controls, a `.kcpps`'s defaults, a plugin's work.
Edit = Callable[[Exchange], None]
