"""`modelyard run` with a prompt or piped input."""

import base64
import contextlib
import subprocess

import pytest

from modelyard.cli.chat.images import attach_images
from modelyard.cli.connect.client import GatewayClient, NoGateway
from tests.support.accounts import records
from tests.support.backend import chunk, fails, says, sse, streams
from tests.support.commands import modelyard
from tests.support.gateway import document, eventually, provider_model, routed

PNG = b"\x89PNG\r\n\x1a\n"


@pytest.fixture
async def gateway(serve, backend, monkeypatch):
    running = await serve(routed([provider_model("m", backend)]))
    monkeypatch.setenv("MODELYARD_URL", running.url)
    return running


@pytest.mark.parametrize("model", ["m", "auto", "m:latest"])
async def test_the_answer_is_printed_alone(gateway, backend, model):
    pieces = [{"reasoning_content": "Hm."}, {"content": "\n\n**北"}, {"content": "京**"}]
    backend.script(streams(*map(chunk, pieces), chunk({}, "stop"), sse("[DONE]")))
    ended = await modelyard("run", model, "Which", "city?")
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "**北京**\n", "")
    assert backend.requests[0].json["messages"] == [{"role": "user", "content": "Which city?"}]


async def test_looking_for_a_model_to_pull_records_no_failed_request(gateway, backend):
    backend.script(says("Yes"))
    assert "Pulling it failed" in (await modelyard("run", "no such/model!", "Hello")).stderr
    await modelyard("run", "m", "Hello")
    assert [record["status"] for record in await records(gateway, 1)] == [200]


async def test_piped_text_comes_before_the_prompt_and_attaches_no_file(gateway, backend, tmp_path):
    (secret := tmp_path / "secret.png").write_bytes(PNG)
    piped = f"\ufeffé\r\n{secret}\r\n".encode()
    ended = await modelyard("run", "auto", "Sum up", "--system", "Be brief", "--speed", piped=piped)
    assert [it["content"] for it in backend.requests[0].json["messages"]] == [
        "Be brief",
        f"é\n{secret}\n\nSum up",
    ]
    assert ended.stderr.startswith("m: first token after") and "5 tokens in, 2 out" in ended.stderr


async def test_the_first_word_waits_for_no_library(gateway):
    ended = await modelyard("run", "m", "Hi", PYTHONPROFILEIMPORTTIME=1)
    imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert ended.returncode == 0 and "urllib.request" in imported
    assert imported.isdisjoint({"typer", "rich", "pydantic", "httpx2", "msgspec", "asyncio"})


@pytest.mark.parametrize(
    ("behaviour", "piped", "printed", "said"),
    [
        (streams(chunk({"content": "Half"}), then="reset"), b"Hi", "Half\n", "broke off"),
        (fails(400, "No such parameter"), b"Hi", "", "No such parameter"),
        (says("Unused"), b" \n", "", "The prompt is empty"),
        (says("Unused"), PNG, "", "not UTF-8"),
    ],
)
async def test_a_failure_is_reported(gateway, backend, behaviour, piped, printed, said):
    backend.script(behaviour)
    ended = await modelyard("run", "m", piped=piped)
    assert (ended.returncode, ended.stdout) == (1, printed)
    assert said in ended.stderr and "Traceback" not in ended.stderr


async def test_the_owner_needs_no_key_and_a_stranger_does(serve, backend, tmp_path):
    gateway = await serve(document(provider_model("m", backend), auth={"inference_keys": ["the-key"]}))
    line = ("run", "m", "Hi", "--url", gateway.url)
    assert (await modelyard(*line)).returncode == 0
    stranger = {"MODELYARD_HOME": tmp_path / "other"}
    assert "MODELYARD_API_KEY" in (await modelyard(*line, **stranger)).stderr
    assert (await modelyard(*line, **stranger, MODELYARD_API_KEY="the-key")).returncode == 0


async def test_an_image_reaches_the_model(gateway, backend, tmp_path):
    (file := tmp_path / "really a png.JPG").write_bytes(PNG)
    await modelyard("run", "m", f"What is in {file}?")
    image, text = backend.requests[0].json["messages"][0]["content"]
    assert image["image_url"]["url"] == f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
    assert text["text"].startswith("What is in")


@pytest.mark.parametrize(
    ("prompt", "count"),
    [
        ("a.png", 1),
        ("Compare ./a.png, a.png and '{folder}/it'\\''s mine.png'", 2),
        ('See "{folder}/it\'s mine.png".', 1),
        ("{folder}/it\\'s\\ mine.png here", 1),
        ("file://{folder}/it%27s%20mine.png", 1),
        ("(~/a.png)", 1),
        ("Why is missing.png or https://example.com/a.png broken?", 0),
        ("x" * 5000 + "\0.png", 0),
    ],
    ids=range(8),
)
def test_paths_are_found_as_terminals_write_them(tmp_path, monkeypatch, prompt, count):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("a.png", "it's mine.png"):
        (tmp_path / name).write_bytes(PNG)
    assert len(attach_images(prompt.format(folder=tmp_path))) == count


async def test_auto_without_routing_says_what_to_do(serve, backend):
    running = await serve(document(provider_model("m", backend)))
    ended = await modelyard("run", "auto", "Hi", MODELYARD_URL=running.url)
    assert (ended.returncode, ended.stdout, backend.requests) == (1, "", [])
    assert "Name a model that `modelyard list` shows" in ended.stderr


async def test_a_llama_server_at_the_address_does_not_answer_in_the_models_place(
    free_address, llama_server, chat_gguf
):
    line = [llama_server, "--model", chat_gguf, "--ctx-size", "256", "--port", str(free_address.port)]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            await eventually(lambda: is_healthy(free_address))
            ended = await modelyard("run", "maker/Another", "Hello")
        finally:
            server.kill()
    assert (ended.returncode, ended.stdout) == (1, "")
    assert "is not a modelyard gateway" in ended.stderr


def is_healthy(address):
    with contextlib.suppress(NoGateway), GatewayClient(address).send("/health") as response:
        return response.status == 200
