"""`serve --lan`: the keys it makes and remembers, and the addresses at which others can reach us."""

import ipaddress
import secrets
import socket
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from filelock import FileLock
from pydantic import SecretStr

from modelyard.base.files import write_atomically
from modelyard.base.folders import state_folder
from modelyard.base.problems import UserError
from modelyard.config.schema.access import KeySettings


class _StoredKeys(msgspec.Struct):
    version: Literal[1]
    inference_key: str
    admin_key: str


class LanKeys(NamedTuple):
    inference: KeySettings
    admin: KeySettings


def lan_keys_file() -> Path:
    return state_folder() / "lan-keys.json"


def lan_keys() -> LanKeys:
    """The remembered keys, made on first use."""
    file = lan_keys_file()
    if not file.exists():
        made = _StoredKeys(1, f"my-{secrets.token_urlsafe(24)}", f"my-admin-{secrets.token_urlsafe(24)}")
        with FileLock(file.with_suffix(".lock")):
            if not file.exists():  # another gateway may be starting too
                write_atomically(file, msgspec.json.format(msgspec.json.encode(made)), private=True)
    try:
        stored = msgspec.json.decode(file.read_bytes(), type=_StoredKeys)
        return LanKeys(*(KeySettings(key=SecretStr(key)) for key in (stored.inference_key, stored.admin_key)))
    except ValueError:
        raise UserError(f"{file} is damaged. Mend it, or restore it from a backup.") from None


def lan_addresses() -> list[str]:
    """This machine's IPv4 addresses on interfaces that are up, home networks first."""
    import psutil

    up = {name for name, status in psutil.net_if_stats().items() if status.isup}
    addresses = [
        ipaddress.ip_address(entry.address)
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if name in up and entry.family == socket.AF_INET
    ]
    reachable = [str(address) for address in addresses if not (address.is_loopback or address.is_link_local)]
    return sorted(reachable, key=lambda address: not address.startswith("192.168."))
