"""A coding agent's session stays private after its history is replaced by a summary."""

import pytest

from modelyard.base.folders import state_folder
from modelyard.protocols.call import Caller
from modelyard.protocols.errors import GatewayError
from tests.support.routing import decision, keywords, leaf, model, routes

SECRET, SUMMARY = "This plan is confidential.", "We were discussing the plan."
CLAUDE_CODE, CODEX = ({name: b"one"} for name in (b"x-claude-code-session-id", b"session-id"))
OWN = decision("own", leaf("keyword", "confidential"), ["inside"], private_only=True)


@pytest.fixture
async def start():
    started = []

    async def start(*decisions):
        started.append(
            await routes(
                *decisions or (OWN, decision("rest", None, ["outside"])),
                models=[model("outside"), model("inside", private=True)],
                signals=keywords("confidential", "hard"),
                default=None,
                top={"model_groups": {"group": {"models": ["outside"], "fallbacks": ["inside"]}}},
            )
        )
        return started[-1]

    yield start
    for each in started:
        await each.router.close()


@pytest.mark.parametrize("headers", [CLAUDE_CODE, CODEX])
@pytest.mark.parametrize("first", ["auto", "group"])
async def test_the_session_stays_private_under_any_name_and_after_a_restart(start, headers, first):
    before = await start()
    assert await before.ranked(SUMMARY, headers=headers) == ["outside"]
    assert await before.ranked(SECRET, model=first, headers=headers) == ["inside"]
    after = await start()
    for name in ("auto", "group"):
        assert await after.ranked(SUMMARY, model=name, headers=headers) == ["inside"]
    with pytest.raises(GatewayError, match=r'"own" keeps .* earlier in its session'):
        await after.plan(SUMMARY, model="outside", headers=headers)


async def test_other_sessions_and_keys_are_free(start):
    gateway = await start()
    await gateway.plan(SECRET, headers=CODEX)
    for other in ({}, {"headers": {b"session-id": b"two"}}, {"headers": CODEX, "caller": Caller("theirs")}):
        assert await gateway.ranked(SUMMARY, **other) == ["outside"]


async def test_a_refused_request_can_be_taken_back(start):
    gateway = await start()
    with pytest.raises(GatewayError):
        await gateway.plan(SECRET, model="outside", headers=CODEX)
    assert await gateway.ranked(SUMMARY, headers=CODEX) == ["outside"]


async def test_a_private_catch_all_binds_no_session(start):
    hard = decision("hard", leaf("keyword", "hard"), ["outside"])
    gateway = await start(hard, decision("rest", None, ["inside"], private_only=True))
    assert await gateway.ranked(SUMMARY, headers=CODEX) == ["inside"]
    assert await gateway.ranked("A hard one", headers=CODEX) == ["outside"]


async def test_a_damaged_store_lets_no_session_out(start):
    state_folder().mkdir(parents=True, exist_ok=True)
    (state_folder() / "private-sessions.db").write_text("Not a database, but long enough to be read.")
    with pytest.raises(GatewayError, match=r"private-sessions\.db") as refusal:
        await (await start()).plan(SUMMARY, headers=CODEX)
    assert refusal.value.status == 503
