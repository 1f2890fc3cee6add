import pytest

from modelyard.stores.keys import Account, SqliteKeys, issue_key
from modelyard.stores.valkey.keys import ValkeyKeys


@pytest.fixture
def stores(shared, cleanup):
    """The same keys, as two processes see them."""
    if shared:
        return ValkeyKeys(shared()), ValkeyKeys(shared())
    stores = SqliteKeys(), SqliteKeys()
    for store in stores:
        cleanup.push_async_callback(store.close)
    return stores


async def test_a_name_is_free_again_once_its_key_is_revoked(stores):
    one, other = stores
    _, first = await issue_key(one, {"name": "ana", "budget": 2})
    revision = await other.revision()
    assert not await other.add(first)
    assert [await other.revoke("ana"), await one.revoke("ana")] == [True, False]
    assert await other.revision() != revision
    _, second = await issue_key(other, {"name": "ana"})
    old, new = await one.keys()
    assert (old.terms, bool(old.revoked_at), new) == (first.terms, True, second)


async def test_spending_adds_up_across_processes(stores):
    one, other = stores
    account = Account("ana", "USD", "total")
    await one.spend({account: 1.0})
    assert await other.spend({account: 2.0}) == {account: 3.0}
    assert await one.spend({account: 0.0}) == {account: 3.0}
