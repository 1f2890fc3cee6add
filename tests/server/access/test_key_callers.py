from msgspec.structs import replace

from modelyard.accounting.keyring import StoredKeys
from modelyard.protocols.call import Caller
from modelyard.server.access.key_callers import KeyCallers
from modelyard.stores.access.keys import StoredKey
from modelyard.stores.access.terms import KeyTerms, TeamTerms

ALONE = StoredKey(b"1", "hint", KeyTerms("alone"), 0)
MEMBER = StoredKey(b"2", "hint", KeyTerms("member", team="search"), 0)
TEAM = TeamTerms("search")


def test_a_caller_is_kept_until_its_key_its_team_or_the_listener_changes():
    kept = KeyCallers()

    def callers(*teams, alone=ALONE, is_private=False):
        stored = StoredKeys((alone, MEMBER), teams={it.name: it for it in teams})
        return [caller for _, caller in kept.of(stored, Caller(private_only=is_private))]

    first = callers(TEAM)
    alone, member = callers(replace(TEAM, private_only=True))
    assert alone is first[0]
    assert (first[1].private_only, member.private_only) == (False, True)
    assert callers() == [alone, None]
    assert [it.private_only for it in callers(TEAM, is_private=True)] == [True, True]
    assert callers(TEAM) == first
    assert callers(TEAM, alone=replace(ALONE, terms=KeyTerms("alone", budget=5)))[0].budget.amount == 5
