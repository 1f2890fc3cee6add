"""Provider keys that were typed into the dashboard. Each is good for the one address it was stored for."""

import itertools
from pathlib import Path
from typing import Literal

import msgspec

from modelyard.base.files import write_atomically
from modelyard.base.folders import state_folder
from modelyard.base.problems import UserError


class ProviderKey(msgspec.Struct, frozen=True):
    address: str
    key: str

    def __repr__(self) -> str:
        return f"StoredKey({self.address!r})"


class _File(msgspec.Struct):
    version: Literal[1]
    keys: dict[str, ProviderKey]


def keys_file() -> Path:
    return state_folder() / "provider-keys.json"


def read_keys() -> dict[str, ProviderKey]:
    try:
        return msgspec.json.decode(keys_file().read_bytes(), type=_File).keys
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise UserError(f"{keys_file()} cannot be read: {error.strerror}. Check its permissions.") from None
    except ValueError:
        raise UserError(f"{keys_file()} cannot be read. Mend it, or restore it from a backup.") from None


def write_keys(keys: dict[str, ProviderKey]) -> None:
    write_atomically(keys_file(), msgspec.json.format(msgspec.json.encode(_File(1, keys))), private=True)


def delete_key(name: str) -> None:
    from filelock import FileLock

    with FileLock(state_folder() / "editing.lock"):  # another gateway may have the same home
        write_keys({each: key for each, key in read_keys().items() if each != name})


def name_for(key: ProviderKey, provider: str, keys: dict[str, ProviderKey]) -> str:
    """The key's name in `keys`, or an unused name if it is new."""
    names = itertools.chain([provider], (f"{provider}-{number}" for number in itertools.count(2)))
    known = next((name for name, each in keys.items() if each == key), None)
    return known or next(name for name in names if name not in keys)
