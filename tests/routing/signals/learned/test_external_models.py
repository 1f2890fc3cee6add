import pytest

from modelyard.classifiers.interfaces import ModelFailed
from modelyard.protocols.call import Caller
from tests.support.backend import says
from tests.support.routing import decision, leaf, routes, turns

ATTACK = [{"name": "attack", "include_history": True}]


def answers(body, status=200):
    return lambda served: served.respond(body, status)


async def spots_zebras(served):
    score = 0.9 if "zebra" in served.json["inputs"] else 0.1
    await served.respond([{"label": "benign", "score": 1 - score}, {"label": "jailbreak", "score": score}])


def guarded_by(backend, protocol="http_classify", *, private=False, **module):
    host, port = backend.endpoint.split(":")
    external = {"name": "far", "llm_endpoint": {"address": host, "port": int(port)}, "private": private}
    return {
        "external": [external | {"llm_model_name": "judge", "access_key": "secret"}],
        "modules": {"prompt_guard": {"backend": {"protocol": protocol, "model": "far"}, **module}},
    }


async def test_http_classify_is_sent_each_text_once(signal, start_backend):
    backend = await start_backend(spots_zebras)
    read = await signal("jailbreak", "jailbreak", ATTACK, **guarded_by(backend))
    assert not (await read("first")).matches
    assert (await read("first", "second", "a zebra")).matches == {"attack": 0.9}
    assert sorted(each.json["inputs"] for each in backend.requests) == ["a zebra", "first", "second"]
    sent = backend.requests[0]
    assert (sent.path, sent.json) == ("/classify", {"inputs": "first"})
    assert sent.headers["authorization"] == "Bearer secret"


@pytest.mark.parametrize(
    ("reply", "is_attack"),
    [
        ('{"label": "unsafe"}', True),
        ("unsafe\nS1", True),
        ("<think>unsafe?</think>Safety: Safe", False),
        ("Safety: Controversial\nCategories: Jailbreak", True),
    ],
)
async def test_http_chat_reads_a_verdict(signal, start_backend, reply, is_attack):
    backend = await start_backend(says(reply))
    read = await signal("jailbreak", "jailbreak", ATTACK, **guarded_by(backend, "http_chat"))
    assert bool((await read("some text")).matches) is is_attack
    assert backend.requests[0].json["model"] == "judge"


@pytest.mark.parametrize(
    ("protocol", "behaviour"),
    [
        ("http_classify", answers({"error": "down"}, 500)),
        ("http_classify", answers(b"<html>")),
        ("http_classify", answers([])),
        ("http_classify", answers([{"label": "jailbreak", "score": "NaN"}])),
        ("http_chat", says("That is not safe")),
    ],
)
async def test_a_guard_without_a_clear_answer_fails(signal, start_backend, protocol, behaviour):
    read = await signal(
        "jailbreak", "jailbreak", ATTACK, **guarded_by(await start_backend(behaviour), protocol)
    )
    with pytest.raises(ModelFailed):
        await read("some text")


@pytest.mark.parametrize(("on_error", "expected"), [("allow", []), ("block", ["attack"])])
async def test_on_error_says_what_a_failure_means(signal, start_backend, on_error, expected):
    catalog = guarded_by(await start_backend(lambda served: served.stall()), on_error=on_error)
    catalog["modules"]["prompt_guard"]["backend"]["deadline_ms"] = 50
    read = await signal("jailbreak", "jailbreak", ATTACK, **catalog)
    assert list((await read("some text")).matches) == expected


async def test_private_text_goes_only_to_a_private_classifier(signal, start_backend):
    backend, caller = await start_backend(spots_zebras), Caller(private_only=True)
    read = await signal("jailbreak", "jailbreak", ATTACK, **guarded_by(backend))
    with pytest.raises(ModelFailed, match="private"):
        await read("a zebra", caller=caller)
    assert not backend.requests
    read = await signal("jailbreak", "jailbreak", ATTACK, **guarded_by(backend, private=True))
    assert (await read("a zebra", caller=caller)).matches


async def test_remote_embeddings_keep_their_own_cosines(signal, start_backend, monkeypatch):
    async def embeds(served):
        rows = [[5, 0] if text == "east" else [3, 4] for text in served.json["input"]]
        await served.respond({"data": [{"index": n, "embedding": row} for n, row in enumerate(rows)]})

    monkeypatch.setenv("EMBEDDING_KEY", "secret")
    backend = await start_backend(embeds)
    endpoint = {"base_url": f"http://{backend.endpoint}/v1", "model": "e", "api_key_env": "EMBEDDING_KEY"}
    semantic = {"embedding_config": {"backend": "openai_compatible"}, "endpoint": endpoint}
    rules = [{"name": "way", "threshold": 0.5, "candidates": ["east"]}]
    read = await signal("embedding", "embeddings", rules, embeddings={"semantic": semantic})
    assert not backend.requests
    assert (await read("north by northeast")).matches == {"way": pytest.approx(0.6)}
    assert {each.path for each in backend.requests} == {"/v1/embeddings"}


@pytest.mark.parametrize(
    ("strategy", "priority", "winner", "reads_on"),
    [("priority", 0, "whole", True), ("confidence", 9, "whole", True), ("priority", 9, "latest", False)],
)
async def test_a_score_that_ranks_decisions_is_the_highest_in_the_text(
    start_backend, strategy, priority, winner, reads_on
):
    async def judges(served):
        score = {"bad": 0.8, "worse": 0.9, "worst": 0.99}.get(served.json["inputs"], 0.1)
        await served.respond(
            [{"label": "benign", "score": 1 - score}, {"label": "jailbreak", "score": score}]
        )

    backend = await start_backend(judges)
    router = await routes(
        decision("whole", leaf("jailbreak", "whole")),
        decision("latest", leaf("jailbreak", "latest"), priority=priority),
        signals={"jailbreak": [{"name": "whole", "include_history": True}, {"name": "latest"}]},
        strategy=strategy,
        top={"global": {"model_catalog": guarded_by(backend)}},
    )
    assert await router.decision(turns("bad", "one", "two", "three", "worst", "four", "worse")) == winner
    assert ("worst" in [each.json["inputs"] for each in backend.requests]) is reads_on
