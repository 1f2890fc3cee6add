"""Why an attempt failed, with what the next decision needs to know."""

import contextlib
import time
from email.utils import parsedate_to_datetime
from enum import Enum, auto

from modelyard.protocols.errors import GatewayError
from modelyard.telemetry.record import SAFELY_EXPLAINED

_LONGEST_RETRY_AFTER = 3600.0


class Cause(Enum):
    STATUS = auto()  # the backend answered, with an error
    CONNECT = auto()  # refused, unreachable, timed out or a failed TLS handshake
    RESET_BEFORE_REQUEST = auto()
    RESET = auto()
    TRY_TIMEOUT = auto()  # per-try, first-byte or idle
    TOTAL_TIMEOUT = auto()
    OVERLOADED = auto()  # we turned it away ourselves; the backend is not to blame
    STALLED_CLIENT = auto()


class AttemptFailed(Exception):
    is_final = False  # no other model may be tried, whatever the status
    met_a_hung_engine = False

    def __init__(self, cause: Cause, error: GatewayError, headers: dict[bytes, bytes] | None = None) -> None:
        super().__init__(error.message)
        self.cause = cause
        self.error = error  # what the client is told, if this is the last attempt
        self.headers = headers or {}  # the backend's

    @property
    def for_the_log(self) -> str:
        """Its message, unless that may quote the prompt."""
        error = self.error
        return error.message if error.status in SAFELY_EXPLAINED else error.code or error.kind or "an error"

    @property
    def summary(self) -> str:
        """A short description, shown with a backend's health."""
        status = f"status {self.error.status}, " if self.cause is Cause.STATUS else ""
        return f"{status}{self.for_the_log[:300]}"

    @property
    def retry_after(self) -> float | None:
        """The seconds that the backend asked to be left alone for, if it said."""
        for name, unit in ((b"retry-after-ms", 0.001), (b"retry-after", 1)):
            text = self.headers.get(name, b"").decode("latin-1")
            with contextlib.suppress(ValueError, OverflowError):
                is_date = ":" in text
                seconds = parsedate_to_datetime(text).timestamp() - time.time() if is_date else float(text)
                if seconds >= 0:
                    return min(seconds * unit, _LONGEST_RETRY_AFTER)
        return None

    @property
    def is_backends_fault(self) -> bool:
        return self.error.status >= 500 and self.cause not in (Cause.OVERLOADED, Cause.STALLED_CLIENT)


def no_response(cause: Cause, message: str) -> AttemptFailed:
    if cause in (Cause.TRY_TIMEOUT, Cause.TOTAL_TIMEOUT, Cause.STALLED_CLIENT):
        return AttemptFailed(cause, GatewayError(504, "backend_timeout", message))
    return AttemptFailed(cause, GatewayError(503, "backend_unavailable", message))
