"""`run` and `list` beside Ollama's, by the clock: the median of a few runs, taken in turn.

`run` is timed to its first word on a loaded model, and so is a direct request to the same server. Each server
has one core, and writes a few tokens.
"""

import argparse
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.harness.local_servers import OLLAMA, chat, ollama
from benchmarks.harness.processes import free_port, print_table, running
from tests.support.real import get_chat_gguf, get_llama_server
from tests.support.releases import NO_MIRROR

MODELYARD = Path(sys.executable).with_name("modelyard")
PROMPT, TOKENS = "What is the capital of France?", 4


def timed(argv, variables, folder, lines=None):
    """Seconds until the first word, or until the end if it must print so many lines."""
    began = time.perf_counter()
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, env=os.environ | variables, cwd=folder, **streams) as process:
        first = process.stdout.read(1)
        to_first = time.perf_counter() - began
        output = first + process.stdout.read()
    if process.returncode or not first.strip() or (lines and output.count(b"\n") != lines):
        raise RuntimeError(f"{argv} ended with {process.returncode}: {output[:300]!r}")
    return time.perf_counter() - began if lines else to_first


def direct(port):
    return chat(port, "small", [{"role": "user", "content": PROMPT}], TOKENS).seconds


def medians(rounds, *measures):
    """In milliseconds. The first round loads the model and fills the caches, and is left out."""
    seconds = [[measure() for measure in measures] for _ in range(rounds + 1)]
    return [1000 * statistics.median(each) for each in zip(*seconds[1:], strict=True)]


def row(name, ours, theirs):
    return [name, f"{ours:.0f}", f"{theirs:.0f}", f"{theirs / ours:.2f}×"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--models", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        home, port = Path(folder), free_port()
        weights, configs = shutil.copy(get_chat_gguf(), home / "small.gguf"), home / "kcpps"
        configs.mkdir()
        config = json.dumps(
            {"model_param": str(weights), "threads": 1, "gendefaults": {"max_tokens": TOKENS}}
        )
        (configs / "small.kcpps").write_text(config)
        ours = {"MODELYARD_HOME": folder, "MODELYARD_ENGINE_MIRROR": NO_MIRROR, "MODELYARD_URL": ""}
        ours |= {"PYTHONDONTWRITEBYTECODE": "", "PATH": f"{Path(get_llama_server()).parent}:{os.defpath}"}
        parameters = f"PARAMETER num_predict {TOKENS}\nPARAMETER num_thread 1"
        store = {"OLLAMA_MODELS": str(home / "ollama")}
        peer = stack.enter_context(ollama(home, parameters=parameters, settings=store))
        theirs = {"HOME": folder, "OLLAMA_HOST": f"127.0.0.1:{peer.port}"}

        with running([MODELYARD, "serve", "--port", port, "--models", configs], port, env=ours):
            at_gateway = ours | {"MODELYARD_URL": f"127.0.0.1:{port}"}
            our_run, our_direct, their_run, their_direct = medians(
                options.rounds,
                partial(timed, [MODELYARD, "run", "small", PROMPT], at_gateway, home),
                partial(direct, port),
                partial(timed, [OLLAMA, "run", "small", PROMPT], theirs, home),
                partial(direct, peer.port),
            )

        (manifest,) = (home / "ollama").glob("manifests/*/library/small")
        for number in range(1, options.models):
            os.link(weights, own := home / f"{number}.weights")
            (configs / f"copy-{number}.kcpps").write_text(json.dumps({"model_param": str(own)}))
            shutil.copytree(manifest, manifest.with_name(f"copy-{number}"))  # quicker than `ollama cp`
        our_list = partial(timed, [MODELYARD, "list"], ours, home, options.models + 1)
        their_list = partial(timed, [OLLAMA, "list"], theirs, home, options.models + 1)
        first_lists = medians(1, lambda: shutil.rmtree(home / "cache", ignore_errors=True) or our_list())
        lists = medians(min(options.rounds, 5), our_list, their_list)
    rows = [
        row("`run`, to the first word", our_run, their_run),
        row("A direct request, to the first word", our_direct, their_direct),
        row("What `run` adds", our_run - our_direct, their_run - their_direct),
        row(f"`list`, {options.models:,} models", *lists),
        row("`list`, with its cache deleted", *first_lists, lists[1]),
    ]
    print_table(["Milliseconds", "modelyard", "Ollama", "Against Ollama"], rows)


if __name__ == "__main__":
    main()
