"""The set-ups in the manual do what is said of them, with their backends pointed at ours."""

import pytest
from ruamel.yaml import YAML

from tests.support.dialects import answers
from tests.support.local import Machine
from tests.support.manual import ROOT, fences
from tests.support.plugins import ask

TOO_LONG = "Some filler. " * 20_000
PICTURE = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]


def example(name):
    return (ROOT / "examples" / name).read_text()


def block(page, index):
    return fences(ROOT / page, "yaml")[index].content


def pointed(text, **backends):
    """The document, with one backend of ours in place of each named model's."""
    document = YAML(typ="safe").load(text)
    for model in document["providers"]["models"]:
        provider = model["backend_refs"][0]["provider"]
        model["backend_refs"] = [{"provider": provider, "endpoint": backends[model["name"]].endpoint}]
    return document


def chosen(response):
    assert response.status_code == 200, response.text
    return response.headers["x-vsr-selected-model"]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
async def anthropic(start_backend):
    return await start_backend(answers("messages", calls=[]))


async def test_the_tutorial_asks_claude_only_when_it_must(serve, machine, anthropic):
    local = "SmolLM2-135M-Instruct"
    machine.model(local, values={"contextsize": 8192})
    gateway = await serve(machine.document(**pointed(block("docs/tutorial.md", 0), claude=anthropic)))
    assert chosen(await ask(gateway, model="chat")) == local
    assert chosen(await ask(gateway, model="chat", text=TOO_LONG)) == "claude"
    assert chosen(await gateway.chat("chat", messages=[{"role": "user", "content": PICTURE}])) == "claude"

    machine.model(local, values={"contextsize": 8192}, fail_load="no memory")
    assert (await gateway.http.post("/router/v1/unload")).status_code == 200
    assert chosen(await ask(gateway, model="chat", text="Something else.")) == "claude"


async def test_coding_agents_get_the_local_model_under_any_name(serve, machine, anthropic):
    machine.model("coder", values={"contextsize": 8192})
    gateway = await serve(machine.document(**pointed(example("coding-agents.yaml"), sonnet=anthropic)))
    assert chosen(await ask(gateway, "responses", model="agent")) == "coder"
    assert chosen(await ask(gateway, "messages", model="claude-haiku-4-5")) == "coder"
    thinking = {"type": "adaptive"}
    long = await ask(gateway, "messages", TOO_LONG, model="claude-opus-5", thinking=thinking)
    assert chosen(long) == "sonnet"
    assert anthropic.requests[0].json["thinking"]["type"] == "adaptive"
