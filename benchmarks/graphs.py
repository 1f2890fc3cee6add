"""The CPU that a graph adds to each of its calls, beside a routed request that makes one call.

The documents take turns for several rounds, and each figure is the median of its rounds.

A request is read and routed once, so a graph of many calls can cost less a call than no graph. Only a Chat
client's untouched messages reach an engine as they are. Any others are written afresh.
"""

import argparse
import contextlib
import statistics

from benchmarks.harness import peers, workloads
from benchmarks.harness.load import http_request, measure
from benchmarks.harness.mock import mock_backend
from benchmarks.harness.processes import print_table

CALL = {"type": "call", "model": "a"}
INSTRUCT = {"type": "transform", "transformer": "system_prompt", "options": {"content": "Be brief."}}
VOTE = [{"type": "parallel", "branches": [[CALL]] * 8}, {"type": "aggregate", "strategy": "vote"}]
ROLES = [{"name": "plan", "models": ["a"]}, {"name": "work", "models": ["a", "b"]}]
# Each with its type, its settings and the calls that it makes.
ALGORITHMS = {
    "No graph": ("static", None, 1),
    "One call": ("graph", {"steps": [CALL]}, 1),
    "One call, its messages written afresh": ("graph", {"steps": [INSTRUCT, CALL]}, 1),
    "Four in a row": ("graph", {"steps": [CALL] * 4}, 4),
    "Eight vote": ("graph", {"steps": VOTE}, 8),
    "confidence": ("confidence", {"threshold": 0.9}, 2),
    "ratings": ("ratings", {}, 2),
    "remom": ("remom", {"breadth_schedule": [3, 2]}, 6),
    "fusion": ("fusion", {}, 4),
    "workflows": ("workflows", {"roles": ROLES}, 4),
}
BODIES = {"Small": workloads.small("auto"), "200 KB": workloads.coding_agent("auto")}


def document(port, kind, settings):
    algorithm = {"type": kind} | ({} if settings is None else {kind: settings})
    decision = {"name": "all", "modelRefs": [{"model": "a"}, {"model": "b"}], "algorithm": algorithm}
    models = [peers.provider_model(port, name=name) for name in "ab"]
    return {"providers": {"models": models}, "routing": {"decisions": [decision]}}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.4)
    options = parser.parse_args()
    spent = {(name, size): [] for name in ALGORITHMS for size in BODIES}
    with contextlib.ExitStack() as stack:
        port = stack.enter_context(mock_backend()).port
        servers = {
            name: stack.enter_context(peers.modelyard(document(port, kind, settings)))
            for name, (kind, settings, _) in ALGORITHMS.items()
        }
        for name, size in list(spent) * options.rounds:
            request = http_request("/v1/chat/completions", BODIES[size])
            measured = measure(servers[name], request, clients=8, seconds=options.seconds)
            spent[name, size].append(measured.cpu_us / ALGORITHMS[name][2])
    each = {key: statistics.median(figures) for key, figures in spent.items()}
    print_table(
        ["CPU µs a call (added)", "Calls", *BODIES],
        [
            [
                name,
                calls,
                *(f"{each[name, it]:,.0f} ({each[name, it] - each['No graph', it]:+,.0f})" for it in BODIES),
            ]
            for name, (_, _, calls) in ALGORITHMS.items()
        ],
    )


if __name__ == "__main__":
    main()
