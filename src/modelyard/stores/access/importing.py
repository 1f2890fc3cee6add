"""Adds teams, and keys that another gateway issued, which are known only by their digests.

Nothing that is already stored is changed, so an import can be repeated.
"""

import asyncio
import time
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from modelyard.base.problems import UserError
from modelyard.stores.access.audit import Actor, differences, entry_for
from modelyard.stores.access.key_report import read_spending, spend_in_batches
from modelyard.stores.access.keys import Change, KeyStore, Roster, StoredKey, check_currencies
from modelyard.stores.access.terms import KeyTerms, TeamTerms, Terms, read_terms


class ImportedTeam(Struct, forbid_unknown_fields=True, kw_only=True):
    terms: dict[str, Any]
    spent: Annotated[float, Meta(ge=0, le=1e12)] = 0.0  # in the budget's present period


class ImportedKey(ImportedTeam, kw_only=True):
    sha256: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
    hint: Annotated[str, Meta(max_length=4)] = ""


class RosterImport(Struct, forbid_unknown_fields=True):
    teams: list[ImportedTeam] = []
    keys: list[ImportedKey] = []


class _Step(NamedTuple):
    change: Change
    terms: Terms
    spent: float


async def import_roster(store: KeyStore, written: object, actor: Actor | None = None) -> dict[str, list[str]]:
    """Returns the names of the `teams` and `keys` that were added. Adds all of them, or none."""
    try:
        wanted = msgspec.convert(written, RosterImport)
    except msgspec.ValidationError as error:
        raise UserError(f"These are not keys and teams to import: {error}.") from None
    while True:  # again if someone else commits in between
        roster = await store.roster()
        steps = await asyncio.to_thread(list, _steps(roster, wanted, actor))
        await _carry_spending(store, steps)  # first, so that no key ever has its whole budget again
        if not steps or await store.commit(roster.revision, *(each.change for each in steps)):
            added = [each.terms for each in steps]
            return {f"{kind}s": [it.name for it in added if it.kind == kind] for kind in ("team", "key")}


def _steps(roster: Roster, wanted: RosterImport, actor: Actor | None) -> Iterator[_Step]:
    teams = dict(roster.teams)
    for each in wanted.teams:
        team = read_terms(TeamTerms, each.terms)
        if team.name not in teams:
            teams[team.name] = team
            entry = entry_for(actor, "team.import", team.name, differences(TeamTerms(team.name), team))
            yield _Step(Change(entry, team=team), team, each.spent)
    # A secret that was revoked or rotated here must not come back.
    digests = {
        it for key in roster.keys for it in (key.digest, key.identity, *(f.digest for f in key.former))
    }
    names = {key.terms.name for key in roster.keys}
    for imported in wanted.keys:
        if (digest := bytes.fromhex(imported.sha256)) in digests:
            continue
        terms = _key_terms(imported, names, teams)
        digests.add(digest)
        names.add(terms.name)
        entry = entry_for(actor, "key.import", terms.name, differences(KeyTerms(terms.name), terms))
        key = StoredKey(digest, imported.hint, terms, int(time.time()))
        yield _Step(Change(entry, key), terms, imported.spent)


def _key_terms(key: ImportedKey, names: set[str], teams: dict[str, TeamTerms]) -> KeyTerms:
    terms = read_terms(KeyTerms, key.terms)
    if terms.name in names:  # spending is kept by name, so not even a revoked key's will do
        terms = replace(terms, name=f"{terms.name[:51]}-{key.sha256[:12]}")
    if terms.name in names:
        raise UserError(f'There is a key named "{terms.name}". Give the imported one another name.')
    if terms.team is not None:
        if terms.team not in teams:
            raise UserError(f'There is no team "{terms.team[:100]}" for "{terms.name}". Import it too.')
        check_currencies(terms, teams[terms.team])
    return terms


async def _carry_spending(store: KeyStore, steps: list[_Step]) -> None:
    """Tops the accounts up, so that a second try does not count the spending twice."""
    spent = {each.terms: each.spent for each in steps if each.spent}
    counted = await read_spending(store, spent)
    await spend_in_batches(
        store, {it.account: max(spent[terms] - it.spent, 0.0) for terms, it in counted.items()}
    )
