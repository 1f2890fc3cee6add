"""Which public ID each machine's model has. Plain logic, but for its file.

An ID belongs to a pair of hashes, and is remembered with the nodes that last had it:
- A model whose local ID nobody else has keeps it at once, hashed or not.
- One that may or may not be a copy of another waits for the hashes, so that it never has to move.
- When every holder of an ID changes its file, the ID goes with them: an edit renames nothing.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping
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


class _Claim(msgspec.Struct, gc=False):
    local_id: str
    identity: ModelIdentity
    nodes: set[str]


class _Stored(msgspec.Struct):
    version: Literal[1]
    ids: dict[str, _Claim]  # oldest first


class PublicIds:
    def __init__(self, stored: bytes | None = None) -> None:
        self._claims = msgspec.json.decode(stored, type=_Stored).ids if stored else {}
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
        return msgspec.json.encode(_Stored(1, self._claims))

    def assign(
        self, local_id: str, holders: Mapping[str, ModelIdentity], is_taken: Callable[[str], bool]
    ) -> dict[str, str]:
        """Public IDs by node, for all who have this local ID. Earlier holders get the better names."""
        claims = self._by_local_id[local_id]
        for claim in claims.values():
            _follow_holders(claim, holders)
        assigned = {}
        for node, identity in holders.items():
            public_id = _choose(claims, node, holders)
            if public_id is None and not any(it.identity.may_be(identity) for it in claims.values()):
                public_id = self._make(local_id, identity, is_taken)
            if public_id is not None:
                for claim in claims.values():
                    claim.nodes.discard(node)
                claims[public_id].nodes.add(node)
                assigned[node] = public_id
        return assigned

    def _make(self, local_id: str, identity: ModelIdentity, is_taken: Callable[[str], bool]) -> str | None:
        if len(self._claims) >= MOST_IDS:
            return None
        indexed = (f"{local_id}-{index}" for index in itertools.count(2))
        names = itertools.chain([local_id], itertools.filterfalse(is_taken, indexed))
        public_id = next(name for name in names if name not in self._claims)
        self._claims[public_id] = self._by_local_id[local_id][public_id] = _Claim(local_id, identity, set())
        return public_id


def _follow_holders(claim: _Claim, holders: Mapping[str, ModelIdentity]) -> None:
    """Adopt a late hash or a change that all holders made, and drop holders whose model differs."""
    present = {node: identity for node, identity in holders.items() if node in claim.nodes}
    if not present:
        if claim.identity.model_hash is None:
            _pass_on(claim, holders)
        return
    same = [identity for identity in present.values() if identity.may_be(claim.identity)]
    if not same:
        node, claim.identity = next(iter(present.items()))
        claim.nodes = {node}
        return
    if claim.identity.model_hash is None:
        claim.identity = same[0]
    claim.nodes -= {node for node, identity in present.items() if not identity.may_be(claim.identity)}


def _pass_on(claim: _Claim, holders: Mapping[str, ModelIdentity]) -> None:
    """Its only holder left before its hash was known, and nobody should wait for that."""
    for node, identity in holders.items():
        if identity.may_be(claim.identity):
            claim.identity, claim.nodes = identity, {node}
            return


def _choose(claims: Mapping[str, _Claim], node: str, holders: Mapping[str, ModelIdentity]) -> str | None:
    identity = holders[node]
    for public_id, claim in claims.items():
        if identity.model_hash is not None:
            if claim.identity == identity:
                return public_id
        elif node in claim.nodes:
            # While it is hashed again it may be another model, so it answers only alone.
            members = [other for other in holders if other in claim.nodes]
            known = (it == claim.identity for it in holders.values() if it.model_hash is not None)
            if node == members[0] and not any(known):
                return public_id
    return None
