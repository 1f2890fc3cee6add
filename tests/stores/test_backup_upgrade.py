"""A backup of a cluster's master, as the release before the key journal wrote it."""

from datetime import date
from hashlib import sha256
from pathlib import Path

import pytest

from modelyard.cluster.naming.known_nodes import read_known_nodes
from modelyard.cluster.naming.public_ids import ModelIdentity, PublicIds
from modelyard.config.editing.history import History
from modelyard.stores.access.key_report import describe_teams
from modelyard.stores.access.keys import SqliteKeys
from modelyard.stores.backup import restore
from modelyard.stores.responses import SqliteResponses
from modelyard.stores.usage import UsageStore
from modelyard.stores.usage_report import report_usage

ROTATED_SECRET = b"my-ca5f4f6dcefe4ce6aef01046f51192a6c23b237fdce95a3f"


@pytest.fixture
def state(home):
    restore(Path(__file__).parent / "released" / "master-with-teams.zip", home / "state")
    return home / "state"


async def test_keys_teams_usage_and_responses_open_whole(state, cleanup):
    keys, usage = SqliteKeys(), UsageStore()
    responses = SqliteResponses(state / "responses.sqlite", now=lambda: 0)
    for store in (keys, usage, responses):
        cleanup.push_async_callback(store.close)
    roster = await keys.roster()
    assert (list(roster.active), roster.key("ana").digest) == (
        ["root", "ana"],
        sha256(ROTATED_SECRET).digest(),
    )
    assert [(it["name"], it["budget"], it["spent"]) for it in await describe_teams(keys)] == [
        ("ml", 5, 0.009)
    ]
    subjects = [entry.subject for _, entry in reversed(await keys.audit(None, 99))]
    assert subjects == ["root", "ml", "ana", "ana", "gone", "gone", "c.yaml"]
    report = await report_usage(usage, ["key"], date(2027, 1, 2), date(2027, 1, 2), {}, 9)
    assert {row["key"]: row["requests"] for row in report["data"]} == {"root": 2, "ana": 1}
    stored = await responses.get("7a0bd909991a0908", "resp_yard73b5aabc0077f11b5bd15426c0c8504d")
    assert stored.input == b'[{"role":"user","content":"remember"}]'


def test_the_config_history_opens_whole(state, tmp_path):
    history = History(tmp_path / "c.yaml")
    next((state / "config-history").iterdir()).rename(history._folder)  # it is named after the file's path
    assert [it.replaced_by for it in history.newest_first()] == ["Make m the default"]
    assert history.text_of(1).startswith("cluster:\n")


def test_public_ids_outlast_the_new_hashes_of_upgraded_nodes(state):
    ids = PublicIds.read(state / "cluster" / "public-ids.json")
    nodes = read_known_nodes(state / "cluster" / "nodes.json").values()
    holders = {node.node_id: node.models[0].identity for node in nodes}
    for node, weights in {"a": "one", "c": "two", "b": "one"}.items():
        holders[node] = ModelIdentity("new", weights)
        assigned = ids.assign("llm", holders, lambda name: False)
    assert (assigned["llm"], assigned["llm-2"]) == (["a", "b"], ["c"])
