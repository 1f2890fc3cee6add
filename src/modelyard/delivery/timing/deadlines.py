"""The timeouts of one call to one model, as plain arithmetic."""

import math
from typing import NamedTuple

from msgspec import Struct

from modelyard.delivery.backend import Backend
from modelyard.delivery.failure import AttemptFailed, Cause, no_response
from modelyard.delivery.policy import Policy

DEFAULT_TIMEOUT = 300.0  # of silence, where no timeout is set
_UNTIMED_ANSWER = 3600.0  # only ends the wait for a backend that has hung


class Deadline(NamedTuple):
    at: float
    name: str = ""
    seconds: float = 0.0
    cause: Cause = Cause.TOTAL_TIMEOUT

    def failure(self) -> AttemptFailed:
        return no_response(self.cause, f"{self.name} ({self.seconds:g}s) ran out")


NEVER = Deadline(math.inf)


def deadline(start: float, seconds: float | None, name: str, cause: Cause = Cause.TOTAL_TIMEOUT) -> Deadline:
    return Deadline(start + seconds, name, seconds, cause) if seconds else NEVER


class AttemptProgress(NamedTuple):
    """How far an attempt has come."""

    began: float
    silent_since: float | None = None  # None until the request is sent
    has_headers: bool = False
    has_body: bool = False


class Timeouts(Struct, gc=False):
    """To a local backend, only the timeouts that were set explicitly apply."""

    policy: Policy
    listener_timeout: float | None
    began: float
    # Fallback's deadline for a response to start: from every timeout, and from the explicit ones alone.
    to_respond: Deadline = NEVER
    explicit_to_respond: Deadline = NEVER
    is_patient: bool = False  # the answer comes whole, and fallback must not cut it
    is_streamed: bool = False  # to the client

    def before_response(self, backend: Backend) -> Deadline:
        total = self._in_force(self.policy.total_timeout, backend)
        return _first(deadline(self.began, total, "total_timeout"), self.of_fallback(backend))

    def of_fallback(self, backend: Backend) -> Deadline:
        return self.explicit_to_respond if backend.is_local else self.to_respond

    def expect_silence(self) -> None:
        """The backend will say nothing until it has finished, so fallback's defaults would cut good work."""
        self.to_respond = self.explicit_to_respond

    def next_deadline(self, progress: AttemptProgress, backend: Backend) -> Deadline:
        """The first to run out if nothing more happens."""
        policy, retriable = self.policy, Cause.TRY_TIMEOUT
        if progress.has_headers:
            total = explicit_timeout(policy.total_timeout, self.listener_timeout)
            found = [deadline(self.began, total, "total_timeout")]
        else:
            per_try = deadline(progress.began, policy.per_try_timeout, "per_try_timeout", retriable)
            found = [self.before_response(backend), per_try]
        if not progress.has_body:
            found.append(deadline(progress.began, policy.first_byte_timeout, "first_byte_timeout", retriable))
            if self.is_streamed:
                found.append(deadline(progress.began, policy.stream_timeout, "stream_timeout", retriable))
        if (since := progress.silent_since) is not None:
            # Only once the response has started: an answer that comes whole is silent until it is done.
            idle = self._in_force(policy.idle_timeout, backend) if progress.has_headers else None
            if idle is None:
                found.append(deadline(since, backend.longest_silence, "limits.silence_timeout", retriable))
            else:
                found.append(deadline(since, idle, "idle_timeout", retriable))
        return _first(*found)

    @property
    def shortest(self) -> float:
        """No timeout that has yet to start can run out sooner than this."""
        own, listeners = self.policy.shortest_timeout, self.listener_timeout
        return listeners if listeners and listeners < own else own

    def _in_force(self, own: float | None, backend: Backend) -> float | None:
        explicit = explicit_timeout(own, self.listener_timeout)
        if explicit is not None or backend.is_local:
            return explicit
        return _UNTIMED_ANSWER if self.is_patient else DEFAULT_TIMEOUT


def explicit_timeout(own: float | None, listeners: float | None) -> float | None:
    return listeners if own is None else own


def _first(*deadlines: Deadline) -> Deadline:
    return min(deadlines, key=lambda each: each.at)
