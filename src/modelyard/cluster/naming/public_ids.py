"""Which public IDs each machine's model has. Plain logic, but for its file.

Invariants:
- A name keeps meaning the same weights and settings, unless all who hold it changed them.
- A node that did not change keeps its names, whether it is up or away.

An ID belongs to a pair of hashes, and is remembered with the nodes that hold it:
- A model whose local ID nobody else has keeps it at once, hashed or not.
- One that may or may not be a copy of another waits for the hashes, unless that other is away.
- When every holder of an ID changes its file, the ID goes with them: an edit renames nothing.
- When two IDs come to mean one model, all its holders share the older, and the newer still works.
- A broken copy decides nothing. It gets a name only when no working copy has it, to say what is wrong.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from modelyard.base.problems import UserError

MOST_IDS = 200_000


class ModelIdentity(NamedTuple):
    config_hash: str
    model_hash: str | None  # None while it is not known

    def may_be(self, other: "ModelIdentity") -> bool:
        is_open = None in (self.model_hash, other.model_hash)
        return self.config_hash == other.config_hash and (is_open or self.model_hash == other.model_hash)

    def meets(self, expected: "ModelIdentity") -> bool:
        """An ID whose hash is not known has one holder, so that one is meant whatever its files are."""
        return self.config_hash == expected.config_hash and expected.model_hash in (None, self.model_hash)


class _Claim(msgspec.Struct, gc=False):
    local_id: str
    identity: ModelIdentity
    nodes: set[str]


class _Stored(msgspec.Struct):
    version: Literal[1]
    ids: dict[str, _Claim]  # oldest first
    other_names: dict[str, str] = {}  # image IDs and served names, each with the public ID that it means


class PublicIds:
    def __init__(self, stored: bytes | None = None) -> None:
        self._stored = msgspec.json.decode(stored, type=_Stored) if stored else _Stored(1, {})
        self._claims, self.other_names = self._stored.ids, self._stored.other_names
        self._by_local_id: defaultdict[str, dict[str, _Claim]] = defaultdict(dict)
        for public_id, claim in self._claims.items():
            self._by_local_id[claim.local_id][public_id] = claim

    @classmethod
    def read(cls, file: Path) -> "PublicIds":
        try:
            return cls(file.read_bytes())
        except FileNotFoundError:
            return cls()
        except ValueError as error:
            remedy = "Mend it, or restore it from a backup."
            raise UserError(f"{file} cannot be read: {error}. {remedy}") from None

    def encode(self) -> bytes:
        return msgspec.json.encode(self._stored)

    def local_id(self, public_id: str) -> str | None:
        return self._claims[public_id].local_id if public_id in self._claims else None

    def assign(
        self,
        local_id: str,
        holders: Mapping[str, ModelIdentity],
        is_taken: Callable[[str], bool],
        away: Collection[str] = (),
        broken: Collection[str] = (),
    ) -> dict[str, list[str]]:
        """The nodes that answer to each public ID, the oldest ID first.

        `holders` have a working model with this local ID, and the earlier ones get the better names.
        """
        claims = self._by_local_id[local_id]
        for claim in claims.values():
            _follow_holders(claim, holders, away)
        for node, identity in holders.items():
            if _needs_own_id(claims.values(), node, holders, away):
                self._make(_Claim(local_id, identity, {node}), is_taken)
        assigned = {}
        for public_id, claim in claims.items():
            # A copy that is hashed again may be another model by now, so it stands back.
            sure = [node for node in holders if node in claim.nodes and holders[node] == claim.identity]
            if nodes := sure or [node for node in broken if node in claim.nodes]:
                assigned[public_id] = nodes
        named = {node for nodes in assigned.values() for node in nodes}
        is_free = local_id in claims or not (local_id in self._claims or is_taken(local_id))
        if is_free and (unnamed := [node for node in broken if node not in named]):
            assigned.setdefault(local_id, unnamed)
        return assigned

    def give_other_name(self, name: str, public_ids: Collection[str]) -> None:
        """To the model that has it, if that is still among those that offer it, or else to the first."""
        if not public_ids:
            self.other_names.pop(name, None)
        elif self.other_names.get(name) not in public_ids:
            self.other_names[name] = next(iter(public_ids))
            if claim := self._claims.pop(name, None):  # its holders are gone, and may not take it back
                del self._by_local_id[claim.local_id][name]

    def _make(self, claim: _Claim, is_taken: Callable[[str], bool]) -> None:
        if len(self._claims) < MOST_IDS:
            indexed = (f"{claim.local_id}-{index}" for index in itertools.count(2))
            names = itertools.filterfalse(is_taken, itertools.chain([claim.local_id], indexed))
            public_id = next(name for name in names if name not in self._claims)
            self._claims[public_id] = self._by_local_id[claim.local_id][public_id] = claim


def _follow_holders(claim: _Claim, holders: Mapping[str, ModelIdentity], away: Collection[str]) -> None:
    """Drop the holders whose model differs. If none is known to have the same, follow one of them."""
    members = [node for node in holders if node in claim.nodes]
    alike = [node for node in members if holders[node].may_be(claim.identity)]
    if claim.identity.model_hash is not None and any(holders[node] == claim.identity for node in alike):
        claim.nodes = set(alike)
    elif members:
        node = min(alike or members, key=lambda node: (holders[node].model_hash is None, node in away))
        claim.identity, claim.nodes = holders[node], {node}


def _needs_own_id(
    claims: Collection[_Claim], node: str, holders: Mapping[str, ModelIdentity], away: Collection[str]
) -> bool:
    """False if it holds a claim, joins one now, or must wait for a hash."""
    identity = holders[node]
    is_hashed = identity.model_hash is not None
    alike = [claim for claim in claims if claim.identity.may_be(identity)]
    if same := next((claim for claim in alike if is_hashed and claim.identity == identity), None):
        same.nodes.add(node)
        return False
    if any(node in claim.nodes for claim in alike):
        return False
    for claim in alike:
        if claim.identity.model_hash is None and claim.nodes.isdisjoint(holders):  # no hash will ever come
            claim.identity, claim.nodes = identity, {node}
            return False
    return all(is_hashed and claim.nodes.issubset(away) for claim in alike)
