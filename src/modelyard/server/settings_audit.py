"""Notes in the audit log which settings a config changed, also if it was edited while the gateway was down.

Only their names are logged, since any value may be a secret.
"""

import asyncio
import contextlib
import hashlib
import logging
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec
from pydantic import BaseModel, SecretStr

from modelyard.base.files import write_atomically
from modelyard.base.folders import state_folder
from modelyard.config.schema.document import Document
from modelyard.stores.access.audit import Actor, entry_for
from modelyard.stores.access.keys import KeyStore
from modelyard.stores.database import StoreError

log = logging.getLogger(__name__)

_MOST_NAMED = 200
_Digests = dict[str, str]  # of each setting's value, by its path


class _LastServed(msgspec.Struct):
    version: Literal[1]
    digests: _Digests


class SettingsAudit:
    def __init__(self, config_file: Path) -> None:
        self._config_file = config_file.absolute()
        name = hashlib.sha256(bytes(self._config_file)).hexdigest()[:16]
        self._file = state_folder() / "served-settings" / f"{name}.json"
        self._served: _Digests | None = None
        self._noting = asyncio.Lock()

    async def note(self, store: KeyStore, document: Document, actor: Actor | None = None) -> None:
        """`document` is now in force. Who edited a file cannot be known, so there is no `actor` then."""
        async with self._noting:
            old = await asyncio.to_thread(self._read) if self._served is None else self._served
            new = await asyncio.to_thread(lambda: dict(_digests("", document)))
            if old is not None and old != new:
                actor = actor or Actor("", f"config file on {socket.gethostname()}")
                try:
                    await store.note(
                        entry_for(actor, "config.edit", str(self._config_file), _changes(old, new))
                    )
                except StoreError as error:
                    log.error("The audit log will list this change of settings with the next. %s", error)
                    self._served = old
                    return
            self._served = new
            if old != new:
                await asyncio.to_thread(self._write, new)

    def _read(self) -> _Digests | None:
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=_LastServed).digests
        except (OSError, ValueError):
            return None

    def _write(self, digests: _Digests) -> None:
        with contextlib.suppress(OSError):  # a replica may have no writable folder
            write_atomically(self._file, msgspec.json.encode(_LastServed(1, digests)), private=True)


def _changes(old: _Digests, new: _Digests) -> dict[str, str]:
    changes = [
        (path, "added" if path not in old else "removed" if path not in new else "changed")
        for path in new | old
        if old.get(path) != new.get(path)
    ]
    rest = {f"{len(changes) - _MOST_NAMED} more settings": "changed"} if changes[_MOST_NAMED:] else {}
    return dict(changes[:_MOST_NAMED]) | rest


def _digests(path: str, value: object) -> Iterator[tuple[str, str]]:
    """Paths go no deeper than the schema's fields. A list's entry goes by its `name`, if it has one."""
    if isinstance(value, BaseModel):
        for name, field in type(value).model_fields.items():
            if name in value.model_fields_set:
                yield from _digests(f"{path}.{field.alias or name}".lstrip("."), getattr(value, name))
    elif isinstance(value, tuple | list) and all(isinstance(each, BaseModel) for each in value):
        names = [getattr(each, "name", None) or number for number, each in enumerate(value)]
        labels = names if len(set(names)) == len(names) else range(len(names))
        for label, each in zip(labels, value, strict=True):
            yield from _digests(f"{path}[{label}]", each)
        if len(value) > 1:  # order decides between equal decisions, and among fallbacks
            yield path, _digest(names)
    else:
        yield path, _digest(value)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(_plain(value)).encode()).hexdigest()[:16]


def _plain(value: object) -> object:
    """A value whose `repr` shows all of it, and is the same in every run."""
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    if isinstance(value, BaseModel):
        return dict(_digests("", value))
    if isinstance(value, dict):
        return sorted((str(name), ascii(_plain(each))) for name, each in value.items())
    if isinstance(value, set | frozenset):
        return sorted(map(ascii, value))
    return [_plain(each) for each in value] if isinstance(value, tuple | list) else value
