"""Opens each store where the config puts it: in Valkey, or else in memory or SQLite."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

import msgspec

from modelyard.base.folders import state_folder
from modelyard.base.stored import recall
from modelyard.config.schema.document import Document
from modelyard.config.schema.services.valkey import ValkeyServer
from modelyard.stores.access.holds import SharedHolds
from modelyard.stores.access.keys import KeyStore, SqliteKeys
from modelyard.stores.limits.counters import Counters
from modelyard.stores.limits.saved_counters import SavedCounters
from modelyard.stores.limits.slots import Slots
from modelyard.stores.responses import ResponseStore, SqliteResponses

COPY_FILES = "keys-in-valkey-*.db"


class Servers(NamedTuple):
    """The Valkey server of each store, or None for the built-in store. Changing one needs a restart."""

    shared: ValkeyServer | None  # keys, budgets and rate limits
    answers: ValkeyServer | None
    responses: ValkeyServer | None


def servers_of(document: Document) -> Servers:
    stores, responses = document.global_.stores, document.global_.services.response_api
    shared = stores.valkey.server if stores.valkey else None
    return Servers(shared, stores.response_cache.server or shared, responses.server or shared)


def open_counters(document: Document) -> Counters:
    if server := servers_of(document).shared:
        from modelyard.stores.valkey.connection import Valkey
        from modelyard.stores.valkey.counters import ValkeyCounters

        return ValkeyCounters(Valkey(server))
    return SavedCounters(state_folder() / "limits.db")


def open_holds(document: Document) -> SharedHolds | None:
    """None where one process spends every budget."""
    if server := servers_of(document).shared:
        from modelyard.stores.valkey.connection import Valkey
        from modelyard.stores.valkey.holds import ValkeyHolds

        return ValkeyHolds(Valkey(server))
    return None


def open_shared_slots(document: Document) -> Slots | None:
    if server := servers_of(document).shared:
        from modelyard.stores.valkey.connection import Valkey
        from modelyard.stores.valkey.slots import ValkeySlots

        return ValkeySlots(Valkey(server))
    return None


def open_keys(document: Document, *, serves: bool = False) -> KeyStore:
    """A process that `serves` makes this machine's copy of what is in Valkey."""
    if server := servers_of(document).shared:
        from modelyard.stores.valkey.connection import Valkey
        from modelyard.stores.valkey.keys import ValkeyKeys
        from modelyard.stores.valkey.local_copy import LocalCopy

        return ValkeyKeys(Valkey(server), LocalCopy(copy_file(server), creates=serves))
    return SqliteKeys()


def copy_file(server: ValkeyServer) -> Path:
    place = ascii((server.host, server.port, server.database, server.prefix))
    return state_folder() / COPY_FILES.replace("*", hashlib.sha256(place.encode()).hexdigest()[:12])


class KeyHistory(msgspec.Struct):
    """All that a machine kept of Valkey's keys before it kept a copy."""

    had_clients: bool = True
    had_admins: bool = False


def key_history(server: ValkeyServer) -> KeyHistory | None:
    """None if it knew of no keys. Blocks."""
    file = copy_file(server).with_suffix(".json")
    return recall(file, KeyHistory) or (KeyHistory() if os.path.exists(file) else None)  # noqa: PTH110


def open_responses(document: Document) -> ResponseStore:
    if server := servers_of(document).responses:
        from modelyard.stores.valkey.connection import Valkey
        from modelyard.stores.valkey.responses import ValkeyResponses

        return ValkeyResponses(Valkey(server))
    return SqliteResponses(_responses_file())


def has_responses_on_disk(document: Document) -> bool:
    return servers_of(document).responses is None and _responses_file().exists()


def _responses_file() -> Path:
    return state_folder() / "responses.sqlite"
