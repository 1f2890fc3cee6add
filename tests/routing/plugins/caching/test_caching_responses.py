import pytest

from tests.support import sdks
from tests.support.backend import chunk, completion, fails, responds, streams
from tests.support.dialects import NAMES, answers
from tests.support.gateway import HELLO, eventually
from tests.support.plugins import CLIENTS, as_key, ask, plugin, with_plugins

EXACT = plugin("response_cache", mode="exact")
TEAM = {
    "auth": {"inference_keys": ["key-of-a", "key-of-b"]},
    "listeners": [{"port": 8080, "identity": {"trust_headers": True, "trusted_peers": ["127.0.0.0/8"]}}],
}


async def hits(*requests):
    responses = [await each for each in requests]
    assert {each.status_code for each in responses} == {200}
    return ["x-vsr-cache-hit" in each.headers for each in responses]


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("stream", [False, True])
async def test_an_equal_request_is_answered_from_the_cache(serve, backend, client, stream):
    gateway = await serve(with_plugins(backend, EXACT))
    first, second = [await ask(gateway, client, stream=stream) for _ in range(2)]
    assert len(backend.requests) == 1
    assert ("there" in second.text, second.headers["content-type"]) == (True, first.headers["content-type"])
    assert (second.headers["x-vsr-response-path"], second.headers["x-vsr-selected-model"]) == ("cache", "m")


@pytest.mark.parametrize("client", NAMES)
@pytest.mark.parametrize("speaks", NAMES)
@pytest.mark.parametrize("stream", [False, True])
async def test_a_hit_is_the_same_answer_under_fresh_ids(serve, start_backend, client, speaks, stream):
    calls = [(f"call_00000000{n}", "weather", {"id": "record-12345"}) for n in (1, 2)]
    backend = await start_backend(answers(speaks, calls=calls))
    gateway = await serve(with_plugins(backend, EXACT, speaks=speaks))
    turns = [await sdks.ask(client, gateway.url, HELLO, stream=stream, model="auto") for _ in range(3)]
    assert len(backend.requests) == 1
    assert len({(turn.text, turn.ending, str([call[1:] for call in turn.calls])) for turn in turns}) == 1
    assert len({call[0] for turn in turns for call in turn.calls}) == 6


@pytest.mark.parametrize("speaks", ["chat", "responses"])
async def test_a_cached_response_can_be_continued(serve, start_backend, speaks):
    backend = await start_backend(answers(speaks, calls=[], text="Sunny"))
    gateway = await serve(with_plugins(backend, EXACT, speaks=speaks))
    first, second = [(await ask(gateway, "responses")).json() for _ in range(2)]
    assert first["id"] != second["id"]
    await ask(gateway, "responses", "And then?", previous_response_id=second["id"])
    assert b"Sunny" in backend.requests[1].raw
    assert b"_yard" not in backend.requests[1].raw


async def test_what_only_the_backend_understands_is_kept(serve, start_backend):
    backend = await start_backend(responds(completion("Hi") | {"citations": ["x"]}))
    gateway = await serve(with_plugins(backend, EXACT))
    first, second = [(await ask(gateway)).json() for _ in range(2)]
    assert first.pop("id") != second.pop("id")
    assert (first, len(backend.requests)) == (second, 1)


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        (None, [False, True, False, False, False]),
        ("team", [False, True, True, False, False]),
        ("tenant", [False, True, True, True, False]),
        ("global", [False, True, True, True, True]),
    ],
)
async def test_the_scope_says_who_shares(serve, backend, scope, expected):
    cache = plugin("response_cache", mode="exact", **({"scope": scope} if scope else {}))
    gateway = await serve(with_plugins(backend, cache, **TEAM))
    callers = [("a", "ann", "x"), ("a", "ann", "x"), ("a", "bob", "x"), ("a", "cy", "y"), ("b", "ann", "x")]
    headers = [
        as_key(key) | {"x-authz-user-id": user, "x-authz-user-groups": team} for key, user, team in callers
    ]
    assert await hits(*(ask(gateway, headers=each) for each in headers)) == expected


@pytest.mark.parametrize(
    "fault",
    [
        fails(500),
        streams(chunk({"content": "Hal"}), then="reset"),
        streams(chunk({"content": "Hal"})),
        streams(chunk({"content": "Hal"}), b'data: {"error":{"message":"no"}}\n\n'),
    ],
)
@pytest.mark.parametrize("client", ["chat", "messages", "kobold"])
async def test_a_failure_is_never_stored(serve, backend, fault, client):
    backend.script(fault)
    gateway = await serve(with_plugins(backend, EXACT))
    await ask(gateway, client, stream=True)
    assert await hits(ask(gateway, client, stream=True), ask(gateway, client, stream=True)) == [False, True]


async def test_a_stream_that_the_client_left_is_not_stored(serve, backend):
    backend.script(streams(chunk({"content": "Hal"}), then="stall"))
    gateway = await serve(with_plugins(backend, EXACT))
    body = {"model": "auto", "messages": HELLO, "stream": True}
    async with gateway.http.stream("POST", "/v1/chat/completions", json=body) as response:
        await anext(response.aiter_raw())
    await eventually(backend.requests[0].hung_up.is_set)
    assert await hits(gateway.chat("auto", stream=True)) == [False]


async def test_a_reload_keeps_answers_until_the_decision_changes(serve, backend):
    gateway = await serve(with_plugins(backend, EXACT))
    await ask(gateway)
    await gateway.reload(with_plugins(backend, EXACT, limits={"max_request_body_mb": 5}))
    assert await hits(ask(gateway)) == [True]
    await gateway.reload(with_plugins(backend, EXACT, plugin("system_prompt", system_prompt="Be brief.")))
    assert await hits(ask(gateway)) == [False]
    other_model = with_plugins(backend, EXACT)
    other_model["providers"]["models"][0]["provider_model_id"] = "newer"
    await gateway.reload(other_model)
    assert await hits(ask(gateway)) == [False]


@pytest.mark.parametrize(
    "switch",
    [
        {"global": {"stores": {"response_cache": {"enabled": False}}}},
        {"decision": {"emits": [{"kind": "retention", "retention": {"drop": True}}]}},
    ],
)
async def test_caching_can_be_switched_off_elsewhere(serve, backend, switch):
    gateway = await serve(with_plugins(backend, EXACT, **switch))
    assert await hits(ask(gateway), ask(gateway)) == [False, False]


async def test_a_client_may_steer_the_cache_as_far_as_allowed(serve, backend):
    controls = {"enabled": True, "allowed": ["no-store", "no-cache", "max-age"]}
    gateway = await serve(
        with_plugins(backend, plugin("response_cache", mode="exact", request_controls=controls))
    )
    wishes = ["no-store", "", "no-cache", "bypass", "max-age=0", "max-age=3000"]
    asked = (ask(gateway, headers={"x-vsr-cache-control": each}) for each in wishes)
    assert await hits(*asked) == [False, False, False, True, False, True]
    assert (await ask(gateway, headers={"x-vsr-cache-control": "max-age=soon"})).status_code == 400


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_reworded_question_hits(serve, backend, client):
    gateway = await serve(with_plugins(backend, plugin("response_cache", mode="semantic")))
    texts = ("What is the capital of France?", "What's the capital of France")
    assert await hits(*(ask(gateway, client, text) for text in texts)) == [False, True]


async def test_only_equal_requests_match_by_default(serve, backend):
    gateway = await serve(with_plugins(backend, plugin("response_cache")))
    texts = ("What is the capital of France?", "What's the capital of France", "What's the capital of France")
    assert await hits(*(ask(gateway, text=text) for text in texts)) == [False, False, True]


async def test_case_punctuation_and_indentation_count(serve, backend):
    gateway = await serve(with_plugins(backend, plugin("response_cache", mode="semantic")))
    texts = [
        *("Convert 5 mW to watts", "Convert 5 MW to watts", "How big is a Mb?", "How big is a MB?"),
        *("cd ..", "cd .", "cd", "What does ls -r do?", "What does ls -R do?"),
        *("What is it?", "What is IT?", "Who wrote to may?", "Who wrote to May?"),
        *("What is 5!", "What is 5?", "Translate: let's eat, grandma", "Translate: let's eat grandma"),
        *("Explain rm -rf /tmp", "Explain rm -rf / tmp", "Explain x = a", "Explain x = i"),
        *("if x:\n  go()\nstop()", "if x:\n  go()\n  stop()", "if x:\n\tgo()\n\tstop()", "if x: go() stop()"),
        *("Where is the dogs' bed?", "Where is the dogs bed?", "Is Ω a letter?", "Is ω a letter?"),
    ]
    assert [text for text in texts if await hits(ask(gateway, text=text)) == [True]] == []


@pytest.mark.parametrize(
    ("change", "is_hit"),
    [
        ({"extra_headers": {"x-deployment": "other"}}, False),
        ({"chat_path": "/other/chat/completions"}, False),
        ({"api_key": "a-new-key"}, True),
    ],
)
async def test_a_changed_backend_is_a_miss_but_a_new_key_is_not(serve, backend, change, is_hit):
    document = with_plugins(backend, EXACT)
    gateway = await serve(document)
    await ask(gateway)
    document["providers"]["models"][0]["backend_refs"][0].update(change)
    await gateway.reload(document)
    assert await hits(ask(gateway)) == [is_hit]


async def test_the_same_name_at_another_address_is_a_miss(serve, backend, start_backend):
    gateway = await serve(with_plugins(backend, EXACT))
    await ask(gateway)
    await gateway.reload(with_plugins(await start_backend(responds(completion("Hi"))), EXACT))
    assert await hits(ask(gateway)) == [False]


async def test_only_the_last_question_may_differ(serve, backend):
    gateway = await serve(with_plugins(backend, plugin("response_cache", mode="semantic")))
    others = [{}, {"system": "Lie."}, {"temperature": 1}, {"stream": True}]
    assert not any(await hits(*(ask(gateway, text="What is the capital of France?", **it) for it in others)))


async def test_near_misses_miss_even_at_a_loose_threshold(serve, backend):
    gateway = await serve(
        with_plugins(backend, plugin("response_cache", mode="semantic", similarity_threshold=0.5))
    )
    long = "Sum up this report. " + "All was quiet. " * 60
    texts = [
        *("What is 15% of 240?", "What is 15% of 250?", "What is 7 + 5?", "What is 7 - 5?"),
        *(
            "Is it safe to eat raw flour?",
            "Is it not safe to eat raw flour?",
            "Is it unsafe to eat raw flour?",
        ),
        *("Write a card for Maria.", "Write a card for Marta.", "convert miles to km", "convert km to miles"),
        *(
            "write a kind and long letter of thanks to john",
            "write a kind and long letter of thanks to james",
        ),
        *("Why do swallows leave?", "When do swallows leave?", "Who is the mayor?", "Who was the mayor?"),
        *(
            "Book a train to Oslo",
            "Book a train from Oslo",
            "Sort these dates",
            "Sort these dates descending",
        ),
        *(
            "Cheap ways to fly to Spain",
            "Cheap ways to fly in Spain",
            "Can cats eat grass?",
            "Do cats eat grass?",
        ),
        *("What can I do?", "What can you do?", "Write a sorting function", "Explain a sorting function"),
        *("คุณชื่ออะไร", "วันนี้อากาศดี", f"{long} profits rose. {long}", f"{long} profits fell. {long}"),
    ]
    assert not any(await hits(*(ask(gateway, text=text) for text in texts)))
