"""Keeps a coding agent's session private once a private decision has matched it.

An agent replaces its history with a summary, and briefs subagents, in the model's own words. Those may repeat
a secret without the label that gave it away, so reading each request is not enough.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256

from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError
from modelyard.routing.resources import Resources
from modelyard.stores.database import StoreError

_SESSION_HEADERS = (b"x-claude-code-session-id", b"session-id", b"session_id")  # the last two are Codex's


async def continue_session(call: Call, resources: Resources) -> str | None:
    """Makes the call private if its session is, and then returns the decision that made it so."""
    if call.caller.private_only or (digest := _digest(call)) is None:
        return None
    with _failing_closed():
        decision = await resources.private_sessions().decision_of(digest)
    if decision is not None:
        call.make_private()
    return decision


async def mark_session(call: Call, decision: str, resources: Resources) -> None:
    if digest := _digest(call):
        with _failing_closed():
            await resources.private_sessions().add(digest, decision)


def _digest(call: Call) -> bytes | None:
    session = next(filter(None, map(call.headers.get, _SESSION_HEADERS)), None)
    return session and sha256(b"%b\n%b" % (call.caller.key_id.encode(), session)).digest()


@contextmanager
def _failing_closed() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        message = f"The gateway cannot keep track of which sessions are private. {error}"
        raise GatewayError(503, "decision_unresolved", message) from error
