"""A local record that Valkey has held keys. If Valkey loses them, the gateway still requires a key."""

import contextlib
import hashlib
from pathlib import Path
from typing import Literal

import msgspec

from modelyard.base.files import write_atomically
from modelyard.base.folders import state_folder
from modelyard.config.schema.services.valkey import ValkeyServer

HISTORY_FILES = "keys-in-valkey-*.json"


class KeyHistory(msgspec.Struct, frozen=True):
    version: Literal[1]
    had_clients: bool
    had_admins: bool


def history_file(server: ValkeyServer) -> Path:
    place = ascii((server.host, server.port, server.database, server.prefix))
    return state_folder() / HISTORY_FILES.replace("*", hashlib.sha256(place.encode()).hexdigest()[:12])


def read_history(file: Path) -> KeyHistory | None:
    """None if the server is not known to have held keys. Blocks."""
    try:
        return msgspec.json.decode(file.read_bytes(), type=KeyHistory)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError):
        return KeyHistory(1, True, False)


def write_history(file: Path, history: KeyHistory) -> None:
    """Write errors are ignored, since a replica may have no writable folder. Blocks."""
    if history != read_history(file):
        with contextlib.suppress(OSError):
            write_atomically(file, msgspec.json.encode(history))
