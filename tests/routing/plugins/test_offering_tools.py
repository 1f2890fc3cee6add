import json

import pytest

from tests.support import sdks
from tests.support.dialects import NAMES, answers
from tests.support.dialects import PAIRS as SDK_PAIRS
from tests.support.gateway import HELLO
from tests.support.plugins import TOOL_PAIRS, ask, plugin, tool, tool_names, with_plugins

ABOUT = {
    "get_weather": "Get the weather forecast for a city.",
    "send_email": "Send an email to a recipient.",
    "run_sql": "Run a query against the database.",
}


@pytest.mark.parametrize(("client", "speaks"), TOOL_PAIRS)
async def test_only_permitted_tools_are_offered(serve, start_backend, client, speaks):
    backend = await start_backend(answers(speaks))
    filtered = plugin(
        "tools", mode="filtered", allow_tools=["read", "admin.wipe"], block_tools=["admin.wipe"]
    )
    gateway = await serve(with_plugins(backend, filtered, speaks=speaks))
    await ask(gateway, client, tools=[tool(client, name) for name in ("write", "read", "admin.wipe")])
    assert tool_names(backend.requests[0].json) == ["read"]


@pytest.mark.parametrize("speaks", NAMES)
async def test_a_choice_of_a_blocked_tool_goes_with_it(serve, start_backend, speaks):
    backend = await start_backend(answers(speaks))
    gateway = await serve(
        with_plugins(backend, plugin("tools", mode="filtered", block_tools=["a.b"]), speaks=speaks)
    )
    for forced in ("a.b", "c"):
        choice = {"type": "function", "function": {"name": forced}}
        await ask(gateway, tools=[tool("chat", "a.b"), tool("chat", "c")], tool_choice=choice)
    assert [(tool_names(it.json), "tool_choice" in it.json) for it in backend.requests] == [
        (["c"], False),
        (["c"], True),
    ]


@pytest.mark.parametrize("speaks", NAMES)
async def test_tools_in_namespaces_and_in_the_input_are_blocked_too(serve, start_backend, speaks):
    backend = await start_backend(answers(speaks))
    blocked = plugin("tools", mode="filtered", block_tools=["wipe", "disk__format", "web_search"])
    gateway = await serve(with_plugins(backend, blocked, speaks=speaks))
    inner = [tool("responses", name) for name in ("wipe", "format", "measure")]
    items = [*HELLO, {"type": "additional_tools", "role": "developer", "tools": inner[:1]}]
    tools = [{"type": "namespace", "name": "disk", "tools": inner}, {"type": "web_search"}]
    assert (await ask(gateway, "responses", items, tools=tools)).status_code == 200
    sent = backend.requests[0].raw
    assert [word in sent for word in (b"wipe", b"format", b"web_search", b"measure")] == [
        False,
        False,
        False,
        True,
    ]


async def test_allowing_one_namespaces_tool_does_not_allow_anothers(serve, start_backend):
    backend = await start_backend(answers("responses"))
    allowed = plugin("tools", mode="filtered", allow_tools=["docs__read"])
    gateway = await serve(with_plugins(backend, allowed, speaks="responses"))
    tools = [
        {"type": "namespace", "name": it, "tools": [tool("responses", "read")]} for it in ("docs", "mail")
    ]
    await ask(gateway, "responses", tools=tools)
    assert tool_names(backend.requests[0].json) == ["docs"]


@pytest.mark.parametrize(("client", "speaks"), SDK_PAIRS)
async def test_none_can_also_strip_past_calls(serve, start_backend, client, speaks):
    backend = await start_backend(answers(speaks))
    gateway = await serve(
        with_plugins(backend, plugin("tools", mode="none", strip_tool_history=True), speaks=speaks)
    )
    turn = await sdks.ask(client, gateway.url, HELLO, stream=False)
    history = [*HELLO, *turn.history, *sdks.tool_results(client, turn, "Sunny"), *HELLO]
    await sdks.ask(client, gateway.url, history, stream=False, model="auto")
    sent = backend.requests[1].raw
    assert [word in sent for word in (b"tool", b"weather", b"Sunny", b"Asking about")] == [
        False,
        False,
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("client", "speaks"),
    TOOL_PAIRS[::2],
)
async def test_irrelevant_tools_are_filtered_out(serve, start_backend, client, speaks):
    backend = await start_backend(answers(speaks))
    gateway = await serve(with_plugins(backend, plugin("tool_selection", mode="filter"), speaks=speaks))
    await ask(
        gateway, client, "Will it rain in Oslo tomorrow?", tools=[tool(client, *it) for it in ABOUT.items()]
    )
    assert tool_names(backend.requests[0].json) == ["get_weather"]


@pytest.mark.parametrize("speaks", NAMES)
async def test_relevant_tools_are_added_unless_blocked(serve, start_backend, tmp_path, speaks):
    (tmp_path / "tools.json").write_text(json.dumps([{"tool": tool("chat", *it)} for it in ABOUT.items()]))
    backend = await start_backend(answers(speaks))
    plugins = (
        plugin("tools", mode="filtered", block_tools=["send_email"]),
        plugin("tool_selection", tools_db_path="tools.json", top_k=1),
    )
    gateway = await serve(with_plugins(backend, *plugins, speaks=speaks))
    for text in ("Will it rain in Oslo tomorrow?", "Write an email to my landlord."):
        await ask(gateway, text=text, tools=[tool("chat", "own")])
    assert [tool_names(each.json) for each in backend.requests] == [["own", "get_weather"], ["own"]]
