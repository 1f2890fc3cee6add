import pytest

from modelyard.base.problems import UserError
from modelyard.cluster.naming.known_nodes import read_known_nodes
from tests.support.cluster import until
from tests.support.gateway import provider_model
from tests.support.local import answer_of


async def test_a_provider_never_gets_the_prompt_of_a_node_that_is_away(cluster, backend):
    cluster.a.model("gpt-oss-20b")
    sections = {"providers": {"models": [provider_model("gpt-*", backend, provider_model_id="*")]}}
    master = await cluster.start(**sections)
    await cluster.a.stop()
    for _ in range(2):
        await master.stop()
        await master.start(**sections)
        assert (await master.chat("gpt-oss-20b")).status_code == 503
    token = {"token": "another-token-9d2e71c04a"}
    assert await master.gateway.reload(master.config(cluster=token, **sections))
    assert (await master.chat("gpt-oss-20b")).status_code == 503
    assert backend.requests == []
    assert (await master.chat("gpt-5")).status_code == 200
    await cluster.a.start(cluster=token)
    await cluster.until_up("a")
    assert answer_of(await master.chat("gpt-oss-20b")) == "gpt-oss-20b 1 2"


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/api/generate", "llm:latest"),
        ("/v1/completions", "llm:latest"),
        ("/api/v1/generate", "koboldcpp/llm"),
    ],
)
async def test_a_pattern_does_not_take_a_nodes_model_as_a_client_spells_it(cluster, backend, path, name):
    cluster.a.model("llm")
    master = await cluster.start(providers={"models": [provider_model("*", backend, provider_model_id="*")]})
    body = {"model": name, "prompt": "Hi", "stream": False}
    assert "llm 1 2" in (await master.http.post(path, json=body)).text
    await cluster.a.stop()
    assert ((await master.http.post(path, json=body)).status_code, backend.requests) == (503, [])
    await master.http.post(path, json=body | {"model": name.replace("llm", "hosted")})
    assert len(backend.requests) == 1


async def test_one_machine_takes_the_latest_tag_on_any_api(cluster, backend):
    cluster.a.model("llm")
    await cluster.a.start(providers={"models": [provider_model("*", backend, provider_model_id="*")]})
    assert answer_of(await cluster.a.chat("llm:latest")) == "llm 1 2"


async def test_a_node_that_was_away_and_did_not_change_keeps_its_name(cluster):
    cluster.a.model("llm")
    cluster.b.model("llm")
    master = await cluster.start()
    await cluster.a.stop()
    await master.stop()
    await master.start()
    cluster.b.model("llm", tokens=2)

    async def has_moved():
        return await cluster.public_ids() == {("a", "llm"): "llm", ("b", "llm"): "llm-2"}

    await until(has_moved)
    assert (await master.chat("llm")).status_code == 503
    await cluster.a.start()
    await cluster.until_up("a", "b")
    await until(has_moved)
    assert answer_of(await master.chat("llm")) == "llm 1 2"


async def test_a_node_that_is_no_longer_listed_is_forgotten(cluster):
    cluster.a.model("llm")
    master = await cluster.start()
    await master.stop()
    await master.start(cluster={"slave_urls": [cluster.b.url]})
    assert (await master.chat("llm")).status_code == 404


def test_a_damaged_file_is_reported(tmp_path):
    (tmp_path / "nodes.json").write_text("{")
    with pytest.raises(UserError, match="Restore it"):
        read_known_nodes(tmp_path / "nodes.json")
