"""Making, editing and deleting teams. They are kept in the key store."""

from collections.abc import Mapping
from typing import Any

from modelyard.base.problems import UserError
from modelyard.stores.access.audit import Actor, differences, entry_for
from modelyard.stores.access.keys import Change, KeyStore, Roster, change_roster, check_currencies
from modelyard.stores.access.terms import TeamTerms, amend, read_terms


async def add_team(store: KeyStore, written: Mapping[str, Any], actor: Actor | None = None) -> TeamTerms:
    team = read_terms(TeamTerms, written)

    def add(roster: Roster) -> tuple[Change, TeamTerms]:
        if team.name in roster.teams:
            raise UserError(f'There is a team named "{team.name}". Choose another name, or edit that team.')
        entry = entry_for(actor, "team.new", team.name, differences(TeamTerms(team.name), team))
        return Change(entry, team=team), team

    return await change_roster(store, add)


async def edit_team(
    store: KeyStore, name: str, changes: Mapping[str, Any], actor: Actor | None = None
) -> TeamTerms:
    def edit(roster: Roster) -> tuple[Change, TeamTerms]:
        team = amend(old := roster.team(name), changes)
        for member in roster.members(name):
            check_currencies(member, team)
        return Change(entry_for(actor, "team.edit", name, differences(old, team)), team=team), team

    return await change_roster(store, edit)


async def delete_team(store: KeyStore, name: str, actor: Actor | None = None) -> None:
    """Refused while it has keys, which would be freed of its limits."""

    def delete(roster: Roster) -> tuple[Change, None]:
        team = roster.team(name)
        if members := [each.name for each in roster.members(name)]:
            names = ", ".join(members[:5]) + (f" and {len(members) - 5} more" if members[5:] else "")
            raise UserError(f'The team "{name}" still has keys: {names}. Revoke or move them first.')
        entry = entry_for(actor, "team.delete", name, differences(team, TeamTerms(name)))
        return Change(entry, deleted_team=name), None

    await change_roster(store, delete)
