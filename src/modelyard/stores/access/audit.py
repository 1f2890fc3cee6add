"""The entries of the audit log. The key store keeps them, and writes each together with its change."""

import getpass
import os
import socket
import time
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import msgspec
from msgspec import Struct

_PAGE = 1000


class Actor(NamedTuple):
    name: str  # an admin key's name, "owner" or a system user; empty if it cannot be known
    via: str


class AuditEntry(Struct, frozen=True):
    """Holds no secret."""

    at: int
    by: str
    via: str
    action: str  # such as key.edit
    subject: str  # the name of the key or team, or the config file
    changes: dict[str, Any]  # by field: `from` and `to` for terms; added, changed or removed for settings


class AuditLog(Protocol):
    async def audit(self, before: int | None, limit: int) -> list[tuple[int, AuditEntry]]:
        """The entries numbered under `before`, newest first. They are numbered from 1, with no gaps."""


def system_user() -> Actor:
    """Whoever runs this command. Under sudo, that is the one who typed it."""
    try:
        name = os.environ.get("SUDO_USER") or getpass.getuser()
    except (OSError, KeyError):  # a container's user may have no name
        name = ""
    return Actor(name, f"command line on {socket.gethostname()}")


def entry_for(actor: Actor | None, action: str, subject: str, changes: Mapping[str, Any]) -> AuditEntry:
    texts = (*(actor or system_user()), action, subject)
    by, via, action, subject = (text.encode(errors="backslashreplace").decode() for text in texts)
    return AuditEntry(int(time.time()), by, via, action, subject, dict(changes))


def differences(old: Struct, new: Struct) -> dict[str, Any]:
    before, after = msgspec.structs.asdict(old), msgspec.structs.asdict(new)
    return {name: {"from": before[name], "to": it} for name, it in after.items() if it != before[name]}


async def report_audit(
    log: AuditLog, subject: str | None, by: str | None, before: int | None, limit: int
) -> dict[str, Any]:
    """Newest first. For the next page, pass the last `id` as `before`."""
    found: list[dict[str, Any]] = []
    while len(found) <= limit and (page := await log.audit(before, _PAGE)):
        before = page[-1][0]
        found += [
            {"id": number, **msgspec.structs.asdict(entry)}
            for number, entry in page
            if subject in (None, entry.subject) and by in (None, entry.by)
        ]
    return {"data": found[:limit], "has_more": len(found) > limit}
