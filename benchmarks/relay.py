"""CPU, latency and memory of a plain relay, beside vllm-router, LiteLLM and nginx.

The gateways take turns for several rounds, and each figure is the median of its rounds.
"""

import argparse
import contextlib
import statistics

from benchmarks.harness import peers, workloads
from benchmarks.harness.load import event_cpu_us, http_request, measure
from benchmarks.harness.mock import mock_backend
from benchmarks.harness.processes import print_table

CLIENTS, STREAMS, EVENTS = 16, 100, 200
GATEWAYS = {
    "modelyard": lambda port: peers.modelyard({"providers": {"models": [peers.provider_model(port)]}}),
    "vllm-router": peers.vllm_router,
    "vllm-router, log off": lambda port: peers.vllm_router(port, "--log-level", "error"),
    "nginx": peers.nginx,
    "LiteLLM": peers.litellm,
}


def one_round(server, seconds):
    def request(body):
        return http_request("/v1/chat/completions", body)

    small = measure(server, request(workloads.small(peers.ALIAS)), clients=CLIENTS, seconds=seconds)
    large = measure(server, request(workloads.coding_agent(peers.ALIAS)), clients=CLIENTS, seconds=seconds)
    event = event_cpu_us(
        server, lambda count: request(workloads.streamed(peers.ALIAS, count)), streams=STREAMS, events=EVENTS
    )
    return (
        small.cpu_us,
        large.cpu_us,
        event,
        small.p50_ms,
        small.p99_ms,
        large.p50_ms,
        large.p99_ms,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--without", nargs="*", default=[], choices=["nginx", "LiteLLM"])
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        port = stack.enter_context(mock_backend()).port
        servers = {
            name: stack.enter_context(start(port))
            for name, start in GATEWAYS.items()
            if name not in options.without
        }
        idle = {name: server.resident_mb() for name, server in servers.items()}
        rounds = [
            {name: one_round(each, options.seconds) for name, each in servers.items()}
            for _ in range(options.rounds)
        ]
        loaded = {name: server.resident_mb() for name, server in servers.items()}
    medians = {
        name: [*map(statistics.median, zip(*(each[name] for each in rounds), strict=True))]
        for name in servers
    }
    print_table(
        ["CPU µs (against vllm-router)", "Small request", "200 KB request", "Streamed event"],
        [
            [name, *(f"{figures[i]:,.1f} ({figures[i] / medians['vllm-router'][i]:.2f}×)" for i in range(3))]
            for name, figures in medians.items()
        ],
    )
    print_table(
        ["", "Small p50 / p99 ms", "200 KB p50 / p99 ms", "Ready s", "Idle MB", "After load MB"],
        [
            [
                name,
                *(f"{figures[i]:.2f} / {figures[i + 1]:.2f}" for i in (3, 5)),
                f"{servers[name].seconds_to_ready:.2f}",
                *(f"{memory[name]:.0f}" for memory in (idle, loaded)),
            ]
            for name, figures in medians.items()
        ],
    )


if __name__ == "__main__":
    main()
