"""The owner's token: an admin key for this machine, in a file that only the gateway's own user can read."""

import contextlib
import hmac
import logging
import secrets
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from filelock import FileLock

from modelyard.base.files import write_atomically
from modelyard.base.folders import state_folder
from modelyard.base.stored import recall

log = logging.getLogger(__name__)

_LOCK_SECONDS = 5


class _Stored(msgspec.Struct):
    version: Literal[1]
    token: Annotated[str, msgspec.Meta(pattern=r"^[\w-]{32,}\Z")]


def token_file() -> Path:
    return state_folder() / "owner-token.json"


def read_token() -> str | None:
    stored = recall(token_file(), _Stored)
    return stored.token if stored else None


def keep_token() -> str:
    """The stored token, made if there is none. One that cannot be stored lasts for this run."""
    file = token_file()
    if token := read_token():
        with contextlib.suppress(OSError):
            file.chmod(0o600)  # a restored backup or a mounted volume may have opened it up
        return token
    token = f"my-owner-{secrets.token_urlsafe(32)}"
    try:
        with FileLock(file.with_suffix(".lock"), timeout=_LOCK_SECONDS):
            if stored := read_token():  # another gateway is starting too
                return stored
            write_atomically(file, msgspec.json.encode(_Stored(1, token)), private=True)
    except OSError as error:
        log.warning(
            "The owner's token cannot be saved in %s: %s. Until the next start, use the dashboard's link, "
            "and give commands the token in that link as MODELYARD_ADMIN_KEY.",
            file.parent,
            error.strerror or error,
        )
    return token


def proof(token: str, challenge: str, host: str, port: int) -> str:
    """Shows that whoever listens at this address has the token, without revealing it.

    The address is part of it, so that a server on another port cannot pass on the gateway's answer.
    """
    return hmac.new(token.encode(), f"{host} {port} {challenge}".encode(), "sha256").hexdigest()


def sign_in_link(url: str, token: str) -> str:
    """A browser does not send what follows `#`, so no proxy logs it."""
    return f"{url}/dashboard/#token={token}"
