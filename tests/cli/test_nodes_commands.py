import asyncio

import pytest
from typer.testing import CliRunner

from modelyard.base.problems import UserError
from modelyard.cli.main import app
from modelyard.config.load import load_config
from tests.support.cluster import Cluster


def run(*arguments):
    return CliRunner().invoke(app, ["nodes", *map(str, arguments)], catch_exceptions=False).output


def test_init_writes_documents_that_agree_and_overwrites_none(tmp_path):
    assert "my-cluster-" not in run("init", "desk.test", "box.test:9000", "-o", tmp_path)
    master, slave = (load_config(tmp_path / f"{name}.yaml") for name in ("master", "node-box.test-9000"))
    assert master.warnings == slave.warnings == ()
    assert (
        master.document.cluster.slave_urls
        == (slave.document.cluster.public_url,)
        == ("http://box.test:9000",)
    )
    assert slave.document.cluster.master_url == "http://desk.test:8080"
    assert slave.document.server.bind == "0.0.0.0:9000"
    assert master.document.cluster.secret == slave.document.cluster.secret
    with pytest.raises(UserError, match="exists"):
        run("init", "desk.test", "other.test", "-o", tmp_path)
    assert not (tmp_path / "node-other.test.yaml").exists()


@pytest.mark.parametrize("slave", ["desk.test:8080", "a b", "box.test:99999", "https://box.test/v1"])
def test_init_refuses_a_bad_address(tmp_path, slave):
    with pytest.raises(UserError):
        run("init", "desk.test", slave, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


async def test_nodes_shows_machines_models_and_what_is_wrong(tmp_path, cleanup):
    cluster = Cluster(tmp_path, cleanup)
    cluster.a.model("llm")
    master = await cluster.start()
    await cluster.b.stop()
    await cluster.until_up("a")
    table, problems = (await asyncio.to_thread(run, "--url", master.url)).split("\n\n")
    assert [row.split()[3:5] for row in table.splitlines()[1:]] == [["up", "0"], ["up", "1"], ["down", "0"]]
    assert problems.startswith(f"b: The node at {cluster.b.url} does not answer")
    models = await asyncio.to_thread(run, "--models", "--url", master.url)
    assert models.splitlines()[1].split() == ["llm", "a", "llm", "llama_sdcpp", "unloaded"]
