"""What a cluster costs: the extra hop, a large registry, rejoining, and a transfer between peers.

Engines are the mock, started as declared models. Gateways take turns, and each figure is a median.
"""

import argparse
import asyncio
import contextlib
import hashlib
import json
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import httpx
import uvloop

from benchmarks.harness import peers, workloads
from benchmarks.harness.load import KEY, event_cpu_us, http_request, measure
from benchmarks.harness.mock import MODEL, mock_backend
from benchmarks.harness.processes import (
    LOAD_CORE,
    MEASURED_CORE,
    free_port,
    print_table,
    process_cpu_seconds,
    running,
)

TOKEN = "benchmark-cluster-token-51d0"
ADMIN = "benchmark-admin-key-93aa"
NODES, MODELS = 100, 200
CLIENTS, STREAMS, EVENTS = 16, 100, 200
_http = httpx.Client(headers={"authorization": f"Bearer {ADMIN}"}, timeout=600, trust_env=False, verify=False)


def url(port):
    return f"http://127.0.0.1:{port}"


def control(port, path, body=None):
    response = _http.request("GET" if body is None else "POST", f"{url(port)}/router/v1/{path}", json=body)
    return response.raise_for_status().json()


def gateway(folder, port, cluster, core=MEASURED_CORE, **sections):
    folder = Path(folder, str(port))
    folder.mkdir(exist_ok=True)
    auth = {"inference_keys": [KEY], "admin_keys": [ADMIN]}
    document = {"auth": auth, "cluster": {"token": TOKEN, "public_url": url(port), **cluster}, **sections}
    (folder / "config.yaml").write_text(json.dumps(document))
    argv = [sys.executable, "-m", "modelyard", "serve", "-c", folder / "config.yaml", "--port", port]
    return running(argv, port, core=core, env={"MODELYARD_HOME": str(folder / "home")})


def master(folder, port, slaves, **sections):
    return gateway(folder, port, {"role": "master", "slave_urls": slaves}, **sections)


def slave(folder, port, masters_port, **sections):
    return gateway(folder, port, {"role": "slave", "master_url": url(masters_port)}, **sections)


def simulated_nodes(port):
    return running([sys.executable, "-m", __spec__.name, "--simulate", port], port, core=LOAD_CORE)


def simulated_urls(port, count):
    return [f"{url(port)}/{number}" for number in range(count)]


def seconds_until(condition):
    began = time.perf_counter()
    while not condition():
        time.sleep(0.02)
    return time.perf_counter() - began


def all_up(port):
    return all(node["available"] for node in control(port, "nodes")["data"])


class Itself:
    """A gateway without the engine that it started."""

    def __init__(self, server):
        self.port, self._pid = server.port, server.process.pid

    def cpu_seconds(self):
        return process_cpu_seconds(self._pid)


def costs(server, seconds, base="", headers=None):
    """CPU for a small request, a large one and an event."""

    def request(workload, *size):
        return http_request(f"{base}/v1/chat/completions", workload(peers.ALIAS, *size), headers)

    cost = partial(measure, Itself(server), clients=CLIENTS, seconds=seconds)
    return (
        cost(request(workloads.small)).cpu_us,
        cost(request(workloads.coding_agent)).cpu_us,
        event_cpu_us(Itself(server), partial(request, workloads.streamed), streams=STREAMS, events=EVENTS),
    )


def mock_models():
    mock = [sys.executable, "-m", "benchmarks.harness.mock", "${PORT}", "0.01"]
    command = ["taskset", "-c", str(LOAD_CORE), *mock]
    declared = {"command": command, "working_dir": str(Path(__file__).parents[1]), "served_as": MODEL}
    return {"declared": {peers.ALIAS: declared}}


def hop_and_registry(folder, rounds, seconds):
    """Whatever is measured has its core to itself, so the masters have a node of their own on the other."""
    node_port, small_port, large_port, crowd_port = (free_port() for _ in range(4))
    crowd = simulated_urls(crowd_port, NODES)
    as_master = {"authorization": f"Bearer {TOKEN}", "x-vsr-node-model": peers.ALIAS}
    with (
        mock_backend() as mock,
        peers.modelyard({"providers": {"models": [peers.provider_model(mock.port)]}}) as plain,
        simulated_nodes(crowd_port),
        slave(folder, node_port, small_port, core=LOAD_CORE, models=mock_models()),
        slave(folder, free_port(), small_port, models=mock_models()) as node,
        master(folder, small_port, [url(node_port)]) as small,
        master(folder, large_port, [url(node_port), *crowd]) as large,
    ):
        seconds_until(lambda: all_up(small_port) and all_up(large_port))
        memory = small.resident_mb(), large.resident_mb()
        assert len(control(large_port, "models")["data"]) == NODES * MODELS + 1
        for port in (node_port, node.port):
            control(port, "load", {"model": peers.ALIAS})
        cases = {
            "A plain relay": partial(costs, plain, seconds),
            "A local model, with no hop": partial(costs, node, seconds),
            "The node's hop": partial(costs, node, seconds, "/router/v1/node/inference", as_master),
            "Master of 1 node": partial(costs, small, seconds),
            f"Master of {NODES} more × {MODELS} models": partial(costs, large, seconds),
        }
        taken = [{name: case() for name, case in cases.items()} for _ in range(rounds)]
        before = large.cpu_seconds()
        time.sleep(4)
        idle = (large.cpu_seconds() - before) / 4
    medians = {
        name: [*map(statistics.median, zip(*(it[name] for it in taken), strict=True))] for name in cases
    }
    base = medians["A plain relay"]
    print_table(
        ["CPU µs (against a plain relay)", "Small request", "200 KB request", "Streamed event"],
        [
            [name, *(f"{it:.1f} ({it / base[i]:.2f}×)" for i, it in enumerate(row))]
            for name, row in medians.items()
        ],
    )
    print_table(
        ["Idle master", "1 node", f"{NODES + 1} nodes"],
        [["Memory", *(f"{it:.0f} MB" for it in memory)], ["Heartbeats", "", f"{idle:.1%} of a core"]],
    )


def rejoining(folder):
    node_port, port = free_port(), free_port()
    with master(folder, port, [url(node_port)]), slave(folder, node_port, port) as node:
        seconds_until(lambda: all_up(port))
        node.process.kill()
        noticed = seconds_until(lambda: not all_up(port))
        with slave(folder, node_port, port) as node:
            after_node = node.seconds_to_ready + seconds_until(lambda: all_up(port))
    with slave(folder, node_port, port), master(folder, port, [url(node_port)]) as restarted:
        after_master = restarted.seconds_to_ready + seconds_until(lambda: all_up(port))
    print_table(
        ["", "Seconds"],
        [
            ["An idle node is killed, until that is noticed", f"{noticed:.2f}"],
            ["The node is started again, until it has rejoined", f"{after_node:.2f}"],
            ["The master is started again, until its node is back", f"{after_master:.2f}"],
        ],
    )


def seconds_to_write(file, megabytes):
    block, began = os.urandom(2**20), time.perf_counter()
    with file.open("wb") as opened:
        opened.writelines([block] * megabytes)
    return time.perf_counter() - began


def timed_hash(file):
    began = time.perf_counter()
    with file.open("rb") as opened:
        digest = hashlib.file_digest(opened, "sha256").hexdigest()
    return time.perf_counter() - began, digest


def timed_transfer(holder, taker):
    """Seconds, then the CPU seconds and the memory growth of each side."""
    samples = [(holder.resident_mb(), taker.resident_mb())]
    cpu = [server.cpu_seconds() for server in (holder, taker)]
    with ThreadPoolExecutor(1) as thread:
        began = time.perf_counter()
        answer = thread.submit(control, taker.port, "site/model-assets/resolve", {"id": "big"})
        while wait([answer], 0.1).not_done:
            samples.append((holder.resident_mb(), taker.resident_mb()))
        seconds = time.perf_counter() - began
    cpu = [server.cpu_seconds() - before for server, before in zip((holder, taker), cpu, strict=True)]
    (result,) = answer.result()["results"]
    assert result["source"] == "peer", result
    os.sync()
    Path(result["path"]).unlink()
    return seconds, cpu, [max(column) - column[0] for column in zip(*samples, strict=True)]


def transfer(folder, megabytes, rounds):
    """A virtual machine gives idle memory back to its host, and a write that needs it again is much slower.

    So a plain write and a transfer are each timed twice: as things are, and right after a file was deleted.
    The hash, the second write and the second transfer are each the quickest of the rounds.
    """
    holder_port, taker_port = free_port(), free_port()
    weights, scratch = Path(folder, "weights.gguf"), Path(folder, "scratch")
    first_write = seconds_to_write(weights, megabytes)
    os.sync()
    hashing, digest = min(timed_hash(weights) for _ in range(rounds))
    configs = {
        holder_port: {"model_param": str(weights)},
        taker_port: {"model_param_hash": digest, "model_param_filename": "copy.gguf"},
    }
    for port, values in configs.items():
        Path(folder, str(port), "kcpps").mkdir(parents=True)
        Path(folder, str(port), "kcpps", "big.kcpps").write_text(json.dumps(values))
    both = f"{LOAD_CORE},{MEASURED_CORE}"
    with (
        master(folder, holder_port, [url(taker_port)], core=both) as holder,
        slave(folder, taker_port, holder_port, core=both) as taker,
    ):
        seconds_until(lambda: all("model_hash" in it for it in control(holder_port, "models")["data"]))
        control(taker_port, "models")
        first = timed_transfer(holder, taker)
        writes, transfers = [], []
        for _ in range(rounds):
            writes.append(seconds_to_write(scratch, megabytes))
            scratch.unlink()
            transfers.append(timed_transfer(holder, taker))

    def row(name, seconds, cpu=None, growth=None):
        sides = "sender {:.2f}, receiver {:.2f}"
        details = [sides.format(*cpu), sides.format(*growth)] if cpu else ["", ""]
        return [name, f"{megabytes / seconds:.0f}", f"{hashing / seconds:.0%}", *details]

    print_table(
        [f"{megabytes} MB", "MB/s", "Of hashing", "CPU s", "Memory growth, MB"],
        [
            row("SHA-256 of the cached file", hashing),
            row("A plain write, unsynced, into idle memory", first_write),
            row("A verified transfer, into idle memory", *first),
            row("A plain write, into memory just freed", min(writes)),
            row("A verified transfer, into memory just freed", *min(transfers)),
        ],
    )


async def simulate(port):
    """Every simulated node, each under a path of its own. Half of the models are on all of them."""

    def answer(path):
        number, _, route = path.strip("/").partition("/router/v1/node/")
        names = [f"model-{index}" if index % 2 else f"model-{index}-of-{number}" for index in range(MODELS)]
        head = {"node_id": f"node-{number}", "revision": "1"}
        if route == "models":
            record = {
                "backend_mode": "llama_sdcpp",
                "dialects": {"text": "chat completions"},
                "config_hash": "c" * 64,
            }
            return {
                **head,
                "models": [{**record, "local_id": name, "model_hash": "m" * 64} for name in names],
            }
        if route == "runtimes":
            memory = {"ram": 0, "vram": 0, "budget": None, "prompt_cache": 0}
            lists = ("runtimes", "events", "failures", "problems", "transfers")
            queue = [{"model": names[0], "requests": 1, "waited_seconds": 1}]
            return {**{name: [] for name in lists}, "queue": queue, "memory": memory}
        return {**head, "residents": {names[0]: {"states": {"text": "loaded"}}}, "waits": [5.0] * MODELS}

    async def serve(reader, writer):
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while path := (await reader.readuntil(b"\r\n\r\n")).split()[1].decode():
                body = json.dumps(answer(path)).encode()
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))

    await (await asyncio.start_server(serve, "127.0.0.1", port, backlog=1024)).serve_forever()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--megabytes", type=int, default=1024)
    parser.add_argument("--only", choices=["transfer", "requests", "rejoining"])
    parser.add_argument("--simulate", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.simulate:
        uvloop.run(simulate(options.simulate))
    with tempfile.TemporaryDirectory() as folder:
        if options.only in (None, "transfer"):
            transfer(folder, options.megabytes, options.rounds)
        if options.only in (None, "requests"):
            hop_and_registry(folder, options.rounds, options.seconds)
        if options.only in (None, "rejoining"):
            rejoining(folder)


if __name__ == "__main__":
    main()
