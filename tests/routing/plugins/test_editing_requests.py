import json

import pytest

from modelyard.base.problems import InvalidFile
from modelyard.config.load import load_config_text
from tests.support import sdks
from tests.support.backend import fails
from tests.support.dialects import NAMES, answers
from tests.support.gateway import HELLO, provider_model
from tests.support.plugins import CLIENTS, PAIRS, ask, plugin, tool, with_plugins

CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


@pytest.fixture
def through(serve, start_backend):
    """Gives the gateway, and its backend."""

    async def start(speaks, *plugins, **sections):
        # A finished prompt goes to the completions route, whichever API the model has.
        backend = await start_backend(
            lambda served: answers("chat" if "prompt" in served.json else speaks, calls=[])(served)
        )
        return await serve(with_plugins(backend, *plugins, speaks=speaks, **sections)), backend

    return start


def caps_in(served):
    return [served.json[key] for key in CAPS if key in served.json]


@pytest.mark.parametrize(("client", "speaks"), PAIRS)
async def test_edits_reach_every_backend_from_every_client(through, client, speaks):
    gateway, backend = await through(
        speaks,
        plugin("system_prompt", system_prompt="Be brief."),
        plugin("request_params", max_tokens_limit=50, blocked_params=["temperature"]),
        plugin("header_mutation", update=[{"name": "X-Lane", "value": "fast"}]),
    )
    warmth = {"options": {"temperature": 0.5}} if client == "ollama" else {"temperature": 0.5}
    response = await ask(gateway, client, system="Be kind.", **warmth)
    assert response.status_code == 200, response.text
    [served] = backend.requests
    assert served.raw.count(b"Be brief.") == served.raw.count(b"Weather?") == 1
    assert client == "kobold" or served.raw.index(b"Be brief.") < served.raw.index(b"Be kind.")
    assert (caps_in(served), "temperature" in served.json) == ([50], False)
    assert served.headers["x-lane"] == "fast"


@pytest.mark.parametrize(("client", "speaks"), PAIRS)
async def test_a_system_prompt_can_replace_the_clients(through, client, speaks):
    gateway, backend = await through(
        speaks, plugin("system_prompt", system_prompt="Be brief.", mode="replace")
    )
    assert (await ask(gateway, client, system="Be kind.")).status_code == 200
    sent = backend.requests[0].raw
    assert (sent.count(b"Be brief."), b"Be kind." in sent, b"Weather?" in sent) == (1, False, True)


async def test_edits_leave_other_members_as_they_were_written(through):
    gateway, backend = await through("chat", plugin("system_prompt", system_prompt="Be brief."))
    messages = [{"role": "developer", "content": "Be kind.", "name": "x"}, {**HELLO[0], "odd": [1]}]
    await gateway.chat("auto", messages=messages, min_p=0.1)
    first = {"role": "developer", "content": "Be brief.\n\nBe kind.", "name": "x"}
    assert backend.requests[0].json == {"model": "served", "messages": [first, messages[1]], "min_p": 0.1}


async def test_a_model_that_is_named_gets_no_plugins(through):
    gateway, backend = await through("chat", plugin("system_prompt", system_prompt="Be brief."))
    await gateway.chat("m")
    assert backend.requests[0].json["messages"] == HELLO


async def test_a_fallback_gets_the_edits_once(serve, start_backend):
    first, second = await start_backend(fails(503)), await start_backend()
    chain = {"modelRefs": [{"model": "m"}, {"model": "n"}], "fallback": {"enabled": True}}
    config = with_plugins(first, plugin("system_prompt", system_prompt="Be brief."), decision=chain)
    config["providers"]["models"].append(provider_model("n", second))
    await (await serve(config)).chat("auto")
    assert second.requests[0].json["messages"] == [{"role": "system", "content": "Be brief."}, *HELLO]


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("stream", [False, True])
async def test_a_fast_response_needs_no_backend(through, client, stream):
    gateway, backend = await through("chat", plugin("fast_response", message="Not here."))
    response = await ask(gateway, client, stream=stream)
    assert (response.status_code, "Not here." in response.text, backend.requests) == (200, True, [])
    assert response.headers["x-vsr-response-path"] == "fast_response"


@pytest.mark.parametrize("client", NAMES)
@pytest.mark.parametrize("stream", [False, True])
async def test_the_sdks_accept_a_fast_response(through, client, stream):
    gateway, _ = await through("chat", plugin("fast_response", message="Not here."))
    assert (await sdks.ask(client, gateway.url, HELLO, stream=stream, model="auto")).text == "Not here."


async def test_headers_are_added_replaced_and_deleted_but_never_envoys(through):
    add = [{"name": "x-app", "value": "2"}, {"name": "X-Envoy-Max-Retries", "value": "9"}]
    mutation = plugin("header_mutation", add=add, update=[{"name": "x-b", "value": "2"}], delete=["Accept"])
    gateway, backend = await through("chat", mutation)
    await ask(gateway, headers={"x-app": "1", "x-b": "1", "accept": "*/*"})
    sent = backend.requests[0].headers
    assert [sent.get(name) for name in ("x-app", "x-b", "accept", "x-envoy-max-retries")] == [
        "1, 2",
        "2",
        None,
        None,
    ]
    assert "x-envoy-max-retries is reserved" in gateway.service.config.warnings[0].message


@pytest.mark.parametrize("speaks", NAMES)
@pytest.mark.parametrize(("asked", "sent"), [(None, 20_000), (7, 7), (90_000, 30_000)])
async def test_the_output_cap_is_filled_in_or_lowered(through, speaks, asked, sent):
    parameters = plugin("request_params", default_max_tokens=20_000, max_tokens_limit=30_000)
    gateway, backend = await through(speaks, parameters)
    await ask(gateway, **({"max_tokens": asked} if asked else {}))
    assert caps_in(backend.requests[0]) == [sent]


async def test_an_engines_own_name_for_the_cap_is_lowered_too(through):
    gateway, backend = await through("chat", plugin("request_params", max_tokens_limit=50))
    await ask(gateway, max_tokens=7, n_predict=-1)
    assert (caps_in(backend.requests[0]), backend.requests[0].json["n_predict"]) == ([7], 50)


async def test_numbers_within_their_limits_stay_however_they_are_written(serve, backend):
    config = with_plugins(backend, plugin("request_params", max_tokens_limit=4000, max_n=4))
    await ask(await serve(config), max_tokens=100.0, n=1.0)
    assert [backend.requests[0].json[key] for key in ("max_tokens", "n")] == [100, 1]


async def test_auto_gives_what_the_window_leaves(serve, backend):
    config = with_plugins(backend, plugin("request_params", default_max_tokens="auto", max_n=2))
    config["routing"]["modelCards"] = [{"name": "m", "context_window_size": 4000}]
    await ask(await serve(config), text="word " * 800, n=5)
    assert 2000 < caps_in(backend.requests[0])[0] < 3200
    assert backend.requests[0].json["n"] == 2


@pytest.mark.parametrize("client", ["chat", "responses", "messages", "ollama"])
async def test_prompt_cache_marks_instructions_and_tools(through, client):
    gateway, backend = await through("messages", plugin("prompt_cache", ttl="1h"))
    await ask(gateway, client, system="Be kind.", tools=[tool(client, "a"), tool(client, "b")])
    sent, marker = backend.requests[0].json, {"type": "ephemeral", "ttl": "1h"}
    assert [each.get("cache_control") for each in (*sent["tools"], *sent["system"])] == [None, marker, marker]


async def test_prompt_cache_yields_to_the_clients_own_markers(through):
    gateway, backend = await through("messages", plugin("prompt_cache"))
    marked = [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}]
    await ask(gateway, "messages", marked, system="Be kind.")
    assert backend.requests[0].raw.count(b"cache_control") == 1


@pytest.mark.parametrize(("policy", "status"), [("skip", 200), ("reject", 400)])
async def test_prompt_cache_on_a_backend_without_markers(through, policy, status):
    gateway, backend = await through("chat", plugin("prompt_cache", on_unsupported=policy))
    assert (await ask(gateway, system="Be kind.")).status_code == status
    assert not any(b"cache_control" in each.raw for each in backend.requests)


def load(*plugins):
    decision = {"name": "d", "plugins": [plugin("fast_response"), *plugins]}
    return load_config_text(json.dumps({"routing": {"decisions": [decision]}}))


@pytest.mark.parametrize(
    ("written", "problem"),
    [
        (plugin("response_jailbreak", action="block"), "would let through"),
        (plugin("fast_respons"), "fast_response"),
        (plugin("tools", mode="filtered", blok_tools=["rm"]), "block_tools"),
        (plugin("tools", block_tools=["rm"]), "mode: filtered"),
        ({"type": "tools", "config": {"mode": "none"}}, "only type and configuration"),
        (plugin("header_mutation", add=[{"name": "a", "value": "b\r\nc: d"}]), "control characters"),
        (plugin("header_mutation", delete=["Content-Length"]), "sets this header itself"),
        (plugin("request_params", blocked_params=["messages"]), "cannot do without"),
        (plugin("tool_selection", tools_db_path="absent.json"), "there is no file"),
        (plugin("response_cache", scope="everyone"), "global"),
    ],
)
def test_what_would_not_do_as_it_says_is_refused(written, problem):
    with pytest.raises(InvalidFile, match=problem):
        load(written)


def test_a_plugin_that_is_not_built_and_guards_nothing_is_a_warning():
    config = load(plugin("response_jailbreak", action="header"), plugin("memory", enabled=False, odd=1))
    assert [each.message for each in config.warnings] == [
        "The response_jailbreak plugin is not supported and has no effect"
    ]
