"""CPU for a company's request: through a group, on a team's key with a budget and rate limits, and priced.

LiteLLM has the same group, with its own table of prices. It is given the master key alone, since its teams
and budgets need PostgreSQL, so it does less of the work.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import time

from benchmarks.harness import peers, workloads
from benchmarks.harness.load import http_request, measure
from benchmarks.harness.mock import mock_backend
from benchmarks.harness.processes import print_table

CLIENTS, PRICED = 32, "gpt-4o-mini"
WEIGHTS = {"east": 3, "west": 1}
TERMS = ("--budget", "1000000", "--rpm", "100000000", "--tpm", "1000000000")


def company(port):
    backend = {"provider": "openai", "base_url": f"http://127.0.0.1:{port}/v1", "api_key": "upstream"}
    models = [
        {"name": it, "provider_model_id": PRICED, "backend_refs": [backend]} for it in (*WEIGHTS, "spare")
    ]
    members = [{"model": name, "weight": weight} for name, weight in WEIGHTS.items()]
    return {
        "providers": {"models": models},
        "model_groups": {"chat": {"models": members, "fallbacks": ["spare"]}},
    }


def run_command(server, *arguments):
    command = [sys.executable, "-m", "modelyard", *arguments, "--config", server.config_file]
    home = {"MODELYARD_HOME": str(server.config_file.parent)}
    return subprocess.check_output(command, env=os.environ | home, text=True)


def team_key(server):
    run_command(server, "teams", "new", "search", *TERMS)
    key = run_command(server, "keys", "new", "ana", "--team", "search").split()[0]
    time.sleep(2)  # for the gateway to read it
    return {"authorization": f"Bearer {key}"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--without", nargs="*", default=[], choices=["LiteLLM"])
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        port = stack.enter_context(mock_backend()).port
        plain = stack.enter_context(peers.modelyard({"providers": {"models": [peers.provider_model(port)]}}))
        grouped = stack.enter_context(peers.modelyard(company(port)))
        cases = {
            "modelyard, plain relay": (plain, peers.ALIAS, None),
            "modelyard, a group": (grouped, "chat", None),
            "modelyard, a group and a team's key": (grouped, "chat", team_key(grouped)),
        }
        if not options.without:
            upstream = {"model": f"openai/{PRICED}", "api_base": f"http://127.0.0.1:{port}/v1"}
            members = [upstream | {"weight": weight} for weight in WEIGHTS.values()]
            cases["LiteLLM, a group"] = (
                stack.enter_context(peers.litellm(port, {"chat": members})),
                "chat",
                None,
            )
        spent = {name: [] for name in cases}
        for _ in range(options.rounds):
            for name, (server, model, headers) in cases.items():
                request = http_request("/v1/chat/completions", workloads.small(model), headers)
                spent[name].append(measure(server, request, clients=CLIENTS, seconds=options.seconds).cpu_us)
        usage = json.loads(run_command(grouped, "usage", "--json"))
        assert "USD" in json.dumps(usage), "the requests were not priced"
    medians = {name: statistics.median(each) for name, each in spent.items()}
    base = medians["modelyard, plain relay"]
    rows = [[name, f"{us:,.1f}", f"{us / base:.2f}×"] for name, us in medians.items()]
    print_table(["A small request", "CPU µs", "Against the plain relay"], rows)


if __name__ == "__main__":
    main()
