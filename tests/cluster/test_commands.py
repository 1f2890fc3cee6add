"""The everyday commands, on a machine of a cluster."""

import asyncio
import json
import os
import subprocess
import sys

import pytest

from modelyard.base.problems import UserError
from modelyard.cluster.files.lacking import needed_elsewhere
from modelyard.config.load import load_config
from modelyard.local.assets.unused import find_unused
from tests.support.cluster import until
from tests.support.local import answer_of
from tests.support.portable import by_hash, put, sha256
from tests.support.stand_ins import fake_model, write_kcpps


async def run(member, *arguments, fails=False):
    """On the member's machine, with no document named. Gives all that it printed."""
    done = await asyncio.to_thread(
        subprocess.run,
        [sys.executable, "-m", "modelyard", *map(str, arguments)],
        env={**os.environ, "MODELYARD_HOME": str(member.folder / "home"), "MODELYARD_URL": ""},
        cwd=member.folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert bool(done.returncode) == fails, done.stdout
    return done.stdout


def rows(output):
    return [line.split() for line in output.splitlines()]


async def test_a_master_shows_its_nodes_models_and_their_broken_files(cluster):
    master, a, b = cluster.master, cluster.a, cluster.b
    master.model("llm")
    await master.start(server={"bind": f"127.0.0.1:{master.port}"})
    a.model("llm", tokens=2, values={"password": "hunter2"})
    put(b.folder / "kcpps" / "typo.kcpps", b"{")
    write_kcpps(b.folder / "kcpps", "moved", model_param="gone.gguf")
    for node in (a, b):
        await node.start()

    async def is_whole():
        return set((await cluster.public_ids()).values()) == {"llm", "llm-2", "typo", "moved"}

    await until(is_whole)
    url = ("--url", master.url)
    assert "is loaded" in await run(master, "load", "llm-2", "--node", "a", *url)
    ps, listing, logs, exported, doctor = await asyncio.gather(
        run(master, "ps", *url),
        run(master, "list"),
        run(master, "logs", "llm-2", *url),
        run(master, "export", "llm-2", "-o", "out.kcpps"),
        run(master, "doctor", fails=True),
    )
    assert [(row[0], row[-1]) for row in rows(ps) if "ready" in row] == [("llm-2", "a")]
    assert [(row[0], row[-1]) for row in rows(listing)[1:3]] == [("llm", "master"), ("llm-2", "a")]
    for output in (ps, listing, doctor):
        assert (output.count("typo.kcpps:"), output.count("no such file")) == (1, 1), output
    on_a = (await a.http.get("/router/v1/logs", params={"model": "llm"})).json()["lines"]
    assert logs.splitlines()[:2] == ['From "a":', on_a[0]]
    portable = json.loads((master.folder / "out.kcpps").read_text())
    assert portable["model_param_hash"] == sha256((a.folder / "weights" / "llm.gguf").read_bytes())
    assert "Left out" in exported and "password" not in portable
    await a.stop()
    await cluster.until_up("b")
    assert f"a: The node at {a.url} does not answer" in await run(master, "ps", *url)


async def test_a_declared_model_without_its_weights_is_listed_as_broken_and_takes_no_id(cluster):
    command = [str(cluster.a.llama.path), "--model", "llm.gguf", "--host", "127.0.0.1", "--port", "${PORT}"]
    fake_model(cluster.a.folder / "llm.gguf")
    for member in (cluster.master, cluster.a):
        await member.start(models={"declared": {"llm": {"command": command}}})

    async def is_the_working_copys():
        return await cluster.public_ids() == {("master", "llm"): None, ("a", "llm"): "llm"}

    await until(is_the_working_copys)
    assert answer_of(await cluster.master.chat("llm")) == "llm 1 2"
    assert (await run(cluster.master, "list", "--url", cluster.master.url)).count("no such file") == 1


def download_on(member, content):
    digest = sha256(content)
    (member.folder / "kcpps").mkdir(parents=True, exist_ok=True)
    return put(
        member.folder / "shared" / "sha256" / digest[:2] / digest / f"{content.decode()}.gguf", content
    )


async def start_with_downloads(cluster, pruning):
    files = download_on(pruning, b"needed"), download_on(pruning, b"spare")
    for member in (cluster.a, cluster.b, cluster.master):
        await member.start(models={"shared_dir": "shared"})
    return files


@pytest.mark.parametrize(("pruning", "needing"), [("master", "a"), ("a", "b"), ("a", "master")])
async def test_prune_keeps_what_another_machine_has_yet_to_fetch(cluster, pruning, needing):
    member = getattr(cluster, pruning)
    needed, spare = await start_with_downloads(cluster, member)
    await member.stop()
    write_kcpps(getattr(cluster, needing).folder / "kcpps", "it", **by_hash(b"needed", "needed.gguf"))
    output = await run(member, "prune", "--delete", "-c", "config.yaml")
    assert (needed.exists(), spare.exists()) == (True, False)
    assert f'"{needing}" has yet to fetch it' in output


@pytest.mark.parametrize(("pruning", "away"), [("master", "a"), ("a", "b"), ("a", "master")])
async def test_nothing_is_pruned_while_a_machine_is_away(cluster, monkeypatch, pruning, away):
    member = getattr(cluster, pruning)
    await start_with_downloads(cluster, member)
    await getattr(cluster, away).stop()
    monkeypatch.setenv("MODELYARD_HOME", str(member.folder / "home"))
    # The document that it served is found, although this one says nothing of a cluster.
    document = load_config(put(member.folder / "plain.yaml", b"models: {shared_dir: shared}")).document
    with pytest.raises(UserError, match=f"{getattr(cluster, away).url} does not answer"):
        await asyncio.to_thread(needed_elsewhere, document, list(find_unused(document)))


async def test_rm_says_why_downloads_stay_and_a_lost_machine_can_be_forgotten(cluster):
    master = cluster.master
    write_kcpps(master.folder / "kcpps", "it", **by_hash(b"needed", "needed.gguf"))
    needed, _ = await start_with_downloads(cluster, master)
    await cluster.a.stop()
    output = await run(master, "rm", "it", "--yes", "--url", master.url)
    assert (f"{cluster.a.url} does not answer" in output, needed.exists()) == (True, True)
    await master.stop()
    await master.start(cluster={"slave_urls": [cluster.b.url]}, models={"shared_dir": "shared"})
    await run(master, "prune", "--delete", "-c", "config.yaml")
    assert not needed.exists()


async def test_prune_says_when_there_is_nothing(cluster):
    assert await run(cluster.a, "prune") == "There is nothing to prune.\n"


async def test_init_writes_tls_listeners_for_https_addresses(cluster):
    folder = cluster.a.folder
    output = await run(cluster.a, "nodes", "init", "https://desk", "https://[::1]:9443", "laptop")
    assert "cert.pem" in output and "in the clear" in output
    for name in ("cert.pem", "key.pem"):
        put(folder / name, b"")
    master, node = (load_config(folder / name) for name in ("master.yaml", "node-1-9443.yaml"))
    assert master.document.cluster.slave_urls == ("https://[::1]:9443", "http://laptop:8080")
    assert [(it.address, it.port, it.tls.cert_file.name) for it in node.document.listeners] == [
        ("::1", 9443, "cert.pem")
    ]
    assert (node.document.cluster.master_url, list(node.warnings)) == ("https://desk:8080", [])
    file = folder / "master.yaml"
    file.write_text(file.read_text().replace("https://desk", "http://desk"))
    assert "the gateway has TLS" in str(load_config(file).warnings[0])


async def test_the_master_lists_why_a_nodes_model_failed_to_load(cluster):
    cluster.a.model("llm")
    master = await cluster.start()
    cluster.a.llama.path.unlink()
    assert (await master.http.post("/router/v1/load", json={"model": "llm"})).status_code == 503

    async def is_listed():
        return (await cluster.nodes())["a"]["failed"] == ["llm"]

    await until(is_listed)
    (record,) = await cluster.records()
    assert record["failure"]["kind"] == "failed" and "llama" in record["failure"]["message"]


@pytest.mark.parametrize("is_remote", [False, True])
async def test_rm_and_show_on_a_master_mean_what_list_shows(cluster, is_remote):
    cluster.a.model("llm")
    cluster.a.model("theirs")
    master = await cluster.start(server={"bind": f"127.0.0.1:{cluster.master.port}"})
    own = master.model("llm", tokens=2)

    async def is_numbered():
        return (await cluster.public_ids()).get(("master", "llm")) == "llm-2"

    await until(is_numbered)
    where = ("--url", master.url) if is_remote else ()
    for command in (("rm", "llm", "--yes"), ("show", "theirs")):
        assert 'is on the node "a"' in await run(master, *command, *where, fails=True)
    assert own.exists()
    await run(master, "rm", "llm-2", "--yes", *where)
    assert not own.exists()
