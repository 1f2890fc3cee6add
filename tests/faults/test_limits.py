"""Past a stated limit the refusal is quick, and needs little memory."""

import asyncio
import json
import threading

import psutil
import pytest

from modelyard.base.problems import InvalidFile
from modelyard.kcpps.reading import read_kcpps
from modelyard.stores.responses import SqliteResponses
from tests.support.backend import after, completion, responds, says
from tests.support.dialects import DIALECTS
from tests.support.gateway import document, provider_model
from tests.support.model_files import write_model

MB = 2**20
CHAT, MESSAGES, PREVIEW = "/v1/chat/completions", "/v1/messages", "/router/v1/config/preview"
RESPONSES = "/v1/responses"


async def endless_text():
    yield b'{"model": "m", "prompt": "'
    for _ in range(600):
        yield b"x" * MB


def too_much(large_item):
    nested = json.loads("[" * 70 + "]" * 70)
    yield CHAT, endless_text(), 413, "max_request_body_mb"
    yield PREVIEW, bytes(9 * MB), 413, "max_control_body_mb"
    yield PREVIEW, json.dumps({"put": [{"model": {"name": nested}}]}), 400, "64 levels"
    yield CHAT, b'{"model": "m", "user": "%b"}' % (rb"\ud83d" * 8 * MB), 400, "500,000"
    references = [{"type": "item_reference", "id": large_item}] * 2000
    yield RESPONSES, json.dumps({"model": "m", "input": references}), 413, "max_request_body_mb"
    images, message = ["abcd"] * 10**6, {"role": "user", "images": ["abcd"] * 1000}
    for path in ("/api/generate", "/api/v1/generate"):
        yield path, json.dumps({"model": "m", "prompt": "a", "images": images}), 400, "10,000 images"
    yield "/api/chat", json.dumps({"model": "m", "messages": [message] * 1000}), 400, "10,000 images"
    for path in (CHAT, MESSAGES):
        yield path, b'{"model": [%b1]}' % (b"{}," * 20 * MB), 413, "2,000,000"
        yield path, b'{"model": "m", "messages": ' + b"[" * MB, 400, "recursion"
        yield path, json.dumps(dict.fromkeys(range(1001))), 400, "1,000 fields"


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="limits another process")
async def test_refusals_under_a_cap_on_memory_and_processor_time(launch, backend):
    # By default the largest of these could be turned away for lack of memory, before their own limit is met.
    gateway = await launch(document(provider_model("m", backend), limits={"max_total_body_mb": 200}))
    backend.script(says("x" * MB))
    stored = (await gateway.http.post(RESPONSES, json={"model": "m", "input": "Hi"})).json()
    backend.requests.clear()
    await gateway.http.get("/router/v1/config")
    process = gateway.process
    process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + 400 * MB,) * 2)
    process.rlimit(psutil.RLIMIT_CPU, (int(sum(process.cpu_times()[:2])) + 20,) * 2)
    for path, body, status, words in too_much(stored["output"][0]["id"]):
        response = await gateway.http.post(path, content=body)
        assert (response.status_code, words in response.text) == (status, True), response.text
    assert backend.requests == []
    assert (await gateway.chat(user="x" * 30 * MB)).status_code == 200


@pytest.mark.parametrize(("stream", "words"), [(False, "over 512 MB"), (True, "one event is over 64 MB")])
async def test_a_reply_that_never_ends_is_given_up(launch, backend, stream, words):
    async def endless(served):
        await served.start_stream("text/event-stream" if stream else "application/json")
        for _ in range(600):
            await served.write(b"x" * MB)

    backend.script(endless)
    response = await (await launch(document(provider_model("m", backend)))).chat(stream=stream)
    assert (response.status_code, words in response.text) == (502, True), response.text


async def test_a_fourth_pull_is_refused_and_so_is_a_running_one_under_another_name(
    serve, hub, tmp_path, cleanup
):
    for name in "abcd":
        weights = write_model(tmp_path / name, tensors={"token_embd.weight": 1000 + ord(name)}).read_bytes()
        hub.repositories[f"maker/{name}"] = {f"{name}-Q4_K_M.gguf": weights}
    hub.faults += [lambda data: data[: len(data) // 2]] * 3
    hub.stall = threading.Event()
    gateway = await serve({})
    cleanup.callback(hub.stall.set)
    orders = ({"reference": f"maker/{name}", "install_engine": False} for name in "abcd")
    statuses = [(await gateway.http.post("/router/v1/pulls", json=order)).status_code for order in orders]
    assert statuses == [202, 202, 202, 429]
    for name, status in ((None, 202), ("other", 409)):
        again = await gateway.http.post("/router/v1/pulls", json={"reference": "maker/a", "name": name})
        assert again.status_code == status


def test_a_vast_kcpps_is_refused(tmp_path):
    (file := tmp_path / "a.kcpps").write_bytes(b"{}".ljust(50 * MB + 1))
    with pytest.raises(InvalidFile, match="at most 50 MB"):
        read_kcpps(file)


async def test_a_chain_of_responses_grows_only_to_the_largest_body(serve, backend):
    gateway = await serve(document(provider_model("m", backend), limits={"max_request_body_mb": 0.1}))
    body, statuses = {"model": "m", "input": "x" * 40_000}, []
    for _ in range(3):
        response = await gateway.http.post(RESPONSES, json=body)
        body["previous_response_id"] = response.json().get("id")
        statuses.append(response.status_code)
    assert (statuses, "Start a new conversation" in response.text) == ([200, 200, 413], True)


async def test_a_stored_response_is_read_once_however_often_it_is_named(serve, backend, monkeypatch):
    gateway = await serve(document(provider_model("m", backend)))
    stored = (await gateway.http.post(RESPONSES, json={"model": "m", "input": "Hi"})).json()
    reads, get = [], SqliteResponses.get
    monkeypatch.setattr(SqliteResponses, "get", lambda *given: reads.append(given[-1]) or get(*given))
    references = [{"type": "item_reference", "id": f"{stored['output'][0]['id']}_{each}"} for each in "abc"]
    await gateway.http.post(RESPONSES, json={"model": "m", "input": references})
    assert reads == [stored["id"]]


@pytest.mark.parametrize(
    ("path", "terms"),
    [(MESSAGES, {"tokens_per_minute": 10**9}), (MESSAGES, {"budget": 100}), (f"{MESSAGES}/count_tokens", {})],
)
async def test_a_large_request_is_read_off_the_event_loop_to_count_it(
    serve, backend, monkeypatch, path, terms
):
    gateway = await serve(document(provider_model("m", backend, pricing={"prompt_per_1m": 1})))
    key = (await gateway.http.post("/router/v1/keys", json={"name": "k", **terms})).json()["key"]
    dialect, threads = DIALECTS["messages"], []
    read = type(dialect).read_request
    monkeypatch.setattr(
        type(dialect),
        "read_request",
        lambda *given: threads.append(threading.current_thread()) or read(*given),
    )
    body = {"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": "x" * 2 * MB}]}
    assert (await gateway.http.post(path, json=body, headers={"x-api-key": key})).status_code == 200
    assert [thread is threading.main_thread() for thread in threads] == [False]


async def test_hundreds_of_models_are_listed_whole_and_a_slip_among_them_is_seen(serve, backend):
    names = [f"model-{number * 7919 % 10007}-small" for number in range(450)]
    gateway = await serve(document(*(provider_model(name, backend) for name in names)))
    assert [each["id"] for each in (await gateway.http.get("/v1/models")).json()["data"]] == names
    for slip in ("zodel-7919-small", "model-7919-smal"):
        assert '"model-7919-small"?' in (await gateway.chat(slip)).json()["error"]["message"]


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="limits another process")
@pytest.mark.parametrize("path", [CHAT, MESSAGES])
async def test_many_large_uploads_at_once_take_turns_under_a_cap_on_memory(launch, backend, path):
    async def answers(served):
        served.raw = b""
        await after(0.1, responds(completion("Hi")))(served)

    backend.default = answers
    gateway = await launch(document(provider_model("m", backend)))
    gateway.process.rlimit(psutil.RLIMIT_DATA, (gateway.process.memory_info().data + 400 * MB,) * 2)
    messages = [{"role": "user", "content": "word " * 6 * MB}]
    body = json.dumps({"model": "m", "max_tokens": 9, "messages": messages}).encode()
    replies = await asyncio.gather(*(gateway.http.post(path, content=body) for _ in range(16)))
    assert {200} <= {each.status_code for each in replies} <= {200, 503}
    assert (await gateway.chat()).status_code == 200
