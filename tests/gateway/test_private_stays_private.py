"""Every test holds a secret, and `outside` fails the test if it was ever sent it."""

from pathlib import Path

import pytest

from tests.support.backend import chunk, fails, resets, responds, says, stalls, streams
from tests.support.dialects import answers, speaking
from tests.support.gateway import HELLO, document, provider_model
from tests.support.local import Machine
from tests.support.plugins import CLIENTS, as_key, ask, plugin, tool
from tests.support.routing import decision, keywords, leaf, tree

SECRET = "ann.lee@example.com"
TEXT = f"My address is {SECRET}."
PERSONAL = {"pii": [{"name": "personal", "pii_types_allowed": ["PERSON", "ORGANIZATION", "GPE"]}]}
CHAIN = {"fallback": {"enabled": True, "retryable_status_codes": [400, 429, 500, 502, 503, 504]}}
PRIVATE_KEY = {"auth": {"inference_keys": [{"key": "key-of-a", "private_only": True}]}}
GUARDS = {
    "key": PRIVATE_KEY,
    "listener": {"listeners": [{"port": 8080, "private_only": True}]},
    "decision": {},
}


@pytest.fixture
async def outside(start_backend):
    backend = await start_backend()
    yield backend
    assert not [each.path for each in backend.requests if SECRET.encode() in each.raw]


def guarded(guard, inside, outside, *, first=(), signals=None, **fields):
    """With the guard of a decision, what holds no personal data goes outside."""
    models = ("inside", "outside")
    decisions = [
        *first,
        decision("rest", None, models[::-1] if guard == "decision" else models, **CHAIN | fields),
    ]
    if guard == "decision":
        decisions.append(
            decision("own", leaf("pii", "personal"), models, private_only=True, **CHAIN | fields)
        )
    return document(
        provider_model(
            "inside", inside, private=True, reliability={"total_timeout": "5s", "idle_timeout": "300ms"}
        ),
        provider_model("outside", outside),
        routing={"signals": PERSONAL | (signals or {}), "decisions": decisions},
        **GUARDS[guard],
    )


def in_a_tool_result():
    call = {"id": "c1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": "c1", "content": TEXT}
    return [*HELLO, {"role": "assistant", "tool_calls": [call]}, result]


PLACES = {
    "first turn": [{"role": "user", "content": TEXT}, {"role": "assistant", "content": "Noted."}, *HELLO],
    "system": [{"role": "system", "content": TEXT}, *HELLO],
    "tool result": in_a_tool_result(),
}
FAULTS = [
    *map(fails, (400, 429, 500, 503)),
    resets,
    stalls,
    responds(b"<html>"),
    streams(chunk({"role": "assistant"}), then="reset"),
]


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("place", PLACES)
async def test_no_fault_sends_it_outside(serve, backend, outside, guard, place):
    config = guarded(guard, backend, outside, reliability={"per_try_timeout": "200ms"})
    gateway = await serve(config)

    def send(stream=False):
        return gateway.chat("auto", messages=PLACES[place], headers=as_key("a"), stream=stream)

    for fault in FAULTS:
        for stream in (False, True):
            backend.default = fault
            response = await send(stream)
            assert response.status_code >= 400 or '"error"' in response.text
    await backend.stop()
    assert (await send()).status_code in (503, 504)
    assert backend.requests
    assert not outside.requests


@pytest.mark.parametrize("guard", ["key", "listener"])
@pytest.mark.parametrize("client", CLIENTS)
async def test_naming_an_outside_model_is_refused(serve, backend, outside, guard, client):
    gateway = await serve(guarded(guard, backend, outside))
    assert (await ask(gateway, client, TEXT, model="outside", headers=as_key("a"))).status_code == 403
    assert (await ask(gateway, client, TEXT, model="inside", headers=as_key("a"))).status_code == 200


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/embeddings", {"input": TEXT}),
        ("/api/embed", {"input": TEXT}),
        ("/v1/completions", {"prompt": TEXT}),
        ("/completion", {"prompt": TEXT}),
        ("/api/generate", {"prompt": TEXT}),
        ("/tokenize", {"content": TEXT}),
        ("/infill", {"input_prefix": TEXT, "input_suffix": "."}),
        ("/api/extra/tokencount", {"prompt": TEXT}),
        ("/v1/images/generations", {"prompt": TEXT}),
        ("/sdapi/v1/txt2img", {"prompt": TEXT}),
        ("/sdcpp/v1/img_gen", {"prompt": TEXT}),
        ("/v1/audio/speech", {"input": TEXT, "voice": "a"}),
        ("/openai/deployments/outside/chat/completions", {"messages": PLACES["system"]}),
    ],
)
async def test_no_other_route_reaches_an_outside_model(serve, backend, outside, path, body):
    gateway = await serve(guarded("listener", backend, outside))
    response = await gateway.http.post(path, json={"model": "outside", **body})
    assert "modelyard does not serve" not in response.text
    assert not outside.requests


async def test_a_loopback_address_does_not_make_a_model_private(serve, outside):
    gateway = await serve(document(provider_model("near", outside), **GUARDS["listener"]))
    assert (await ask(gateway, text=TEXT, model="near")).json()["error"]["code"] == "private_only"


async def test_a_reload_can_take_privacy_away(serve, outside):
    gateway = await serve(document(provider_model("m", outside, private=True), **GUARDS["listener"]))
    assert (await gateway.chat("m")).status_code == 200
    await gateway.reload(document(provider_model("m", outside), **GUARDS["listener"]))
    assert (await ask(gateway, text=TEXT, model="m")).status_code == 403


@pytest.mark.parametrize(("guard", "model"), [("listener", "claude"), ("decision", "auto")])
async def test_tokens_are_counted_here(serve, backend, outside, guard, model):
    config = guarded(guard, backend, outside)
    config["providers"]["models"].append(speaking("messages", outside, name="*"))
    config["providers"]["models"][-1]["backend_refs"][0]["provider"] = "anthropic"
    gateway = await serve(config)
    body = {"model": model, "messages": [{"role": "user", "content": TEXT}]}
    assert (await gateway.http.post("/v1/messages/count_tokens", json=body)).json()["input_tokens"] > 5


async def test_stored_history_stays_private(serve, backend, outside):
    private = decision("word", leaf("keyword", "address"), ["inside"], private_only=True, priority=9)
    gateway = await serve(guarded("decision", backend, outside, first=[private], signals=keywords("address")))
    backend.script(says(TEXT))
    first = (await ask(gateway, "responses", "What is my address?")).json()
    second = await ask(gateway, "responses", "Hello", previous_response_id=first["id"], model="inside")
    for earlier in (first, second.json()):
        refused = await ask(
            gateway, "responses", "Hello", previous_response_id=earlier["id"], model="outside"
        )
        assert refused.status_code == 403
    reference = [{"type": "item_reference", "id": first["output"][0]["id"]}, *HELLO]
    assert (await ask(gateway, "responses", reference, model="outside")).status_code == 403


def catalog_at(outside):
    host, port = outside.endpoint.split(":")
    endpoint = {"base_url": f"http://{outside.endpoint}/v1", "model": "e", "max_retries": 0}
    return {
        "external": [{"name": "far", "llm_endpoint": {"address": host, "port": int(port)}}],
        "embeddings": {
            "semantic": {"embedding_config": {"backend": "openai_compatible"}, "endpoint": endpoint}
        },
    }


async def judges(served):
    if "input" not in served.json:
        return await says('{"label": "no"}')(served)
    return await served.respond({"data": [{"embedding": [1, len(each)]} for each in served.json["input"]]})


ASKING_OUTSIDE = {
    "embeddings": [{"name": "near", "candidates": ["cooking"], "threshold": 0.999999}],
    "classifiers": [{"name": "kind", "type": "llm", "model": "far", "labels": ["yes", "no"]}],
}
ASKERS = {
    "embedding signal": {"first": [decision("x", leaf("embedding", "near"), ["inside"], priority=9)]},
    "classifier": {
        "first": [
            decision(
                "x",
                tree("OR", leaf("classifier", "kind", label="yes"), on_unknown="no_match"),
                ["inside"],
                priority=9,
            )
        ]
    },
    "cache": {"plugins": [plugin("response_cache", mode="semantic")]},
    "tool selection": {"plugins": [plugin("tool_selection", mode="filter")]},
}


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("asker", ASKERS)
async def test_the_routers_own_models_are_bound_too(serve, backend, outside, guard, asker):
    outside.default = judges
    config = guarded(guard, backend, outside, signals=ASKING_OUTSIDE, **ASKERS[asker])
    gateway = await serve(config | {"global": {"model_catalog": catalog_at(outside)}})
    headers = as_key("a") | {"x-vsr-debug": "true"}
    response = await ask(gateway, text=TEXT, tools=[tool("chat", "run")], headers=headers)
    assert (response.status_code, len(backend.requests)) == (200, 1)
    if guard == "decision":
        await gateway.http.post("/router/v1/route/preview", json={"model": "auto", "text": TEXT})
        await ask(gateway, text="Nothing personal.", tools=[tool("chat", "run")])
        asked = [each for each in outside.requests if b"nothing personal" in each.raw.lower()]
        assert any(each.json["model"] != "outside" for each in asked)


@pytest.mark.parametrize("guard", GUARDS)
async def test_an_outside_judge_is_not_asked_to_choose(serve, backend, outside, guard):
    config = guarded(guard, backend, outside, algorithm={"type": "prompt", "prompt": {"model": "outside"}})
    config["providers"]["models"].append(provider_model("other", backend, private=True))
    config["routing"]["decisions"][-1]["modelRefs"].append({"model": "other"})
    assert (await ask(await serve(config), text=TEXT, headers=as_key("a"))).status_code == 200


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize(
    "algorithm",
    [
        {"type": "confidence"},
        {"type": "ratings"},
        {"type": "remom", "remom": {"breadth_schedule": [2]}},
        {"type": "fusion", "fusion": {"model": "outside", "analysis_models": ["inside", "outside"]}},
    ],
    ids=lambda algorithm: algorithm["type"],
)
async def test_no_step_of_a_graph_goes_outside(serve, backend, outside, guard, algorithm):
    gateway = await serve(guarded(guard, backend, outside, algorithm=algorithm))
    for behaviour in (says("Unsure"), fails(503)):
        backend.default = behaviour
        assert (await ask(gateway, text=TEXT, headers=as_key("a"))).status_code != 500
    assert not outside.requests


async def test_the_example_does_what_it_says(serve, outside, tmp_path):
    machine, outside.default = Machine(tmp_path), answers("messages", calls=[])
    machine.model("local")
    example = (Path(__file__).parents[2] / "examples" / "private-by-default.yaml").read_text()
    example = example.replace("api_key_env: ANTHROPIC_API_KEY", f"endpoint: {outside.endpoint}")
    gateway = await serve(
        f"{example}backend: {{mode: llama_sdcpp}}\nllama: {{binary_path: '{machine.llama.path}'}}"
    )
    texts = ["Name a fruit.", "Prove that 7 is prime.", f"Prove that this is valid: {SECRET}"]
    chosen = [(await ask(gateway, text=text)).headers["x-vsr-selected-model"] for text in texts]
    assert chosen == ["local", "hosted", "local"]
    assert (await ask(gateway, text=TEXT, model="hosted")).status_code == 403


async def test_an_ollama_chat_stays_inside_when_the_turn_with_the_secret_is_left_out(serve, backend, outside):
    gateway = await serve(guarded("decision", backend, outside))
    overflow = {"type": "exceed_context_size_error", "message": "Over", "n_prompt_tokens": 900, "n_ctx": 800}
    backend.script(responds({"error": overflow}, 400), says("Hello."))
    chat = {"model": "auto", "messages": PLACES["first turn"], "stream": False}
    reply = await gateway.http.post("/api/chat", json=chat)
    assert reply.json()["message"]["content"] == "Hello."
    assert [SECRET.encode() in each.raw for each in backend.requests] == [True, False]
    assert not outside.requests
