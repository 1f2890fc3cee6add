import json

import pytest

from modelyard.protocols.errors import GatewayError
from tests.support.dialects import answers
from tests.support.plugins import ask, plugin, with_plugins
from tests.support.routing import TOOLS, decision, routes, tool_round, turns

DEBUG = {b"x-vsr-debug": b"true"}
DECLARED = {"candidate_requirements": {"capabilities": "declared"}}


async def with_plugin(kind, settings, **routing):
    plugins = [{"type": kind, "configuration": settings}]
    router = await routes(decision("all", models="ab", plugins=plugins), **routing)
    router.make_local("a", stated_window=1000, capabilities=frozenset(["text"]))
    router.make_local("b", stated_window=9000, capabilities=frozenset(["text"]))
    return router


async def test_removing_tools_makes_a_model_without_them_eligible():
    history = [*turns("Hello"), *tool_round()]
    router = await with_plugin("tools", {"mode": "none"}, **DECLARED)
    assert await router.ranked(tools=TOOLS) == ["a", "b"]
    with pytest.raises(GatewayError, match="lacks tools"):
        await router.plan(history, tools=TOOLS)
    router = await with_plugin("tools", {"mode": "none", "strip_tool_history": True}, **DECLARED)
    assert await router.ranked(history, tools=TOOLS) == ["a", "b"]


async def test_a_system_prompt_counts_against_the_window():
    router = await with_plugin("system_prompt", {"system_prompt": "word " * 2000})
    assert await router.ranked() == ["b"]


@pytest.mark.parametrize(("mode", "models"), [("replace", ["a", "b"]), ("insert", ["b"])])
async def test_replaced_instructions_do_not_count(mode, models):
    router = await with_plugin("system_prompt", {"system_prompt": "Be brief.", "mode": mode})
    assert await router.ranked([{"role": "system", "content": "word " * 2000}, *turns("Hi")]) == models


@pytest.mark.parametrize(("enabled", "said"), [(True, b"true"), (False, b"false")])
async def test_a_debug_header_says_whether_a_system_prompt_was_added(enabled, said):
    router = await with_plugin("system_prompt", {"system_prompt": "Be brief.", "enabled": enabled})
    assert dict((await router.plan(headers=DEBUG)).headers)[b"x-vsr-injected-system-prompt"] == said


@pytest.mark.parametrize(
    ("lists", "has_tools"),
    [({"block_tools": ["run"]}, False), ({"allow_tools": ["walk"]}, False), ({"allow_tools": ["run"]}, True)],
)
async def test_only_the_tools_that_pass_a_filter_count(lists, has_tools):
    router = await with_plugin("tools", {"mode": "filtered", **lists}, **DECLARED)
    router.make_local("b", capabilities=frozenset(["text", "tools"]))
    assert await router.ranked(tools=TOOLS) == (["b"] if has_tools else ["a", "b"])


async def test_a_model_must_take_tools_where_some_are_added(tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps([{"tool": TOOLS[0], "description": "Hello"}]))
    router = await with_plugin("tool_selection", {"tools_db_path": str(tmp_path / "tools.json")}, **DECLARED)
    router.make_local("b", capabilities=frozenset(["text", "tools"]))
    assert await router.ranked() == ["b"]
    assert await router.ranked(tool_choice="none") == ["a", "b"]


async def test_a_lowered_max_tokens_is_what_must_fit():
    plugins = [{"type": "request_params", "configuration": {"max_tokens_limit": 500}}]
    cards = [{"name": "a", "context_window_size": 1000}, {"name": "b", "context_window_size": 400}]
    router = await routes(decision("all", models="abc", plugins=plugins), modelCards=cards)
    assert await router.ranked(max_tokens=32_000) == ["a", "c"]


async def test_a_blocked_max_tokens_need_not_fit():
    plugins = [plugin("request_params", blocked_params=["max_completion_tokens"])]
    cards = [{"name": "a", "context_window_size": 1000}]
    router = await routes(decision("all", models="ab", plugins=plugins), modelCards=cards)
    assert await router.ranked(max_tokens=32_000) == ["a", "b"]


@pytest.mark.parametrize(
    ("speaks", "asked", "settings", "status"),
    [
        ("messages", {"seed": 7}, {"blocked_params": ["sampler_seed"]}, 200),
        ("messages", {"seed": 7}, {"blocked_params": ["temperature"]}, 400),
        ("messages", {"logprobs": True}, {"blocked_params": ["logprobs"]}, 200),
        ("messages", {"response_format": {"type": "json_object"}}, {"blocked_params": ["json_schema"]}, 200),
        ("responses", {"stop": "END"}, {"blocked_params": ["stop"]}, 200),
        ("messages", {"n": 3}, {"blocked_params": ["n"]}, 200),
        ("messages", {"n": 3}, {"max_n": 1}, 200),
        ("messages", {"n": 3}, {"max_n": 2}, 400),
    ],
)
async def test_a_parameter_that_is_taken_out_need_not_be_translatable(
    serve, start_backend, speaks, asked, settings, status
):
    backend = await start_backend(answers(speaks, calls=[]))
    gateway = await serve(with_plugins(backend, plugin("request_params", **settings), speaks=speaks))
    assert (await ask(gateway, **asked)).status_code == status
    assert [asked.keys() & each.json.keys() for each in backend.requests] == [set()] * (status == 200)


async def test_max_n_does_not_make_one_prompt_of_a_batch(serve, backend):
    gateway = await serve(with_plugins(backend, plugin("request_params", max_n=1), speaks="messages"))
    response = await gateway.http.post("/v1/completions", json={"model": "auto", "prompt": ["One", "Two"]})
    assert "multiple_candidates" in response.json()["error"]["message"]
