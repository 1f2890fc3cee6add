"""What a person feels of a local model, beside Ollama and llama-server's router mode.

    python -m benchmarks.local_speed [prompt] [fresh] [edit] [agent] [--engine PATH]

Each server has every core, its own defaults and room for one model, and nothing is tuned. The engine is the
one that `modelyard engine install llama.cpp --build native` installed. No default was chosen on these inputs.
"""

import argparse
import calendar
import colorsys
import contextlib
import difflib
import inspect
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path
from pydoc_data.topics import topics

import httpx

from benchmarks.harness.local_servers import HEADERS, chat, ollama, router_mode
from benchmarks.harness.peers import modelyard
from benchmarks.harness.processes import print_table
from modelyard.base.folders import engines_folder
from modelyard.local.install.binaries import installed_binary
from tests.support.real import get_chat_gguf, get_larger_chat_gguf

EVERY_CORE = ",".join(map(str, os.sched_getaffinity(0)))
SYSTEM = {"role": "system", "content": "You are a helpful assistant."}
LONG_TOPICS = ("execmodel", "formatstrings", "comparisons")
SUBJECTS = ("how lighthouses were built", "the life of a honeybee colony", "why bread rises")
EDITS = (
    (colorsys.rgb_to_hls, "rgb_to_hls", "convert"),
    (textwrap.indent, "prefixed_lines", "each_line"),
    (calendar.Calendar.itermonthdays3, "days_after", "rest"),
)


def asking(text):
    return [SYSTEM, {"role": "user", "content": text}]


def pieces_of(text, lengths, servers):
    """Consecutive parts of the text, of these many tokens each."""

    def post(path, **body):
        url = f"http://127.0.0.1:{servers['modelyard'].port}{path}"
        return httpx.post(url, json={"model": "main", **body}, headers=HEADERS, trust_env=False).json()

    tokens = iter(post("/tokenize", content=" ".join(text.split()))["tokens"])
    return [
        post("/detokenize", tokens=[next(tokens) for _ in range(length)])["content"] for length in lengths
    ]


def in_turns(servers, inputs, measure):
    """The median for each server. They take turns, so that they all meet the same noise."""
    samples = {name: [] for name in servers}
    for each in inputs:
        for name, server in servers.items():
            samples[name].append(measure(server.port, each))
    return {name: statistics.median(values) for name, values in samples.items()}


def first_token(servers):
    prompts = [pieces_of(topics[topic], [1570], servers)[0] for topic in LONG_TOPICS]
    return in_turns(
        servers, prompts, lambda port, text: chat(port, "main", asking(f"{text}\n\nSum this up."), 2).seconds
    )


def fresh_text(servers):
    """At temperature 0 a small model goes round in circles, which speculation would turn into speed."""

    def speed(port, subject):
        messages = asking(f"Write a long essay on {subject}.")
        return chat(port, "main", messages, 200, temperature=0.8, seed=1).tokens_per_second

    return in_turns(servers, SUBJECTS, speed)


def small_edit(servers):
    def speed(port, edit):
        source, old, new = inspect.cleandoc("\n" + inspect.getsource(edit[0])), *edit[1:]
        request = f"```python\n{source}\n```\n\nRename `{old}` to `{new}`. Reply with the whole code only."
        answer = chat(port, "main", asking(request), 400)
        likeness = difflib.SequenceMatcher(None, source.split(), answer.text.split(), autojunk=False).ratio()
        if likeness < 0.6:
            print(f"An answer is only {likeness:.0%} like {edit[0].__name__}.", file=sys.stderr)
        return answer.tokens_per_second

    return in_turns(servers, EDITS, speed)


def agents_turns(servers):
    def seconds(port, pieces):
        began, messages = time.perf_counter(), [SYSTEM]
        for turn, piece in enumerate(pieces):
            if turn:
                chat(port, "other", asking(f"Give step {turn} of a plan a short title."), 8)
            messages.append({"role": "user", "content": f"{piece}\n\nWhat is the main point?"})
            messages.append({"role": "assistant", "content": chat(port, "main", messages, 24).text})
        return time.perf_counter() - began

    return in_turns(servers, [pieces_of(topics["specialnames"], [1000, *[80] * 9], servers)], seconds)


WORKS = {
    "prompt": ("First token of a 1,600-token prompt", "s", first_token),
    "fresh": ("Writing fresh text", "tokens/s", fresh_text),
    "edit": ("Repeating a file with a small edit", "tokens/s", small_edit),
    "agent": ("An agent's ten turns, with another model between them", "s", agents_turns),
}


def row(label, unit, figures):
    ours, *peers = figures.values()
    ratios = (peer / ours if unit == "s" else ours / peer for peer in peers)
    return (
        label,
        *(f"{figure:.1f} {unit}" for figure in figures.values()),
        *(f"{ratio:.2f}×" for ratio in ratios),
    )


@contextlib.contextmanager
def serving(engine):
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        models, configs = Path(folder, "models"), Path(folder, "kcpps")
        models.mkdir()
        for name, file in (("main", get_larger_chat_gguf()), ("other", get_chat_gguf())):
            add = ["add", shutil.copy(file, models / f"{name}.gguf"), "--name", name, "--models", configs]
            home = {**os.environ, "MODELYARD_HOME": folder}
            subprocess.run([sys.executable, "-m", "modelyard", *add], env=home, check=True, stdout=sys.stderr)
        document = {
            "models": {"config_dir": str(configs)},
            "backend": {"mode": "llama_sdcpp"},
            "llama": {"binary_path": str(engine)},
        }
        yield {
            "modelyard": stack.enter_context(modelyard(document, core=EVERY_CORE)),
            "Ollama": stack.enter_context(ollama(models, core=EVERY_CORE)),
            "llama-server router": stack.enter_context(router_mode(engine, models, core=EVERY_CORE)),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("works", nargs="*", help=f"any of {', '.join(WORKS)}; all if none is named")
    parser.add_argument("--engine", type=Path, help="another llama-server than the installed one")
    options = parser.parse_args()
    if unknown := set(options.works) - WORKS.keys():
        parser.error(f"no such work: {', '.join(unknown)}")
    installed = installed_binary("llama.cpp", engines_folder())
    if not (options.engine or installed):
        parser.error("llama.cpp is not installed. Run `modelyard engine install llama.cpp --build native`.")
    rows = []
    with serving(options.engine or installed.path) as servers:
        for label, unit, measure in (WORKS[name] for name in options.works or WORKS):
            for server in servers.values():
                chat(server.port, "main", asking("Hello."), 8)
            rows.append(row(label, unit, measure(servers)))
            print(*rows[-1], sep=", ", file=sys.stderr)
    print_table(("SmolLM2-360M Q8_0", *servers, "Against Ollama", "Against the router"), rows)


if __name__ == "__main__":
    main()
