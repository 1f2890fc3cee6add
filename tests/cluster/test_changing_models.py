"""A name keeps its meaning while the files behind it change."""

import asyncio
import json

import pytest

from modelyard.cluster.home import Home
from modelyard.cluster.master import Master
from modelyard.cluster.node import Node
from tests.support.cluster import until
from tests.support.gateway import eventually, provider_model
from tests.support.local import answer_of, yard_of
from tests.support.stand_ins import fake_model, write_kcpps


@pytest.fixture
def unnoticed(monkeypatch):
    """From the call on, the master learns of a change only from a refusal."""

    def stop_watching():
        check, refresh = Node.check, Home.refresh

        async def check_unless_watching(node):
            if "watch" not in asyncio.current_task().get_coro().__name__:
                await check(node)

        async def refresh_unless_watching(home, age):
            if "watch" not in asyncio.current_task().get_coro().__name__:
                await refresh(home, age)

        monkeypatch.setattr(Node, "check", check_unless_watching)
        monkeypatch.setattr(Home, "refresh", refresh_unless_watching)

    return stop_watching


async def change(machine, what):
    if what == "weights":
        machine.model("llm", tokens=2)
    else:
        write_kcpps(
            machine.folder / "kcpps", "llm", model_param=fake_model(machine.folder / "x.gguf"), threads=2
        )
    await yard_of(machine.gateway).refresh()


@pytest.mark.parametrize(("edited", "what"), [("a", "weights"), ("a", "config"), ("master", "weights")])
async def test_an_edited_holder_never_answers_under_the_shared_id(cluster, unnoticed, edited, what):
    machine = getattr(cluster, edited)
    machine.model("llm")
    cluster.b.model("llm")
    master = await cluster.start()
    assert (await master.http.post("/router/v1/load", json={"model": "llm", "node_id": edited})).is_success
    unnoticed()
    await change(machine, what)
    answers = await asyncio.gather(*(master.chat("llm") for _ in range(4)))
    assert set(map(answer_of, answers)) == {"llm 1 2"}
    assert machine.llama.requests == []


async def test_an_edit_by_every_holder_fails_no_request(cluster, unnoticed):
    for machine in (cluster.a, cluster.b):
        machine.model("llm")
    master = await cluster.start()
    unnoticed()
    for machine in (cluster.a, cluster.b):
        await change(machine, "config")
    assert answer_of(await master.chat("llm")) == "x 1 2"


async def test_a_config_without_its_weights_does_not_take_the_id(cluster):
    file, master = cluster.a.model("llm"), cluster.master
    weights = master.folder / "llm.gguf"
    write_kcpps(master.folder / "kcpps", "llm", **json.loads(file.read_text()) | {"model_param": weights})
    await master.start()
    assert "there is no such file" in (await master.chat("llm")).text
    await cluster.a.start()

    async def has_ids(on_master):
        return await cluster.public_ids() == {("master", "llm"): on_master, ("a", "llm"): "llm"}

    await until(lambda: has_ids(None))
    assert answer_of(await master.chat("llm")) == "llm 1 2"
    fake_model(weights)
    await until(lambda: has_ids("llm"))


async def test_a_nodes_unreadable_config_is_explained_and_no_provider_stands_in(cluster, backend):
    file = cluster.a.model("gpt-oss")
    text = file.read_text()
    file.write_text(text[:-3])
    await cluster.a.start()
    master = cluster.master
    await master.start(providers={"models": [provider_model("gpt-*", backend, provider_model_id="*")]})
    await eventually(lambda: "gpt-oss" in master.gateway.service.gateway.cluster.registry.groups)
    for response in (
        await master.chat("gpt-oss"),
        await master.http.post("/router/v1/load", json={"model": "gpt-oss"}),
    ):
        assert (response.status_code, "gpt-oss.kcpps:" in response.text) == (503, True)
    assert backend.requests == []
    assert "gpt-oss" not in (await master.http.get("/v1/models")).text
    file.write_text(text)

    async def answers():
        return (await master.chat("gpt-oss")).status_code == 200

    await until(answers)


async def test_no_client_sees_a_name_before_it_is_stored(cluster, backend, monkeypatch):
    cluster.a.model("gpt-oss")
    master = await cluster.start(
        providers={"models": [provider_model("gpt-*", backend, provider_model_id="*")]}
    )
    is_saving, may_save, save = asyncio.Event(), asyncio.Event(), Master._save

    async def save_slowly(self, file, content):
        if b"gpt-new" in content:
            is_saving.set()
            await may_save.wait()
        await save(self, file, content)

    monkeypatch.setattr(Master, "_save", save_slowly)
    cluster.b.model("gpt-new")
    await is_saving.wait()
    assert "gpt-new" not in (await master.http.get("/v1/models")).text
    assert ((await master.chat("gpt-new")).status_code, backend.requests) == (503, [])
    assert answer_of(await master.chat("gpt-oss")) == "gpt-oss 1 2"
    may_save.set()
    await cluster.until_named()
    assert answer_of(await master.chat("gpt-new")) == "gpt-new 1 2"
