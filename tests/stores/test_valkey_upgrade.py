"""What the release before the journal wrote to Valkey: `before`, and `after` five more changes."""

import json
import sys
from hashlib import sha256
from pathlib import Path

import pytest

from modelyard.base.problems import UserError
from modelyard.config.schema.services.valkey import ValkeyServer
from modelyard.stores.access.key_report import describe_teams
from modelyard.stores.access.keys import SqliteKeys, issue_key, revoke_key, rotate_key
from modelyard.stores.access.teams import delete_team, edit_team
from modelyard.stores.choice import copy_file
from modelyard.stores.valkey.answers import ValkeyAnswers
from modelyard.stores.valkey.keys import ValkeyKeys
from modelyard.stores.valkey.local_copy import LocalCopy
from modelyard.stores.valkey.responses import ValkeyResponses
from tests.support.accounts import priced
from tests.support.gateway import document

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Valkey has no Windows build")

RELEASED = Path(__file__).parent / "released"
WRITTEN = json.loads((RELEASED / "teams-in-valkey.json").read_text())


async def write(valkey, moment):
    for name, value in WRITTEN[moment].items():
        await valkey.call("DEL", name)
        if isinstance(value, dict):
            await valkey.call("HSET", name, *(it for at in value for it in (at, bytes.fromhex(value[at]))))
        elif isinstance(value, list):
            await valkey.call("RPUSH", name, *map(bytes.fromhex, value))
        else:
            await valkey.call("SET", name, bytes.fromhex(value))


async def working(store):
    digests = {key.digest for key in (await store.roster()).active.values()}
    return {name for name, it in WRITTEN["secrets"].items() if sha256(it.encode()).digest() in digests}


async def budgets(store):
    return {team["name"]: (team["budget"], team["spent"]) for team in await describe_teams(store)}


@pytest.fixture
async def upgraded(connect, tmp_path, cleanup):
    await write(connect(), "before")
    store = ValkeyKeys(connect(), LocalCopy(tmp_path / "copy.db", creates=True))
    cleanup.push_async_callback(store.close)
    await store.roster()
    return store


@pytest.mark.parametrize("is_then_lost", [False, True])
async def test_keys_teams_spending_and_the_audit_log_open_whole(upgraded, connect, is_then_lost):
    assert not await upgraded.claim("ana:80", 60)
    if is_then_lost:
        await connect().call("FLUSHALL")
        await upgraded.roster()
    store = ValkeyKeys(connect())
    assert await working(store) == {"ana", "bob rotated"}
    assert await budgets(store) == {"ml": (5, 1.5), "ops": (None, None)}
    subjects = ["ml", "ops", "ana", "gone", "gone", "bob", "bob", "config.yaml", "config.yaml"]
    assert [(n, it.subject) for n, it in await store.audit(None, 99)] == [*enumerate(subjects, 1)][::-1]


async def test_stored_responses_and_cached_answers_open_whole(connect):
    valkey = connect()
    for line in (RELEASED / "answers-in-valkey.jsonl").read_text().splitlines():
        await valkey.call(*(word.encode("latin-1") for word in json.loads(line)))
    stored = await ValkeyResponses(valkey).get("ann", "b")
    assert (stored.response, stored.input) == (b"two", b'["first","second"]')
    assert (await ValkeyAnswers(valkey, 9, 10**6, "fifo").get(b"question")).body == b"answer"


async def test_a_replica_that_is_not_upgraded_yet_is_heard_and_told_of_revocations(upgraded, connect):
    await write(valkey := connect(), "after")
    for store in (upgraded, ValkeyKeys(connect())):
        assert await working(store) == {"ana rotated", "eve"}
        assert await budgets(store) == {"ml": (3, 1.5)}
    await revoke_key(upgraded, "eve")
    fields = await valkey.call("HGETALL", valkey.key("keys"))
    assert b"revoked:4" in fields
    assert fields[b"revision"].hex() != WRITTEN["after"][valkey.key("keys")]["revision"]


async def test_a_snapshot_from_before_the_upgrade_undoes_nothing(upgraded, connect):
    await rotate_key(upgraded, "bob", "0")
    await edit_team(upgraded, "ml", {"budget": 2})
    await delete_team(upgraded, "ops")
    await connect().call("FLUSHALL")
    await write(connect(), "before")
    await (fresh := ValkeyKeys(connect())).roster()
    for store in (upgraded, fresh):
        assert await working(store) == {"ana"}
        assert await budgets(store) == {"ml": (2, 1.5)}
        assert len(await store.audit(None, 99)) == 12


async def test_a_gateway_serves_an_upgraded_key_of_a_team(connect, valkey, serve, backend):
    await write(connect(), "after")
    gateway = await serve(document(priced("m", backend), **valkey.shared()))
    for name, status in {"ana rotated": 200, "ana": 401, "gone": 401}.items():
        assert (
            await gateway.chat("m", headers={"x-api-key": WRITTEN["secrets"][name]})
        ).status_code == status


@pytest.fixture
def history(valkey):
    file = copy_file(ValkeyServer.from_url(valkey.url)).with_suffix(".json")
    file.parent.mkdir(parents=True)
    file.write_text(WRITTEN["history"])


async def test_a_key_is_still_needed_if_valkey_was_emptied_before_the_upgrade(
    history, valkey, serve, backend
):
    gateway = await serve(document(priced("m", backend), **valkey.shared()))
    assert (await gateway.chat("m")).status_code == 401


async def test_keys_that_ended_with_the_move_to_valkey_do_not_come_back(history, valkey, serve, cleanup):
    cleanup.push_async_callback((own := SqliteKeys()).close)
    await issue_key(own, {"name": "ended"})
    with pytest.raises(UserError, match="not copied again"):
        await serve(document(**valkey.shared()))
