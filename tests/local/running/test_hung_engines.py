import asyncio
import os
import signal
import sys

import psutil
import pytest

from modelyard.local import declared
from modelyard.local import process_specs as parts
from modelyard.local.machine import hardware
from modelyard.local.running import engine_process as run
from modelyard.local.running import watchdog
from tests.support.gateway import eventually
from tests.support.local import answer_of, loaded, streaming, yard_of
from tests.support.stand_ins import is_alive, write_kcpps

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGSTOP")

# One request at a time, so that a probe waits behind a chat. Its argument is what it does for a chat.
_SERIAL_ENGINE = """
import http.server, sys, time
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(b'{"choices": [{"index": 0, "message": {"content": "done"}}]}')
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        end = time.monotonic() + 1.5
        exec(sys.argv[1])
        self.do_GET()
    def log_message(self, *_): pass
http.server.HTTPServer(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])), Handler).serve_forever(99)
"""


@pytest.fixture(autouse=True)
def quick_watchdog(monkeypatch):
    monkeypatch.setattr(watchdog, "_LOOK_SECONDS", 0.1)
    monkeypatch.setattr(run, "this_machine", lambda: hardware.Hardware(2**33, 2**33))
    monkeypatch.setattr(parts, "GRACE_SECONDS", 600)  # a test would time out if this were waited for


def serial(work):
    return {
        "models": {
            "declared": {"a": {"command": [sys.executable, "-c", _SERIAL_ENGINE, work, "--port", "${PORT}"]}}
        }
    }


@pytest.fixture
def probes_are_always_answered(monkeypatch):
    """Treat a declared engine like the built-in ones."""
    monkeypatch.setattr(declared, "Probes", lambda path, answers_while_busy: watchdog.Probes(path, True))


def suspend(gateway):
    [pid] = [each.child.pid for each in yard_of(gateway).supervisor.processes.values()]
    os.kill(pid, signal.SIGSTOP)
    return pid


async def test_an_idle_engine_that_is_suspended_is_replaced(machine, serve):
    machine.model("a")
    gateway = await serve(machine.document())
    await gateway.chat("a")
    pid = suspend(gateway)
    await eventually(lambda: not is_alive(pid))
    assert await loaded(gateway) == []
    assert answer_of(await gateway.chat("a")) == "a 1 2"


@pytest.mark.parametrize("stream", [False, True])
async def test_the_request_that_meets_a_hung_engine_is_answered_by_the_next(machine, serve, stream):
    machine.model("a")
    gateway = await serve(machine.document())
    await gateway.chat("a")
    pid = suspend(gateway)
    await eventually(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    reply = await gateway.chat("a", stream=stream)
    assert reply.status_code == 200 and '"error"' not in reply.text
    assert not is_alive(pid)


async def test_a_stream_on_a_suspended_engine_is_told_and_the_swap_goes_on(machine, serve, tmp_path):
    machine.model("a", answer_gate=tmp_path / "never")
    machine.model("b")
    gateway = await serve(machine.document())
    async with streaming(gateway, "a") as rest:
        suspend(gateway)
        assert answer_of(await gateway.chat("b")) == "b 1 2"
        assert "llama.cpp was suspended" in await rest


async def test_a_load_that_is_suspended_fails(machine, serve, tmp_path):
    machine.model("a", load_gate=tmp_path / "never")
    gateway = await serve(machine.document())
    waiting = asyncio.create_task(gateway.chat("a"))
    await eventually(lambda: machine.llama.running)
    suspend(gateway)
    assert "was suspended" in (await waiting).text


@pytest.mark.engine
async def test_a_swap_does_not_wait_to_save_a_suspended_llama_servers_slots(
    serve, tmp_path, llama_server, chat_gguf, monkeypatch
):
    monkeypatch.setattr("modelyard.local.running.prompt_cache._LONGEST_SECONDS", 600)
    for name, context in {"a": 512, "b": 256}.items():
        write_kcpps(tmp_path / "kcpps", name, model_param=chat_gguf, threads=1, contextsize=context)
    gateway = await serve({"backend": {"mode": "llama_sdcpp"}, "llama": {"binary_path": str(llama_server)}})
    await gateway.chat("a", max_tokens=1)
    pid = suspend(gateway)
    assert (await gateway.chat("b", max_tokens=1)).status_code == 200
    assert not is_alive(pid)


async def test_a_deadlocked_engine_is_ended(serve, probes_are_always_answered):
    reply = await (await serve(serial("time.sleep(600)"))).chat("a")
    assert reply.status_code == 503 and "stopped responding" in reply.text


async def test_a_deadlocked_declared_engine_is_ended_once_its_client_has_left(serve):
    gateway = await serve({**serial("time.sleep(600)"), "limits": {"silence_timeout": "1s"}})
    assert (await gateway.chat("a")).status_code == 504
    await eventually(lambda: not yard_of(gateway).supervisor.processes)


@pytest.fixture
def stuck(monkeypatch):
    """Threads answer /health, and the chat and /slots wait for ever."""
    monkeypatch.setattr(declared, "Probes", lambda path, **_: watchdog.Probes(path, True, "/slots"))
    document = serial("time.sleep(600)")
    command = document["models"]["declared"]["a"]["command"]
    command[2] = (
        command[2]
        .replace("server.HTTPServer", "server.ThreadingHTTPServer")
        .replace("do_GET(self):", "do_GET(self):\n        time.sleep(600 * (self.path == '/slots'))")
    )
    return document


async def test_an_engine_whose_queue_is_stuck_is_ended_though_it_says_it_is_well(serve, stuck, monkeypatch):
    monkeypatch.setattr(watchdog, "_LOOKS_BETWEEN_IDLE_PROBES", 2)
    monkeypatch.setattr(watchdog, "_LOOKS_WITH_A_STUCK_QUEUE", 3)
    assert "stopped responding" in (await (await serve(stuck)).chat("a")).text


async def test_a_swap_does_not_wait_long_for_a_stuck_queue(serve, stuck, monkeypatch):
    monkeypatch.setattr(watchdog, "_LOOKS_WITH_A_STUCK_QUEUE", 6000)
    stuck["models"]["declared"]["b"] = serial("pass")["models"]["declared"]["a"]
    gateway = await serve(stuck)
    first = asyncio.create_task(gateway.chat("a"))
    await eventually(lambda: any(each.users for each in yard_of(gateway).supervisor.processes))
    assert answer_of(await gateway.chat("b")) == "done"
    first.cancel()


@pytest.mark.parametrize(
    "work",
    [
        "while time.monotonic() < end: pass",
        "while time.monotonic() < end: print('step', flush=True); time.sleep(0.05)",
        "import os\nif os.fork(): os.wait()\nelse:\n while time.monotonic() < end: pass\n os._exit(0)",
    ],
    ids=["computes", "prints", "its child computes"],
)
async def test_an_engine_too_busy_to_answer_probes_is_left_alone(serve, probes_are_always_answered, work):
    assert answer_of(await (await serve(serial(work))).chat("a")) == "done"


async def test_a_declared_engine_that_waits_in_silence_is_left_alone(serve):
    assert answer_of(await (await serve(serial("time.sleep(1.5)"))).chat("a")) == "done"


async def test_a_slow_engine_that_answers_probes_is_left_alone(machine, serve):
    machine.model("a", tokens=1, token_seconds=1.5)
    assert answer_of(await (await serve(machine.document())).chat("a")) == "a"
