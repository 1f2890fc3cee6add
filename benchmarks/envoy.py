"""What serving behind Envoy costs, beside a bare Envoy and the standalone gateway.

Envoy and modelyard share one core, and their CPU and memory are added up. The set-ups take turns for
several rounds, and each figure is the median of its rounds.
"""

import argparse
import asyncio
import contextlib
import json
import math
import os
import resource
import statistics
import tempfile
from pathlib import Path

from benchmarks.harness import peers, workloads
from benchmarks.harness.load import Client, http_request, measure, run
from benchmarks.harness.mock import mock_backend
from benchmarks.harness.processes import Running, free_port, print_table, running
from modelyard.config.origin import Origin
from modelyard.envoy.clusters import cluster, extension, socket_address
from tests.support.envoy import get_envoy

CLIENTS, STREAMS, EVENTS = 16, 20, 100
BARE = "Bare Envoy"
FLEET_STREAMS, EVENTS_A_SECOND = 100_000, 30


@contextlib.contextmanager
def bare_envoy(backend_port):
    """It reads no JSON and checks no key."""
    port = free_port()
    route = {"match": {"prefix": "/"}, "route": {"cluster": "mock", "timeout": "0s"}}
    manager = extension(
        "filters.network.http_connection_manager",
        "filters.network.http_connection_manager.v3.HttpConnectionManager",
        stat_prefix="bare",
        route_config={"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [route]}]},
        http_filters=[extension("filters.http.router", "filters.http.router.v3.Router")],
    )
    listener = {
        "address": socket_address(Origin("127.0.0.1", port)),
        "filter_chains": [{"filters": [manager]}],
    }
    mock = cluster("mock", [Origin("127.0.0.1", backend_port)], 50_000, {"http_protocol_options": {}}, 4)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "envoy.json")
        file.write_text(json.dumps({"static_resources": {"listeners": [listener], "clusters": [mock]}}))
        with running([get_envoy(), "-c", file, "--concurrency", 1, "--disable-hot-restart"], port) as server:
            yield server


def gateway(backend_port, *arguments, **reliability):
    model = peers.provider_model(backend_port, reliability=reliability)
    return peers.modelyard({"providers": {"models": [model]}}, *arguments)


SET_UPS = {
    BARE: bare_envoy,
    "Standalone": gateway,
    "Behind Envoy": lambda port: gateway(port, "--gateway", "extproc"),
    # Envoy cannot balance this way, so the reply takes the path of a local model's or a graph's.
    "Behind Envoy, delivered by modelyard": lambda port: gateway(
        port, "--gateway", "extproc", lb_policy="prefix_affinity"
    ),
}


class FirstProcess(Running):
    """modelyard without its Envoy. It uses one core, so this is what limits a pair."""

    def family(self):
        return super().family()[:1]


def request(body):
    return http_request("/v1/chat/completions", body)


def one_round(server, seconds):
    small = request(workloads.small(peers.ALIAS))
    alone = measure(server, small, clients=1, seconds=seconds)
    busy = measure(server, small, clients=CLIENTS, seconds=seconds)
    large = measure(server, request(workloads.coding_agent(peers.ALIAS)), clients=CLIENTS, seconds=seconds)
    stream = request(workloads.streamed(peers.ALIAS, EVENTS))
    first = FirstProcess(server.process, server.port)
    all_before, first_before = server.cpu_seconds(), first.cpu_seconds()
    event = measure(server, stream, clients=STREAMS, seconds=0, expect=b" word", times=EVENTS).cpu_us / EVENTS
    share = (first.cpu_seconds() - first_before) / (server.cpu_seconds() - all_before)
    return alone.p50_ms, alone.p99_ms, busy.cpu_us, large.cpu_us, event, event * share


async def kb_per_open_stream(server, count):
    before, clients = server.resident_mb(), []
    for _ in range(count):
        clients.append(await Client.connect(server.port))
        clients[-1].ask(request(workloads.streamed(peers.ALIAS, 10_000))).add_done_callback(
            asyncio.Future.exception
        )
    async with asyncio.timeout(120):
        while not all(b" word" in b"".join(client.pieces) for client in clients):
            await asyncio.sleep(0.1)
    grown = server.resident_mb() - before
    for client in clients:
        client.transport.abort()
    return grown * 1000 / count


def fleet(event_us, first_process_us, idle_mb, kb_per_stream):
    """Cores, gateways and GB with every core full, so with no headroom."""
    cores, first_cores = (us * FLEET_STREAMS * EVENTS_A_SECOND / 1e6 for us in (event_us, first_process_us))
    gateways = math.ceil(first_cores)
    return math.ceil(cores), gateways, f"{gateways * idle_mb / 1e3 + FLEET_STREAMS * kb_per_stream / 1e6:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--open-streams", type=int, default=2000)
    options = parser.parse_args()
    os.environ["PATH"] = f"{get_envoy().parent}{os.pathsep}{os.environ['PATH']}"
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with contextlib.ExitStack() as stack:
        port = stack.enter_context(mock_backend()).port
        servers = {name: stack.enter_context(start(port)) for name, start in SET_UPS.items()}
        rounds = [
            {name: one_round(each, options.seconds) for name, each in servers.items()}
            for _ in range(options.rounds)
        ]
    memory = {}
    for name, start in SET_UPS.items():
        with mock_backend(tick=2) as slow, start(slow.port) as server:
            memory[name] = server.resident_mb(), run(kb_per_open_stream(server, options.open_streams))
    medians = {
        name: [*map(statistics.median, zip(*(each[name] for each in rounds), strict=True))]
        for name in SET_UPS
    }
    print_table(
        [
            *("", "Small p50 / p99 ms", "Added at p50 ms", "Small CPU µs", "200 KB CPU µs", "Event CPU µs"),
            *("Of it, first process", "Idle MB", "KB per open stream"),
        ],
        [
            [
                name,
                f"{p50:.2f} / {p99:.2f}",
                f"{p50 - medians[BARE][0]:.2f}",
                *(f"{each:,.0f}" for each in (*cpu, *memory[name])),
            ]
            for name, (p50, p99, *cpu) in medians.items()
        ],
    )
    print_table(
        [f"{FLEET_STREAMS:,} streams at {EVENTS_A_SECOND} events a second", "Cores", "Gateways", "GB"],
        [[name, *fleet(*medians[name][-2:], *memory[name])] for name in SET_UPS if name != BARE],
    )


if __name__ == "__main__":
    main()
