"""The stored keys as a running gateway knows them. It asks the store for changes twice a second."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from modelyard.accounting.ticker import Ticker
from modelyard.base.problems import UserError
from modelyard.config.schema.document import Document
from modelyard.stores.choice import open_keys, servers_of
from modelyard.stores.database import StoreError, StoreUnreachable
from modelyard.stores.key_history import KeyHistory, history_file, read_history, write_history
from modelyard.stores.keys import KeyStore, StoredKey

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredKeys:
    in_force: tuple[StoredKey, ...] = ()
    # Once true, these stay true: neither a revocation nor a broken store may admit callers with no key.
    had_clients: bool = False
    had_admins: bool = False


NO_KEYS = StoredKeys()


class Keyring:
    def __init__(self, store: KeyStore) -> None:
        self.store = store
        self.keys = NO_KEYS
        self.watchers: list[Callable[[], None]] = []  # called when `keys` has changed
        self._revision: int | None = 0  # None while the store cannot be read
        self._history_file: Path | None = None  # with Valkey
        self._reading = asyncio.Lock()
        self._ticker = Ticker(self._look)

    async def choose_store(self, document: Document) -> None:
        """Before `start`. Raises UserError."""
        if any(servers_of(document)):
            import_module("modelyard.stores.valkey.connection")  # reports a missing extra at start-up
        if (server := servers_of(document).shared) is None:
            return
        own, self.store = self.store, open_keys(document)
        try:
            if await own.revision() and not await self.store.revision():
                raise UserError(
                    "This machine has stored keys and Valkey has none, so no key would be asked for. "
                    "First make one there with `modelyard keys new NAME --config FILE`."
                )
        finally:
            await own.close()
        self._history_file = history_file(server)
        history = await asyncio.to_thread(read_history, self._history_file)
        if history and not await self.store.revision():
            log.error(
                "Valkey has lost its keys, and a key is still needed. Restore its data, or make them anew."
            )
            self._adopt(StoredKeys(self.keys.in_force, history.had_clients, history.had_admins))

    async def start(self) -> None:
        """Raises StoreError: a gateway that cannot know its keys must not serve."""
        await self.refresh()
        self._ticker.start()

    async def refresh(self) -> None:
        async with self._reading:
            revision = await self.store.revision()
            if revision != self._revision:
                keys, old = await self.store.keys(), self.keys
                self._revision = revision
                self._adopt(
                    StoredKeys(
                        tuple(key for key in keys if key.revoked_at is None),
                        old.had_clients or any(not key.terms.admin for key in keys),
                        old.had_admins or any(key.terms.admin for key in keys),
                    )
                )
                if keys and self._history_file:
                    history = KeyHistory(1, self.keys.had_clients, self.keys.had_admins)
                    await asyncio.to_thread(write_history, self._history_file, history)

    async def close(self) -> None:
        await self._ticker.stop()
        await self.store.close()

    async def _look(self) -> None:
        try:
            await self.refresh()
        except StoreUnreachable:
            pass  # the keys that are known hold until it is back
        except StoreError as error:
            if self._revision is not None:
                log.error("Only the keys that were already known are let in. %s", error)
                self._revision = None
                self._adopt(StoredKeys(self.keys.in_force, True, self.keys.had_admins))

    def _adopt(self, keys: StoredKeys) -> None:
        self.keys = keys
        for watcher in self.watchers:
            watcher()
