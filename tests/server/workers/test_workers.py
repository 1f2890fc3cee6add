"""`serve --workers`. A connection is steered to a process by pausing the others while it is made."""

import asyncio
import contextlib
import gzip
import json
import re
import sys

import httpx
import psutil
import pytest

from modelyard.base.problems import UserError
from modelyard.config.load import load_config
from modelyard.server.access.owner_token import read_token
from modelyard.server.options import ServeOptions
from modelyard.server.workers.assignment import assign
from modelyard.server.workers.owner import Owner
from tests.support import gemini
from tests.support.accounts import priced
from tests.support.backend import chunk, fails, streams
from tests.support.clouds import AWS_VARIABLES, bedrock, bedrock_model
from tests.support.gateway import HELLO, document, events_of, eventually, provider_model, routed, write_config
from tests.support.local import Machine
from tests.support.plugins import plugin, with_plugins
from tests.support.process import serving
from tests.support.stand_ins import write_kcpps
from tests.support.valkey import running_valkey

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no workers")

LIMIT = {"providers": [{"rules": [{"name": "r", "unit": "hour", "requests_per_unit": 3}]}]}
OWN_EMBEDDER = {"embedding_config": {"backend": "openai_compatible"}, "endpoint": {"model": "small"}}


def chat(http, model="m", headers=None, **fields):
    return http.post(
        "/v1/chat/completions", json={"model": model, "messages": HELLO, **fields}, headers=headers
    )


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def is_worker(process):
    with contextlib.suppress(psutil.NoSuchProcess):  # the owner's other children come and go
        return "workers.worker" in " ".join(process.cmdline())
    return False


@contextlib.contextmanager
def paused(process):
    process.suspend()
    try:
        yield
    finally:
        process.resume()


class Pair:
    def __init__(self, server, cleanup):
        self.server, self._cleanup = server, cleanup
        self.owner = psutil.Process(server.process.pid)

    @property
    def worker(self):
        (worker,) = filter(is_worker, self.owner.children())
        return worker

    async def connect(self, *, to_owner=False):
        limits = httpx.Limits(max_connections=1, keepalive_expiry=80)
        http = httpx.AsyncClient(base_url=self.server.url, timeout=50, limits=limits, trust_env=False)
        await self._cleanup.enter_async_context(http)
        with paused(self.worker if to_owner else self.owner):
            assert (await http.get("/nowhere")).status_code in (401, 404)
        return http


@pytest.fixture
def start(cleanup, tmp_path):
    async def start(config):
        write_config(tmp_path / "config.yaml", config)
        arguments = ("-c", tmp_path / "config.yaml", "--host", "127.0.0.1", "--port", 0, "--workers", 2)
        server = await cleanup.enter_async_context(serving(*arguments))
        await server.has_said("Serving on")
        return Pair(server, cleanup)

    return start


async def test_a_worker_serves_alone_and_is_counted_wherever_one_asks(start, backend):
    pair = await start(with_plugins(backend))
    worker, owner = await pair.connect(), await pair.connect(to_owner=True)
    with paused(pair.owner):
        for model in ("m", "auto"):
            assert (await chat(worker, model)).status_code == 200
    await chat(owner)
    assert (await worker.post("/api/chat", json={"model": "m", "messages": HELLO})).status_code == 200
    for http in (worker, owner):
        counts = re.findall(r'requests_total\{model="m".*\} (\S+)', (await http.get("/metrics")).text)
        assert sorted(map(float, counts)) == [1, 3]
        listed = await http.get("/router/v1/requests")
        assert len(listed.json().get("data", ())) == 4, (listed.text, pair.server.output)
    page, head = await worker.get("/dashboard/"), await worker.head("/dashboard/")
    assert (page.content, head.status_code) == ((await owner.get("/dashboard/")).content, page.status_code)
    assert len(page.headers.get_list("x-request-id")) == 1

    backend.script(streams(chunk({"content": "Hi"}), then="stall"))
    body = {"model": "m", "messages": HELLO, "stream": True}
    async with worker.stream("POST", "/v1/chat/completions", json=body):
        (model,) = (await owner.get("/router/v1/backends")).json()["data"]
        assert (model["in_flight"], model["backends"][0]["in_flight"]) == (1, 1)


async def test_a_worker_signs_for_a_cloud_alone(start, start_backend, monkeypatch):
    for name, value in AWS_VARIABLES.items():
        monkeypatch.setenv(name, value)
    pair = await start(document(bedrock_model(await start_backend(bedrock))))
    worker = await pair.connect()
    with paused(pair.owner):
        assert (await chat(worker)).status_code == 200


async def test_a_worker_serves_geminis_clients_and_passes_on_a_key_from_the_query(start, backend):
    key = "a-key-that-is-secret"
    pair = await start(document(provider_model("org/m:7b", backend), auth={"inference_keys": [key]}))
    worker = await pair.connect()
    with paused(pair.owner):
        assert "Hello there" in (await gemini.post(worker, "org/m:7b", f"generateContent?key={key}")).text
    assert (await gemini.post(worker, "org/m:7b", f"countTokens?key={key}")).json()["totalTokens"]
    assert key not in str(pair.server.output)


async def test_a_conversation_stays_on_its_model_whichever_process_takes_a_turn(start, start_backend):
    first, second = await start_backend(), await start_backend()
    first.script(fails(503))
    pair = await start(routed([provider_model("a", first), provider_model("b", second)]))
    worker, owner = await pair.connect(), await pair.connect(to_owner=True)
    messages = [*HELLO]
    for http in (worker, owner, worker):
        with paused(pair.owner) if http is worker else contextlib.nullcontext():
            assert (await chat(http, "auto", messages=messages)).headers["x-vsr-selected-model"] == "b"
            await chat(http, "b")  # by its reply, the turn before it has wholly ended
        messages += [{"role": "assistant", "content": "Hi"}, {"role": "user", "content": "And?"}]
    messages[0] = {"role": "user", "content": "Another conversation"}
    assert (await chat(worker, "auto", messages=messages)).headers["x-vsr-selected-model"] == "a"


async def test_the_guard_is_the_same_through_a_worker(start, backend):
    pair = await start(document(provider_model("m", backend)))
    worker, owner = await pair.connect(), await pair.connect(to_owner=True)
    assert (await worker.get("/router/v1/keys", headers={"x-forwarded-for": "192.0.2.1"})).status_code == 403
    port = int(pair.server.url.rpartition(":")[2])
    (inner,) = {it.laddr.port for it in pair.owner.net_connections() if it.status == "LISTEN"} - {port}
    async with httpx.AsyncClient(trust_env=False) as stranger:
        assert (await stranger.get(f"http://127.0.0.1:{inner}/v1/models")).status_code == 403
    terms = {"name": "a", "admin": True}
    assert (await worker.post("/router/v1/keys", json=terms)).status_code == 401
    made = await worker.post("/router/v1/keys", json=terms, headers={"x-api-key": read_token()})
    admin = {"x-api-key": made.json()["key"]}
    made = await worker.post("/router/v1/keys", json={"name": "b", "requests_per_minute": 2}, headers=admin)
    key = {"x-api-key": made.json()["key"]}
    asked = [(worker, None), (worker, key), (owner, key), (worker, key)]
    assert [(await chat(http, headers=it)).status_code for http, it in asked] == [401, 200, 200, 429]
    await owner.delete("/router/v1/keys/b", headers=admin)
    assert (await chat(worker, headers=key)).status_code == 401


@pytest.mark.parametrize("has_valkey", [False, True])
async def test_a_limit_is_not_multiplied(start, backend, cleanup, tmp_path, has_valkey):
    sections = {"global": {"services": {"ratelimit": LIMIT}}}
    if has_valkey:
        sections = (await cleanup.enter_async_context(running_valkey(tmp_path))).shared(ratelimit=LIMIT)
    pair = await start(document(provider_model("m", backend), **sections))
    worker, owner = await pair.connect(), await pair.connect(to_owner=True)
    assert ("Set global.stores.valkey.url" in pair.server.output) != has_valkey
    with paused(pair.owner) if has_valkey else contextlib.nullcontext():
        assert (await chat(worker)).status_code == 200
    assert [(await chat(http)).status_code for http in (owner, worker) * 2] == [200, 200, 429, 429]


@pytest.mark.parametrize("has_valkey", [False, True])
async def test_a_models_own_limit_is_not_multiplied(start, backend, cleanup, tmp_path, has_valkey):
    sections = {"model_groups": {"g": {"models": ["m"], "fallbacks": ["spare"]}}}
    if has_valkey:
        sections |= (await cleanup.enter_async_context(running_valkey(tmp_path))).shared()
    limited = provider_model("m", backend, limits={"requests_per_minute": 2})
    pair = await start(document(limited, provider_model("spare", backend), **sections))
    worker, owner = await pair.connect(), await pair.connect(to_owner=True)
    with paused(pair.owner) if has_valkey else contextlib.nullcontext():
        assert (await chat(worker, "g")).status_code == 200
    assert [(await chat(http)).status_code for http in (owner, worker)] == [200, 429]
    assert (await chat(worker, "g")).headers["x-vsr-selected-model"] == "spare"


async def test_a_private_decision_with_a_local_model_binds_a_named_model(start, backend, tmp_path):
    (machine := Machine(tmp_path)).model("small")
    rule = {"operator": "AND", "conditions": [{"type": "keyword", "name": "k"}]}
    private = {"name": "p", "private_only": True, "rules": rule, "modelRefs": [{"model": "small"}]}
    routing = {"signals": {"keywords": [{"name": "k", "keywords": ["hello"]}]}, "decisions": [private]}
    pair = await start(machine.document(**document(provider_model("m", backend), routing=routing)))
    assert ((await chat(await pair.connect())).status_code, backend.requests) == (403, [])


@pytest.mark.engine
async def test_an_engine_has_one_owner(start, tmp_path, llama_server, chat_gguf):
    write_kcpps(tmp_path / "kcpps", "small", model_param=chat_gguf, contextsize=512, threads=1)
    routing = {"decisions": [{"name": "all", "modelRefs": [{"model": "small"}]}]}
    engine = {"backend": {"mode": "llama_sdcpp"}, "llama": {"binary_path": str(llama_server)}}
    pair = await start({**engine, "routing": routing})
    worker, owner = await pair.connect(), await pair.connect(to_owner=True)
    asked = chat(worker, "auto", max_tokens=3, stream=True), chat(owner, "small", max_tokens=3)
    streamed, whole = await asyncio.gather(*asked)
    assert (events_of(streamed)[-1], whole.json()["model"]) == ("[DONE]", "small")
    status = (await worker.get("/router/v1/runtimes")).json()
    assert ([event["model"] for event in status["events"]], pair.worker.children()) == (["small"], [])


async def test_a_hang_up_passes_through_to_the_backend(start, backend):
    pair = await start(document(provider_model("m", backend)))
    backend.script(streams(chunk({"content": "Hi"}), then="stall"))
    worker = await pair.connect()
    async with worker.stream("POST", "/api/chat", json={"model": "m", "messages": HELLO}) as response:
        assert json.loads(await anext(response.aiter_lines()))["message"]["content"] == "Hi"
    await eventually(backend.requests[0].hung_up.is_set)


async def test_reloads_reach_workers_and_a_dead_one_returns_on_the_last_good_config(start, backend, tmp_path):
    pair = await start(document(provider_model("m", backend)))
    worker = await pair.connect()
    write_config(tmp_path / "config.yaml", document(provider_model("n", backend)))
    async with asyncio.timeout(30):
        while (await chat(worker)).status_code != 404:
            await asyncio.sleep(0.05)
    write_config(tmp_path / "config.yaml", "providers: [")
    await pair.server.has_said("was refused")
    pair.worker.kill()
    await pair.server.has_said("is started again")
    # A second thread means that it has loaded its code, so the owner has long since sent its orders.
    await eventually(lambda: any(is_worker(it) and it.num_threads() > 1 for it in pair.owner.children()), 60)
    second = pair.worker
    worker = await pair.connect()
    with paused(pair.owner):
        assert (await chat(worker, "n")).status_code == 200
    pair.owner.kill()
    await eventually(lambda: has_ended(second))


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/api/chat"])
async def test_a_stream_that_outlasts_the_drain_ends_in_an_error(start, backend, path):
    pair = await start(document(provider_model("m", backend), limits={"drain_timeout": "50ms"}))
    backend.script(streams(chunk({"content": "Once"}), then="stall"))
    worker = await pair.connect()
    async with worker.stream("POST", path, json={"model": "m", "messages": HELLO, "stream": True}) as reply:
        pair.owner.terminate()
        assert b"The gateway stopped" in await reply.aread()
    assert await pair.server.process.wait() == 0
    await eventually(lambda: "shutting_down" in pair.server.output, timeout=5)
    assert pair.server.output.count("shutting_down") == 1


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/api/chat"])
async def test_sigterm_drains_every_process(start, backend, path):
    pair, may_answer = await start(document(provider_model("m", backend))), asyncio.Event()
    usual, process = backend.default, pair.worker

    async def slowly(served):
        await may_answer.wait()
        await usual(served)

    backend.script(slowly)
    worker = await pair.connect()
    asking = asyncio.create_task(worker.post(path, json={"model": "m", "messages": HELLO}))
    await eventually(lambda: backend.requests)
    pair.owner.terminate()
    process.terminate()  # as a service manager does
    await eventually(lambda: not any(it.status == "LISTEN" for it in process.net_connections()))
    may_answer.set()
    assert ((await asking).status_code, await pair.server.process.wait()) == (200, 0)
    assert has_ended(process)
    assert "Traceback" not in pair.server.output


@pytest.mark.parametrize(
    ("plugins", "decision", "reason"),
    [
        ([plugin("response_cache", mode="exact")], None, "response cache"),
        ([plugin("router_replay")], None, "replays"),
        ([], {"modelRefs": [{"model": "m"}, {"model": "small"}]}, "local models"),
    ],
)
async def test_routing_stays_with_the_owner_if_it_needs_its_state(
    serve, backend, tmp_path, plugins, decision, reason
):
    machine = Machine(tmp_path)
    machine.model("small")
    gateway = await serve(with_plugins(backend, *plugins, decision=decision) | machine.document())
    assignment, note = assign(gateway.service.gateway)
    assert (assignment.names, reason in note) == ({"m"}, True)


async def test_a_word_that_only_equals_a_local_models_name_leaves_routing_spread(serve, backend, tmp_path):
    machine = Machine(tmp_path)
    machine.model("small")
    gateway = await serve(with_plugins(backend, decision={"description": "small"}) | machine.document())
    assignment, note = assign(gateway.service.gateway)
    assert ("auto" in assignment.names, note) == (True, None)


@pytest.mark.parametrize(
    "sections",
    [
        {"providers": {"defaults": {"model": "small"}}},
        {"routing": {"decisions": [{"name": "d", "action": {"type": "route", "destination": "small"}}]}},
        {"routing": {"signals": {"safety": [{"name": "s", "model": "small"}]}}},
        {"routing": {"signals": {"safety": [{"name": "s", "hazard": {"model": "small"}}]}}},
        {
            "global": {
                "model_catalog": {"deployments": {"d": {"provider": "http", "external_model": "small"}}}
            }
        },
        {"global": {"model_catalog": {"embeddings": {"semantic": OWN_EMBEDDER}}}},
    ],
)
def test_the_config_lists_the_models_that_routing_may_call(tmp_path, sections):
    machine = Machine(tmp_path)
    machine.model("small")
    write_config(tmp_path / "config.yaml", machine.document() | sections)
    assert load_config(tmp_path / "config.yaml").named_models == {"small"}


def test_envoy_mode_is_refused():
    with pytest.raises(UserError, match="Run several replicas"):
        Owner(ServeOptions(gateway="extproc"), 2)


async def test_a_compressed_request_is_served_whichever_process_it_reaches(start, backend):
    pair = await start(document(provider_model("m", backend)))
    body = gzip.compress(json.dumps({"model": "m", "messages": HELLO}).encode())
    for http in (await pair.connect(), await pair.connect(to_owner=True)):
        reply = await http.post("/v1/chat/completions", content=body, headers={"content-encoding": "gzip"})
        assert "Hello there" in reply.text


async def test_a_worker_serves_the_same_route_under_another_prefix_alone(start, backend):
    pair = await start(document(provider_model("m", backend)))
    worker = await pair.connect()
    with paused(pair.owner):
        reply = await worker.post("/openai/v1/chat/completions", json={"model": "m", "messages": HELLO})
    assert "Hello there" in reply.text


@pytest.mark.parametrize("has_valkey", [False, True])
async def test_a_team_holds_in_every_process(start, backend, cleanup, tmp_path, has_valkey):
    sections = (await cleanup.enter_async_context(running_valkey(tmp_path))).shared() if has_valkey else {}
    pair = await start(document(priced("m", backend), auth={"admin_keys": ["root"]}, **sections))
    worker, owner, admin = await pair.connect(), await pair.connect(to_owner=True), {"x-api-key": "root"}
    await worker.post("/router/v1/teams", json={"name": "ml", "budget": 1000}, headers=admin)
    made = await worker.post("/router/v1/keys", json={"name": "ana", "team": "ml"}, headers=admin)
    key = {"x-api-key": made.json()["key"]}
    with paused(pair.owner) if has_valkey else contextlib.nullcontext():
        assert (await chat(worker, headers=key, user="eve")).status_code == 200
    assert (await chat(owner, headers=key)).status_code == 200
    assert (await worker.get("/v1/key", headers=key)).json()["team"]["spent"] == 0.018
    usage = await owner.get("/router/v1/usage?by=end_user&team=ml", headers=admin)
    assert [(row["end_user"], row["requests"]) for row in usage.json()["data"]] == [("eve", 1)]
    await owner.patch("/router/v1/teams/ml", json={"models": ["other"]}, headers=admin)
    assert (await chat(worker, headers=key)).status_code == 403
