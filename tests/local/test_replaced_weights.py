from pathlib import Path

import pytest

from tests.support.cluster import Cluster, until
from tests.support.gateway import eventually, running_gateway
from tests.support.local import Machine, answer_of, loaded, yard_of
from tests.support.stand_ins import fake_model


@pytest.mark.parametrize("was_looked_at", [False, True])
async def test_weights_moved_over_a_loaded_models_file_are_loaded(tmp_path, was_looked_at):
    machine = Machine(tmp_path)
    machine.model("llm")
    other = fake_model(tmp_path / "other" / "llm.gguf", tokens=2)
    async with running_gateway(tmp_path / "config.yaml", machine.document()) as gateway:
        before = answer_of(await gateway.chat("llm"))
        if was_looked_at:
            await yard_of(gateway).refresh()
        Path(other).replace(tmp_path / "weights" / "llm.gguf")
        await eventually(lambda: not yard_of(gateway).supervisor.processes)
        assert answer_of(await gateway.chat("llm")) != before
        await yard_of(gateway).refresh()
        assert (await loaded(gateway), len(machine.llama.starts)) == (["llm"], 2)


async def test_a_file_whose_content_stays_or_that_goes_unloads_nothing(tmp_path):
    machine, weights = Machine(tmp_path), tmp_path / "weights" / "llm.gguf"
    machine.model("llm")
    async with running_gateway(tmp_path / "config.yaml", machine.document()) as gateway:
        answer_of(await gateway.chat("llm"))
        await yard_of(gateway).refresh()
        for change in (lambda: weights.chmod(0o600), weights.unlink):
            change()
            await yard_of(gateway).refresh()
            assert await loaded(gateway) == ["llm"]


async def test_a_node_answers_from_the_weights_that_its_new_id_stands_for(tmp_path, cleanup):
    cluster = Cluster(tmp_path, cleanup)
    cluster.a.model("llm")
    cluster.b.model("llm", tokens=2)
    master = await cluster.start()
    before, wanted = [answer_of(await master.chat(name)) for name in ("llm", "llm-2")]
    other = fake_model(tmp_path / "other" / "llm.gguf", tokens=2)
    Path(other).replace(cluster.a.folder / "weights" / "llm.gguf")

    async def has_joined():
        return len(set(ids := (await cluster.public_ids()).values())) == 1 and None not in ids

    await until(has_joined)
    assert answer_of(await cluster.a.chat("llm")) == wanted != before
