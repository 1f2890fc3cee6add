import asyncio
import contextlib
import json
import re

import httpx
import pytest

from modelyard.base.folders import store_folder
from modelyard.stores.usage import UsageQuery, UsageStore
from modelyard.telemetry import engine_logs
from tests.support.gateway import HELLO, document, eventually, provider_model, write_config
from tests.support.local import Machine
from tests.support.process import serving
from tests.support.stand_ins import write_kcpps

UNRULY = "x\n12:00:00 200 POST forged \x1b[2J\u202e"


@pytest.fixture
def served(tmp_path, backend):
    @contextlib.asynccontextmanager
    async def start(**logging):
        write_config(tmp_path / "config.yaml", document(provider_model("m", backend), logging=logging))
        async with serving("-c", tmp_path / "config.yaml", "--port", 0) as server:
            await server.has_said("Try it")
            async with httpx.AsyncClient(base_url=server.url, timeout=60) as http:
                server.http = http
                server.chat = lambda model, request_id: http.post(
                    "/v1/chat/completions?key=in-the-query",
                    json={"model": model, "messages": HELLO},
                    headers={"x-request-id": request_id},
                )
                yield server

    return start


async def test_each_request_has_one_line_in_which_text_stays_text(served):
    async with served() as server:
        await server.http.get("/health")
        await server.chat("m", "first")
        await server.http.get("/a%0Ab%1B?key=in-the-query")
        await server.chat(UNRULY, b"odd\t\x9b last")
        await server.has_said("last")
    plain, lost, refused = server.output.splitlines()[-3:]
    # On a busy machine even a remote model's request may have waited a millisecond.
    assert re.fullmatch(
        r"\S+ 200 POST /v1/chat/completions m \S+ in=5 out=2 key=- (waited=\S+ )?id=first", plain
    )
    assert (lost.split()[1], refused.isprintable(), f"asked={UNRULY!r}" in refused) == ("404", True, True)
    assert "/health" not in server.output and "in-the-query" not in server.output
    assert "Local models run on" not in server.output  # there are none


async def test_in_json_every_entry_is_json(served):
    write_kcpps(store_folder(), "local", model_param="local.gguf")  # so that start-up logs something
    async with served(format="json") as server:
        await server.chat(UNRULY, "last")
        await server.has_said("last")
    first, *_, last = (json.loads(line) for line in server.output.split("\n") if line.startswith("{"))
    assert (first["level"], last["id"], last["requested_model"]) == ("info", "last", UNRULY)


@pytest.mark.parametrize(("mode", "tells_of_the_start"), [("startup_only", True), ("quiet", False)])
async def test_the_quieter_modes(served, mode, tells_of_the_start):
    write_kcpps(store_folder(), "local", model_param="local.gguf")
    async with served(mode=mode) as server:
        await server.chat("m", "unlogged")
        server.process.terminate()
        await server.process.wait()
    assert ("Local models run on" in server.output) == tells_of_the_start
    assert "unlogged" not in server.output and "Stopping" not in server.output


async def test_usage_reaches_the_disk_unasked_and_survives_a_kill(served, cleanup):
    cleanup.push_async_callback((store := UsageStore()).close)
    async with served() as server, asyncio.timeout(60):
        await server.chat("m", "one")
        while not await store.recent():
            await asyncio.sleep(0.05)
    assert (await store.summary(UsageQuery(0), (), 1))[0].totals.input_tokens == 5


async def test_engine_output_is_kept_on_disk_only_if_asked(serve, tmp_path):
    machine = Machine(tmp_path)
    for name in "ab":
        machine.model(name, fail_load="bad \x1b[2J magic")
    gateway = await serve(machine.document())
    await gateway.chat("a")
    await gateway.reload(machine.document(logging={"backend_logs_to_disk": True}))
    await gateway.chat("b")
    file = engine_logs.log_file("b")
    await eventually(lambda: file.exists() and "bad \\x1b[2J magic" in file.read_text())
    assert not engine_logs.log_file("a").exists()


def test_engine_logs_have_limits_and_stay_in_their_folder(monkeypatch, home):
    monkeypatch.setattr(engine_logs, "LARGEST_FILE", 100)
    monkeypatch.setattr(engine_logs, "MOST_FILES", 5)
    engine_logs.keep_on_disk(True)
    for number in range(200):
        engine_logs.note_engine_line(f"../model {number // 20}", "a line")
    engine_logs.keep_on_disk(False)
    files = [file for file in home.rglob("*") if file.is_file()]
    assert (len(files) <= 5, {file.parent.name for file in files}) == (True, {"logs"})
    assert max(file.stat().st_size for file in files) < 130
