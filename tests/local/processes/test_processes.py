import asyncio
import sys

import httpx
import psutil
import pytest

from modelyard.base.problems import InvalidFile
from modelyard.local import process_specs as parts
from modelyard.local.processes.workspace import Workspace
from tests.support.gateway import HELLO, eventually, write_config
from tests.support.local import answer_of, loaded, streaming, yard_of
from tests.support.process import serving
from tests.support.stand_ins import fake_model, install, is_alive


def declared(machine, **fields):
    weights = fake_model(machine.folder / "mlx.bin")
    return {
        "command": [str(machine.llama.path), "--host", "127.0.0.1", "--model", weights, "--port", "${PORT}"],
        **fields,
    }


def touch(file):
    return [sys.executable, "-c", f"open({str(file)!r}, 'w')"]


@pytest.mark.parametrize("child", [True, "stray"])
async def test_engines_and_their_children_end_when_the_gateway_is_killed(machine, tmp_path, home, child):
    machine.model("a", values={"router_run_separate": True}, has_child=child, ignores_sigterm=True)
    models = {"declared": {"mlx": declared(machine, stop_command=touch(tmp_path / "stopped"))}}
    write_config(tmp_path / "config.yaml", machine.document(models=models))
    async with serving("--config", tmp_path / "config.yaml", "--port", 0) as server:
        await server.has_said("Serving on")
        async with httpx.AsyncClient(base_url=server.url, timeout=60, trust_env=False, verify=False) as http:
            for name in ("a", "mlx"):
                answer_of(await http.post("/v1/chat/completions", json={"model": name, "messages": HELLO}))
        pids = [machine.llama.starts[0]["child"], *(start["pid"] for start in machine.llama.starts)]
        assert all(map(is_alive, pids))
    await eventually(lambda: not any(map(is_alive, pids)))
    assert (tmp_path / "stopped").exists()

    assert list((home / "cache" / "running").iterdir())
    next_gateway = Workspace()
    next_gateway.open()
    next_gateway.close()
    assert not list((home / "cache" / "running").iterdir())


def test_a_live_gateways_files_are_left_alone():
    first, second = Workspace(), Workspace()
    scratch = first.new_scratch()
    second.open()
    second.close()
    assert scratch.exists() and scratch.parents[1].stat().st_mode & 0o077 == 0
    first.close()


async def test_a_hung_engine_that_ignores_sigterm_is_killed_by_an_unload(
    machine, serve, tmp_path, monkeypatch
):
    monkeypatch.setattr(parts, "GRACE_SECONDS", 0.1)
    machine.model("a", answer_gate=tmp_path / "never", ignores_sigterm=True, has_child=True)
    gateway = await serve(machine.document(limits={"drain_timeout": "100ms"}))
    async with streaming(gateway, "a") as rest:
        await yard_of(gateway).unload()
        [start] = machine.llama.starts
        assert not is_alive(start["pid"])
        await eventually(lambda: not is_alive(start["child"]))
        assert '"error"' in await rest


async def test_a_crashed_engine_leaves_no_stray_behind(machine, serve):
    machine.model("a", has_child="stray", crash_after=1)
    gateway = await serve(machine.document())
    assert (await gateway.chat("a")).status_code == 503
    await eventually(lambda: not any(is_alive(start["child"]) for start in machine.llama.starts))


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has one loopback address")
@pytest.mark.parametrize(("family", "section"), [("llama_sdcpp", "sdcpp"), ("kobold", "kobold")])
async def test_an_engine_with_routes_that_no_key_guards_is_not_on_the_usual_address(
    machine, serve, family, section
):
    machine.model("pictures", "sdmodel", {"backend_mode": family})
    gateway = await serve(machine.document())
    assert (await gateway.http.post("/sdapi/v1/txt2img", json={"prompt": "a cat"})).status_code == 200
    [start] = machine.engines[section].starts
    [address] = [each.laddr.ip for each in psutil.Process(start["pid"]).net_connections() if not each.raddr]
    assert address.startswith("127.") and not address.startswith("127.0.")


async def test_stopping_ends_a_load_and_tells_those_who_wait(machine, serve, tmp_path):
    machine.model("a", load_gate=tmp_path / "never")
    gateway = await serve(machine.document())
    waiting = asyncio.create_task(gateway.chat("a"))
    await eventually(lambda: machine.llama.running)
    await yard_of(gateway).stop()
    assert machine.llama.running == []
    assert (await waiting).json()["error"]["code"] == "shutting_down"


async def test_a_declared_model_shares_the_scheduler(machine, serve, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    machine.model("a")
    stop = [sys.executable, "-c", "import sys; open(sys.argv[1], 'w'); sys.exit(1)", f"{tmp_path}/${{PORT}}"]
    model = declared(machine, env={"AT": "${PORT}"}, served_as="org/model", stop_command=stop)
    gateway = await serve(machine.document(models={"declared": {"mlx": model}}))
    assert (await gateway.chat("mlx")).json()["model"] == "mlx"
    [start] = machine.llama.starts
    port = start["arguments"][-1]
    assert start["environment"]["AT"] == port and "OPENAI_API_KEY" not in start["environment"]
    assert machine.llama.requests[0]["body"]["model"] == "org/model"
    await gateway.chat("a")
    assert await loaded(gateway) == machine.llama.running == ["a"]
    assert (tmp_path / port).exists()


async def test_a_declared_program_that_is_missing_is_named(machine, serve):
    model = {"command": ["no-such-engine", "${PORT}"]}
    reply = await (await serve(machine.document(models={"declared": {"x": model}}))).chat("x")
    assert reply.status_code == 503 and "there is no program no-such-engine" in reply.text


async def test_a_health_path_that_the_engine_lacks_is_named_at_once(machine, serve, caplog):
    gateway = await serve(machine.document(models={"declared": {"x": declared(machine, health_path="/up")}}))
    waiting = asyncio.create_task(gateway.chat("x"))
    await eventually(lambda: "404 to GET /up. Set models.declared.x.health_path" in caplog.text)
    waiting.cancel()


async def test_one_model_may_have_its_own_binary_and_arguments(machine, serve, tmp_path):
    fork = install("llama-server", tmp_path / "fork")
    for name in "ab":
        machine.model(name)
    override = {"binary_path": "fork/llama-server", "extra_args": ["--threads", "7"], "env": {"GPU": "1"}}
    gateway = await serve(machine.document(models={"overrides": {"a": override}}))
    for name in "ab":
        await gateway.chat(name)
    [start] = fork.starts
    assert (start["model"], start["arguments"][-2:], start["environment"]["GPU"]) == (
        "a",
        ["--threads", "7"],
        "1",
    )
    assert machine.llama.running == ["b"]


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"models": {"memory_budget": 24}}, "such as 512MB or 24GB"),
        ({"models": {"declared": {"x": {"command": "serve --port 1"}}}}, "list of arguments"),
        ({"models": {"declared": {"x": {"command": ["serve"]}}}}, "which port"),
        ({"models": {"memory_budget": "auto", "declared": {"x": {"command": ["${PORT}"]}}}}, "Set memory"),
        ({"llama": {"extra_args": ["--host=0.0.0.0"]}}, "chooses where engines listen"),
        ({"llama": {"backend_url": "http://gpu.invalid:5002"}}, "providers.models"),
    ],
)
async def test_settings_that_cannot_work_are_refused(serve, sections, words):
    with pytest.raises(InvalidFile, match=words):
        await serve(sections)
