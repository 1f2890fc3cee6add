"""The stored keys as a running gateway knows them. It asks the store for changes twice a second."""

import asyncio
import logging
import math
import time
from bisect import bisect_right
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from typing import cast

from modelyard.accounting.ticker import Ticker
from modelyard.base.problems import UserError
from modelyard.config.schema.document import Document
from modelyard.stores.access.keys import KeyStore, Roster, SqliteKeys, StoredKey
from modelyard.stores.access.terms import TeamTerms
from modelyard.stores.choice import key_history, open_keys, servers_of
from modelyard.stores.database import StoreError, StoreUnreachable

log = logging.getLogger(__name__)

SECONDS_FOR_REPLICAS = 1.0  # in which a running replica reconnects to Valkey, and writes back what it lost


@dataclass(frozen=True)
class StoredKeys:
    in_force: tuple[StoredKey, ...] = ()  # not revoked, though they may have expired
    # Once true, these stay true: neither a revocation nor a broken store may admit callers with no key.
    had_clients: bool = False
    had_admins: bool = False
    teams: Mapping[str, TeamTerms] = field(default_factory=dict)

    @cached_property
    def ends(self) -> list[int]:
        """The times at which a secret stops working, in order."""
        expiries = (key.terms.expires_at for key in self.in_force)
        return sorted([*filter(None, expiries), *(it.ends_at for key in self.in_force for it in key.former)])


NO_KEYS = StoredKeys()


class Keyring:
    def __init__(self, store: KeyStore) -> None:
        self.store = store
        self.keys = NO_KEYS
        self.watchers: list[Callable[[], None]] = []  # called when `keys` has changed, or a secret has ended
        self._revision: int | None = 0  # None while the store cannot be read
        self._trusted_at = 0.0
        self._reading = asyncio.Lock()
        self._ticker = Ticker(self._look)
        self._ends_passed = 0
        self._clock = Ticker(self._notice_ends)  # apart, so that keys expire while the store hangs

    async def choose_store(self, document: Document, *, serves: bool = True) -> None:
        """Before `start`. Raises UserError."""
        if any(servers_of(document)):
            import_module("modelyard.stores.valkey.connection")  # reports a missing extra at start-up
        if (server := servers_of(document).shared) is None:
            return
        from modelyard.stores.valkey.keys import ValkeyKeys, has_moved

        own, shared = cast(SqliteKeys, self.store), cast(ValkeyKeys, open_keys(document, serves=serves))
        self.store = shared
        history = await asyncio.to_thread(key_history, server)
        try:
            has_keys = bool((await own.roster()).keys)
            if has_keys and not history and not await has_moved(own):
                if serves:
                    await shared.take_over(own)
                elif not (await shared.roster()).keys:  # a gateway will copy them
                    self.store = own
            elif has_keys and not (await shared.roster()).keys:
                raise UserError(
                    "Valkey has no keys, so none would be asked for. This machine's are not copied again, "
                    "as some may have been revoked since. "
                    "First make one there with `modelyard keys new NAME --config FILE`."
                )
        finally:
            await (shared if self.store is own else own).close()
        if history and not (await self.store.roster()).keys:
            log.error(
                "Valkey has lost its keys, and a key is still needed. Restore its data, or make them anew."
            )
            self._adopt(StoredKeys((), history.had_clients, history.had_admins))

    async def start(self) -> None:
        """Raises StoreError: a gateway that cannot know its keys must not serve."""
        await self.refresh()
        self._trusted_at = time.monotonic() + SECONDS_FOR_REPLICAS - self.store.seconds_intact()
        self._ticker.start()
        self._clock.start()

    async def wait_for_replicas(self) -> None:
        """Before serving. A server that is new may have lost a revocation that only other replicas know."""
        if self.store.seconds_intact() < math.inf:
            await asyncio.sleep(max(self._trusted_at - time.monotonic(), 0))
            await self._look()

    async def refresh(self) -> None:
        async with self._reading:
            try:
                if await self.store.revision() != self._revision:
                    self._take(await self.store.roster())
            except StoreUnreachable:
                if (roster := self.store.remembered()) and roster.revision != self._revision:
                    self._take(roster)
                raise

    def _take(self, roster: Roster) -> None:
        (self._revision, keys, teams), old = roster, self.keys
        self._adopt(
            StoredKeys(
                tuple(key for key in keys if key.revoked_at is None),
                old.had_clients or any(not key.terms.admin for key in keys),
                old.had_admins or any(key.terms.admin for key in keys),
                teams,
            )
        )

    async def close(self) -> None:
        await self._ticker.stop()
        await self._clock.stop()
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
                self._adopt(replace(self.keys, had_clients=True))

    async def _notice_ends(self) -> None:
        if bisect_right(self.keys.ends, time.time()) != self._ends_passed:
            self._adopt(self.keys)

    def _adopt(self, keys: StoredKeys) -> None:
        self.keys, self._ends_passed = keys, bisect_right(keys.ends, time.time())
        for watcher in self.watchers:
            watcher()
