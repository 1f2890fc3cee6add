"""Running a company's gateway, by command and by control API, at a usual size and at ten times that.

Each figure is CPU time, the least of a few runs. A command that asks a gateway counts only its own.
"""

import argparse
import asyncio
import os
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import httpx

from benchmarks import cluster
from benchmarks.commands import command, cpu_of, serving
from benchmarks.harness import company
from benchmarks.harness.mock import mock_backend
from benchmarks.harness.processes import free_port, print_table
from modelyard.server.access.owner_token import read_token

COMMANDS = (
    *(
        "keys new made-{round} --team team-1",
        "keys list",
        "keys rotate key-1",
        "keys edit key-2 --rpm 1{round}",
    ),
    *(
        "teams new made-{round}",
        "teams list",
        "teams edit team-2 --rpm 1{round}",
        "teams delete made-{round}",
    ),
    "audit key-1",
    *("usage --by team", "usage --by end-user", "usage --by tag,model"),
    *("backup {round}.zip", "restore {round}.zip"),
    *("config import litellm.yaml", "config import llama-swap.yaml"),
    *("route fit outcomes.jsonl", "route score outcomes.jsonl --model auto"),
    *("list -c config.yaml", "show local-0", "rm local-1{round} --yes", "prune"),
)
COLLECT = "route collect prompts.jsonl -m model-0 -m model-1 --yes -o collected-{round}.jsonl"
READS = (
    *("keys", "teams", "audit", "audit?subject=key-1", "usage?by=team", "usage?by=end_user", "usage?by=tag"),
    *("library", "backends", "decisions", "dials", "config/text", "config/routing"),
    *("library/local-0", "summary", "access", "engines/missing"),
)


class Api:
    def __init__(self, server, key, rounds):
        url = f"http://127.0.0.1:{server.port}/router/v1/"
        self.http = httpx.Client(base_url=url, headers={"x-api-key": key}, timeout=120, trust_env=False)
        self._server, self._rounds = server, rounds

    def cost(self, method, path, body_for=lambda number: None):
        """In milliseconds: of all threads, and of the event loop's alone."""

        def once(number):
            before = self._spent()
            reply = self.http.request(method, path.format(round=number), json=body_for(number))
            if not reply.is_success:
                raise RuntimeError(f"{path}: {reply.status_code} {reply.text[:300]}")
            time.sleep(0.002)  # a thread's time is counted once it sleeps
            return [1000 * (now - then) for now, then in zip(self._spent(), before, strict=True)]

        return "{:.0f} ({:.0f})".format(*min(map(once, range(self._rounds))))

    def _spent(self):
        return self._server.cpu_seconds(), self._server.loop_cpu_seconds()


def on_a_gateway(api):
    """Each round's edit is a new one, so that no cache of texts answers it."""
    figures = {f"`GET {path}`": api.cost("GET", path) for path in READS}
    text = api.http.get("config/text").json()["text"]

    def typed(step):
        return lambda number: {"text": text.replace("subject0", f"{step}{number}")}

    def merged(number):
        """The file has changed in one place since it was opened, and the edit is in another."""
        opened = text.replace("model-9\n", f"former-{number}\n", 1)
        return {"opened": opened, "text": opened.replace("subject0", "merged")}

    def group(step):
        return lambda number: {"groups": [{"name": f"{step}-{number}", "group": {"models": ["model-2"]}}]}

    writes = {
        "`POST keys`": ("POST", "keys", lambda number: {"name": f"new-{number}", "team": "team-1"}),
        "`PATCH keys/NAME`": ("PATCH", "keys/new-{round}", lambda number: {"budget": 5}),
        "`POST keys/NAME/rotate`": ("POST", "keys/new-{round}/rotate"),
        "`DELETE keys/NAME`": ("DELETE", "keys/new-{round}"),
        "`POST teams`": ("POST", "teams", lambda number: {"name": f"new-{number}"}),
        "`DELETE teams/NAME`": ("DELETE", "teams/new-{round}"),
        "`DELETE library/NAME`": ("DELETE", "library/local-2{round}"),
        "`POST config/text/merge`": ("POST", "config/text/merge", merged),
        "`PATCH teams/NAME`": ("PATCH", "teams/team-1", lambda number: {"budget": 2000 + number}),
        "`POST config/check`, the whole text": ("POST", "config/check", typed("checked")),
        "`POST config/preview`, the whole text": ("POST", "config/preview", typed("previewed")),
        "`POST config/preview`, a group": ("POST", "config/preview", group("previewed")),
        "`POST config/apply`, a group": ("POST", "config/apply", group("applied")),
    }
    return figures | {name: api.cost(*request) for name, request in writes.items()}


def launching(home, port, rounds):
    """The agent is `true`."""
    (home / "claude").symlink_to(shutil.which("true"))
    gateway = {"MODELYARD_URL": cluster.url(port), "MODELYARD_API_KEY": read_token()}
    return cpu_of(command("launch claude --model model-0"), home, rounds, PATH=home, **gateway)


def on_a_master(home, size, rounds):
    port, crowd_port = free_port(), free_port()
    with (
        cluster.simulated_nodes(crowd_port),
        cluster.master(home, port, cluster.simulated_urls(crowd_port, size.nodes)) as server,
    ):
        cluster.seconds_until(lambda: cluster.all_up(port))
        api = Api(server, cluster.ADMIN, rounds)
        paths = ("nodes?runtimes=true", "models?brief=true")
        answers = {f"`GET {path}`, on a master": api.cost("GET", path) for path in paths}
        cpu = partial(cpu_of, home=home, rounds=rounds, MODELYARD_URL=cluster.url(port))
        document = f"-c {port}/config.yaml"
        return {f"`{it}`, on a master": cpu(command(f"{it} {document}")) for it in ("ps", "list")}, answers


def measure(home, size, backend_port, rounds):
    """The figures of the commands, and those of the control API."""
    os.environ["MODELYARD_HOME"] = str(home)
    (home / "config.yaml").write_text(company.company_document(size, backend_port))
    asyncio.run(company.fill_keys(size))
    asyncio.run(company.fill_usage(size))
    company.write_files_to_import(home, size)
    company.write_outcomes(home / "outcomes.jsonl", size)
    company.write_local_models(home, size.models)
    company.write_prompts(home / "prompts.jsonl", size)
    commands = {f"`{it}`".replace("{round}", "N"): cpu_of(command(it), home, rounds) for it in COMMANDS}
    commands["`route collect`, on two models"] = cpu_of(command(COLLECT), home, rounds=1)
    port = free_port()
    with serving(home, port, "-c", home / "config.yaml", "--port", port) as (server, _):
        commands["`launch claude`, until the agent starts"] = launching(home, port, rounds)
        answers = on_a_gateway(Api(server, read_token(), rounds + 1))
    cluster_commands, cluster_answers = on_a_master(home, size, rounds)
    return commands | cluster_commands, answers | cluster_answers


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    figures = []
    for size in (company.Size(), company.Size().times(10)):
        with tempfile.TemporaryDirectory() as home, mock_backend() as mock:
            figures.append(measure(Path(home), size, mock.port, options.rounds))
    titles = ("Command, CPU s", "Control API, CPU ms (on the event loop)")
    for title, usual, large in zip(titles, *figures, strict=True):
        print_table([title, "Usual", "Ten times"], ([name, usual[name], large[name]] for name in usual))


if __name__ == "__main__":
    main()
