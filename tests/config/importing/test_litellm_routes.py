"""An imported file sends each request where LiteLLM does. The manual tests hold LiteLLM to the same table."""

import asyncio
import contextlib
from collections import Counter
from pathlib import Path

import httpx
import pytest

from modelyard.config.importing.conversion import convert_file
from tests.support.backend import fails, responds, says, sse, streams
from tests.support.gateway import HELLO

MASTER = {"authorization": "Bearer sk-the-master"}
CHAT, EMBEDDINGS = "/v1/chat/completions", "/v1/embeddings"
CLAUDE = ("claude", "/v1/messages", "claude-sonnet-4-5")
SPARE, LAST = ("spare", CHAT, "org/spare-model"), ("last", "/chat/completions", "last-model")
EAST = ("east", CHAT, "east-model")
WEST = ("west", "/openai/deployments/west-model/chat/completions?api-version=2024-10-21", "west-model")
FIRST, EMBED = ("first", CHAT, "first-model"), ("embed", EMBEDDINGS, "embed-model")
# The name asked for, the keys whose requests fail, and the key, path and model of each request that is sent.
ROUTES = [
    ("claude", (), [CLAUDE]),
    ("sonnet", (), [CLAUDE]),
    ("any/org/new-model", (), [("wild", f"/wild{CHAT}", "org/new-model")]),
    ("ordered", (), [FIRST]),
    ("embed", (), [EMBED]),
    ("ordered", ("first",), [FIRST, ("second", CHAT, "second-model")]),
    ("any/frail", ("wild",), [("wild", f"/wild{CHAT}", "frail"), SPARE]),
    ("embed", ("embed",), [EMBED, ("embed-spare", f"/other{EMBEDDINGS}", "embed-model")]),
    ("claude", ("claude", "spare", "last"), [CLAUDE, SPARE, LAST, ("wild", f"/wild{CHAT}", "rescue")]),
]
USAGE = {"input_tokens": 5, "output_tokens": 2}
MESSAGE = {
    "id": "m1",
    "type": "message",
    "role": "assistant",
    "model": "served",
    "content": [],
    "usage": USAGE,
}
VECTORS = {
    "object": "list",
    "model": "served",
    "data": [{"object": "embedding", "index": 0, "embedding": [1.0]}],
}


def key_of(served):
    headers = served.headers
    return headers.get("api-key") or headers.get("x-api-key") or headers["authorization"].split()[1]


def answer(served):
    if served.path.endswith("/embeddings"):
        return responds(VECTORS | {"usage": {"prompt_tokens": 1, "total_tokens": 1}})
    if not served.path.endswith("/messages"):
        return says("Hello")
    if not served.json.get("stream"):
        return responds(MESSAGE | {"content": [{"type": "text", "text": "Hello"}], "stop_reason": "end_turn"})
    events = [
        {"type": "message_start", "message": MESSAGE},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "Hello"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": USAGE},
        {"type": "message_stop"},
    ]
    return streams(*(sse(event, event["type"]) for event in events))


@contextlib.contextmanager
def real_litellm(file):
    from benchmarks.harness.peers import litellm_serving

    with litellm_serving(file) as server:
        yield f"http://127.0.0.1:{server.port}"


@pytest.mark.parametrize("gateway", ["modelyard", pytest.param("litellm", marks=pytest.mark.manual)])
async def test_the_same_requests_reach_the_same_backends(
    gateway, serve, backend, cleanup, tmp_path, monkeypatch
):
    monkeypatch.setenv("EAST_KEY", "east")
    monkeypatch.setenv("MASTER_KEY", "sk-the-master")
    failing, file = (), tmp_path / "litellm.yaml"
    backend.default = lambda served: (fails(500) if key_of(served) in failing else answer(served))(served)
    text = Path(__file__).with_name("litellm_on_mocks.yaml").read_text()
    file.write_text(text.replace("MOCK", f"http://{backend.endpoint}"))
    if gateway == "litellm":
        url = await asyncio.to_thread(cleanup.enter_context, real_litellm(file))
    else:
        url = (await serve(convert_file(file).text)).url
    client = await cleanup.enter_async_context(httpx.AsyncClient(base_url=url, timeout=60))

    def sent():
        posts = (each for each in backend.requests if each.method == "POST")  # LiteLLM also lists models
        # LiteLLM's SDK repeats an embedding request at the same backend, whatever num_retries says.
        return [*dict.fromkeys((key_of(each), each.path, each.json["model"]) for each in posts)]

    async def sent_for(model, text="Hello"):
        backend.requests.clear()
        messages = [{"role": "user", "content": text}]
        path, body = (EMBEDDINGS, {"input": text}) if model == "embed" else (CHAT, {"messages": messages})
        reply = await client.post(path, json={"model": model, **body}, headers=MASTER)
        assert reply.status_code == 200, reply.text
        return sent()

    keyless = await client.post(CHAT, json={"model": "spare", "messages": HELLO})
    assert (keyless.is_error, sent()) == (True, [])
    assert gateway == "litellm" or (await client.get("/router/v1/keys", headers=MASTER)).is_success
    spread = Counter([each for number in range(200) for each in await sent_for("chat", f"Question {number}")])
    assert spread.keys() == {EAST, WEST}
    assert 115 <= spread[EAST] <= 185  # 150, give or take nearly six standard deviations
    for model, failing, expected in ROUTES:
        assert await sent_for(model) == expected, (model, failing)
