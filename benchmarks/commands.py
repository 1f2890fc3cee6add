"""Start-up, commands and control API reads, on a usual install and on one ten times its size.

Each figure is CPU time with bytecode cached, the least of a few runs; only "ready" is by the clock.
A floor is a bare Python that does only the command's parsing, fetching or hashing, or loads its library.
"""

import argparse
import contextlib
import http.client
import json
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.harness.installs import fill_stores, write_install, write_installed_engine, write_recipes
from benchmarks.harness.mock import mock_backend
from benchmarks.harness.processes import free_port, print_table, running
from benchmarks.harness.workloads import small
from tests.support.hub import running_hub
from tests.support.model_files import write_model
from tests.support.releases import NO_MIRROR

MODELYARD = [sys.executable, "-m", "modelyard"]
USUAL = 10  # provider models, local models, decisions and keys each
ALONE = (
    *("--help", "--version", "config init -o {round}.yaml", "config validate -c 0.yaml", "config schema"),
    *("catalog qwen", "kube crds", "nodes init a b c -o nodes-{round}"),
)
ON_THE_DOCUMENT = (
    *("config validate", "config envoy", "config migrate -c older.yaml --force", "route preview hello"),
    *("route probe probes.yaml", "engine list -c config.yaml", "doctor -c config.yaml"),
    "add weights.gguf -c config.yaml",
)
ON_THE_STORES = (
    "keys new {round}",
    "keys list",
    "keys revoke {round}",
    "usage",
    "usage --csv --by day",
)
ON_THE_GATEWAY = (
    *("load idle", "ps", "logs idle", "unload", "nodes", "nodes --models", "keys list", "usage"),
)
PARSE = "import sys, yaml; yaml.load(open(sys.argv[1], 'rb'), yaml.CSafeLoader)"
FETCH = "import sys, urllib.request; urllib.request.urlretrieve(sys.argv[1], 'fetched')"
HASH = "import hashlib; hashlib.file_digest(open('fetched', 'rb'), 'sha256')"
# The lists that grow with the number of models are timed by other_apis.
READS = (
    "/metrics",
    *(
        f"/router/v1/{path}"
        for path in (
            *("logs?model=local-0", "nodes", "pulls", "keys", "requests", "usage", "usage/series", "replays"),
            *("catalog", "openapi.json", "config/export", "config/model?name=model-0", "config/versions"),
            "config/keys",
        )
    ),
)


def cpu_of(argv, home, rounds, **variables):
    """`{round}` in an argument or a variable gives each run something of its own."""

    def spent():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    def once(number):
        def filled(text):
            return str(text).replace("{round}", str(number))

        own = {"PYTHONDONTWRITEBYTECODE": "", "MODELYARD_HOME": home, "MODELYARD_URL": "", **variables}
        environment = {**os.environ, **{name: filled(value) for name, value in own.items()}}
        before = spent()
        ended = subprocess.run(
            [*map(filled, argv)], cwd=home, env=environment, capture_output=True, text=True
        )
        # `doctor` exits with 1 on a machine that has no engine.
        if ended.returncode and ("doctor" not in argv or ended.stderr):
            raise RuntimeError(f"{argv} failed: {ended.stdout[-300:]}{ended.stderr[-1000:]}")
        return spent() - before

    return f"{min(map(once, range(rounds))):.2f}"


def command(line):
    return [*MODELYARD, *shlex.split(line)]


def python(code, *arguments):
    return [sys.executable, "-c", code, *arguments]


def on_the_document(cpu):
    floor = cpu(python(PARSE, "config.yaml"))
    return {f"`{line}`": (cpu(command(line)), floor) for line in ON_THE_DOCUMENT}


def on_recipes(cpu, home, count):
    write_recipes(home / "recipes.yaml", count)
    figures = cpu(command("config validate -c recipes.yaml")), cpu(python(PARSE, "recipes.yaml"))
    return {"`config validate`, 18 KB of routing for each provider model": figures}


def on_the_stores(cpu, home, count):
    fill_stores(home, count)
    floor = cpu(python("import sqlite3"))
    return {f"`{line}`".replace("{round}", "N"): (cpu(command(line)), floor) for line in ON_THE_STORES}


def on_the_gateway(cpu, port):
    url = f"http://127.0.0.1:{port}"
    floor = cpu(python(FETCH, f"{url}/router/v1/runtimes"))
    return {f"`{line} --url`": (cpu(command(line), MODELYARD_URL=url), floor) for line in ON_THE_GATEWAY}


def on_weights(cpu, home, count):
    """A model of 2 MB for each provider model. Each round has a home and a hub cache of its own."""
    write_model(home / "published" / "m-Q4_K_M.gguf", tensors={"token_embd.weight": count * 500_000})
    with running_hub() as hub:
        hub.publish("maker/m", home / "published")
        url = f"{hub.url}/maker/m/resolve/{hub.commit('maker/m')}/m-Q4_K_M.gguf"
        download, hashing = cpu(python(f"{FETCH}; {HASH}", url)), cpu(python(HASH))
        nothing = cpu(python("pass"))

        def at(place, line):
            folder = home / f"{place}-{{round}}"
            argv = [*command(line), "--models", folder / "kcpps"]
            return cpu(argv, MODELYARD_HOME=folder, HF_HOME=folder / "hub", HF_ENDPOINT=hub.url)

        figures = {
            "`pull`, 2 MB for each provider model": (at("sender", "pull maker/m"), download),
            "`pull` again": (at("sender", "pull maker/m"), nothing),
        }
        at("sender", "export m -o portable.kcpps")
        at("owner", "add published/m-Q4_K_M.gguf --name own")
        return figures | {
            "`export`": (at("owner", "export own"), hashing),
            "`export` again": (at("owner", "export own"), nothing),
            "`resolve`": (at("receiver", "resolve portable.kcpps"), download),
            "`resolve` again": (at("receiver", "resolve portable.kcpps"), nothing),
        }


def on_an_installed_engine(cpu, home, count):
    """The channel is on disk, with ten versions for each provider model."""
    channel = write_installed_engine(home / "installed", 10 * count)
    code = f"import modelyard.local.install.conda as c; c._CHANNEL = {channel!r}; import modelyard.__main__"
    figure = cpu(
        python(code, "engine", "install", "llama.cpp", "--mirror", NO_MIRROR),
        MODELYARD_HOME=home / "installed",
    )
    return {"`engine install` again": (figure, cpu(python("import rattler")))}


@contextlib.contextmanager
def serving(home, port, *arguments):
    argv = [*MODELYARD, "serve", *arguments]
    with running(argv, port, env={"MODELYARD_HOME": str(home)}, ready_path="/ready") as server:
        figures = (server.seconds_to_ready, server.cpu_seconds())
        server.wait_until_idle()
        yield server, [*(f"{each:.2f}" for each in figures), f"{server.resident_mb():.0f}"]


def reads(server, home):
    owner = {"x-api-key": json.loads((home / "state/owner-token.json").read_text())["token"]}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:

        def cpu_ms(path, body=None):
            before = server.cpu_seconds()
            connection.request("POST" if body else "GET", path, body, owner)
            reply = connection.getresponse()
            text = reply.read()
            if reply.status != 200:
                raise RuntimeError(f"{path}: {reply.status} {text[:300]!r}")
            time.sleep(0.001)  # a thread's time is counted once it sleeps
            return (server.cpu_seconds() - before) * 1e3

        for number in range(200):
            cpu_ms("/v1/chat/completions", json.dumps(small(f"model-{number % USUAL}")))
        return [f"{cpu_ms(path):.1f}, {min(cpu_ms(path) for _ in range(3)):.1f}" for path in READS]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("documents", nargs="*", type=Path, help="more documents to validate")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, mock_backend() as backend:
        home, rounds = Path(folder), options.rounds
        lines = {"python -c pass": python("pass")}
        lines["python -c 'import typer; from pydantic import BaseModel'"] = python(
            "import typer; from pydantic import BaseModel"
        )
        lines |= {line.partition(" -o")[0].replace("0.", "starter."): command(line) for line in ALONE}
        for file in options.documents:
            name = f"config validate -c {file.name} ({file.stat().st_size // 1000} KB)"
            lines[name] = [*MODELYARD, "config", "validate", "-c", file.absolute()]
        print_table(
            ["Command", "CPU s"], [[f"`{n}`", cpu_of(argv, home, rounds)] for n, argv in lines.items()]
        )

        port = free_port()
        for _ in range(2):  # the first start writes the bytecode
            with serving(home, port, "--port", port, "--models", home) as (_, figures):
                starts = [["No document", *figures]]
        sizes, commands, answers = [], [], []
        for count in (USUAL, 10 * USUAL):
            place = home / str(count)
            port, cpu = write_install(place, count, backend.port), partial(cpu_of, home=place, rounds=rounds)
            sizes.append(f"{2 * count} models, {count} decisions")
            with serving(place, port, "-c", place / "config.yaml") as (server, figures):
                starts.append([sizes[-1], *figures])
                answers.append(reads(server, place))
                asked = on_the_gateway(cpu, port)
            commands.append(on_the_document(cpu) | asked)
            for measure in (on_recipes, on_the_stores, on_weights, on_an_installed_engine):
                commands[-1] |= measure(cpu, place, count)
    print_table(["`serve`", "Ready, s", "CPU s", "Resident MB"], starts)
    usual, large = commands
    rows = ([name, *usual[name], *large[name]] for name in usual)
    print_table(["CPU s", sizes[0], "Floor", sizes[1], "Floor"], rows)
    names = (f"`{path}`" for path in READS)
    print_table(["CPU ms: the first time, and after", *sizes], zip(names, *answers, strict=True))


if __name__ == "__main__":
    main()
