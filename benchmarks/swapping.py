"""Swapping local models, beside bare llama-server, its router mode and Ollama.

    python -m benchmarks.swapping [swap] [clients] [return] [profiles] [configs] [--rounds N] [--only NAME]

Every server has one core and one thread, one slot, a context of 2048 and room for one model at a time.
Beyond that each keeps its defaults: with no GPU, modelyard skips `--fit` and router mode does not. Only
the first table has it on for both.
"""

import argparse
import contextlib
import http.client
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil

from benchmarks.harness.load import KEY
from benchmarks.harness.local_servers import chat, ollama, router_mode
from benchmarks.harness.peers import modelyard
from benchmarks.harness.processes import ENDS_WITH_US, LOAD_CORE, MEASURED_CORE, free_port, print_table
from tests.support.real import get_chat_gguf, get_llama_server

SETTINGS = {"threads": 1, "contextsize": 2048, "parallel": 1}
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
STORY = " ".join(f"On day {day} the ship sailed {day * 7 % 31} miles." for day in range(1, 78))


def ask(port, model, messages=QUESTION, tokens=8):
    return chat(port, model, messages, tokens)


def copy_models(folder):
    """The copies differ in their last byte, since Ollama stores models by hash."""
    for number, name in enumerate("ab"):
        with Path(shutil.copy(get_chat_gguf(), folder / f"{name}.gguf")).open("r+b") as file:
            file.seek(-1, os.SEEK_END)
            file.write(bytes([number]))


@contextlib.contextmanager
def serve_modelyard(models, configs=None, **settings):
    configs = configs or {name: {"model_param": str(models / f"{name}.gguf")} for name in "ab"}
    with tempfile.TemporaryDirectory() as folder:
        for name, config in configs.items():
            Path(folder, f"{name}.kcpps").write_text(json.dumps({**SETTINGS, **config}))
        document = {
            "models": {"config_dir": folder, **settings},
            "backend": {"mode": "llama_sdcpp"},
            "llama": {"binary_path": str(get_llama_server())},
        }
        with modelyard(document) as server:
            yield server


def serve_router_mode(models):
    return router_mode(get_llama_server(), models, "-t", 1, "-c", 2048, "-np", 1)


def serve_ollama(models):
    settings = {"OLLAMA_NUM_PARALLEL": "1", "OLLAMA_CONTEXT_LENGTH": "2048"}
    return ollama(models, parameters="PARAMETER num_thread 1", settings=settings)


SERVERS = {"modelyard": serve_modelyard, "router mode": serve_router_mode, "Ollama": serve_ollama}


def engine_of(server):
    return next(child for child in server.family() if child.name() == "llama-server")


def bare_start(engine):
    """From nothing to the first token, as modelyard started it. Its log is watched: polling would slow it."""
    port, arguments = free_port(), engine.cmdline()
    arguments[arguments.index("--port") + 1] = str(port)
    options = {"env": {**engine.environ(), "LLAMA_API_KEY": KEY}, "stdout": subprocess.PIPE}
    command, began = [*ENDS_WITH_US, "taskset", "-c", str(MEASURED_CORE), *arguments], time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.STDOUT, **options) as process:
        try:
            if not any(b"all slots are idle" in line for line in process.stdout):
                raise RuntimeError(f"llama-server exited: {arguments}")
            return time.perf_counter() - began + ask(port, "a", tokens=1).seconds
        finally:
            process.kill()


def median_ms(samples):
    return f"{statistics.median(samples) * 1000:.0f}"


def first_token_after_a_swap(models, servers, rounds):
    """The servers take turns, so that they all meet the same noise.

    Neither a saved prompt nor skipping `--fit`, which a GPU would need, hides our overhead.
    """
    if "modelyard" in servers:
        configs = {name: {"model_param": str(models / f"{name}.gguf"), "autofit": True} for name in "ab"}
        servers = {**servers, "modelyard": partial(serve_modelyard, configs=configs, prompt_cache_size="1KB")}
    with contextlib.ExitStack() as stack:
        started = {name: stack.enter_context(serve(models)) for name, serve in servers.items()}
        times = {name: [] for name in started}
        for turn in range(-1, 2 * rounds):
            for name, server in started.items():
                times[name].append(ask(server.port, "ab"[turn % 2]).seconds)
            if "modelyard" in started:
                bare = bare_start(engine_of(started["modelyard"]))
                times.setdefault("bare llama-server start", []).append(bare)
    rows = [(name, median_ms(samples[1:])) for name, samples in times.items()]
    print_table(("First token after a swap", "ms"), rows)


def run_clients(server, names):
    """Seconds, failures, and the engines that started meanwhile."""

    def client(number):
        failures = 0
        for turn in range(5):
            try:
                ask(server.port, names[(number + turn) % len(names)])
            except (OSError, http.client.HTTPException):
                failures += 1
        return failures

    began, seen = time.perf_counter(), {process.pid for process in server.family()}
    engines = set()
    with ThreadPoolExecutor(8) as threads:
        clients = [threads.submit(client, number) for number in range(8)]
        while not all(each.done() for each in clients):
            with contextlib.suppress(psutil.Error):
                engines |= {
                    each.pid for each in server.family() if each.pid not in seen and holds_a_model(each)
                }
            time.sleep(0.05)
    return time.perf_counter() - began, sum(each.result() for each in clients), len(engines)


def holds_a_model(process):
    return bool({"--model", "-m"} & set(process.cmdline()))


def clients_on_two_models(models, servers, rounds):
    rows = []
    for name, serve in servers.items():
        with serve(models) as server:
            ask(server.port, "a")
            alone = run_clients(server, "a")[0]
            seconds, failures, loads = run_clients(server, "ab")
        rows.append((name, f"{seconds:.1f}", f"{alone:.1f}", f"{seconds / alone:.2f}", loads, failures))
    header = ("8 clients × 5 requests, two models", "s", "s on one model", "ratio", "loads", "failed of 40")
    print_table(header, rows)


def back_to_a_conversation(models, servers, rounds):
    """The next turn is what counts. With no swap, it shows what the engine needs for the new words.

    Asking for the last answer again brings no new words, and so shows the swap alone.
    """
    rows = []
    for name, serve in servers.items():
        with serve(models) as server:
            messages = [{"role": "user", "content": f"{STORY} How far did it sail?"}]
            take_a_turn(server, messages)
            swapped, unswapped, again = [], [], []
            for _ in range(max(rounds // 2, 1)):
                ask(server.port, "b", tokens=1)
                swapped.append(take_a_turn(server, messages))
                unswapped.append(take_a_turn(server, messages))
                ask(server.port, "b", tokens=1)
                again.append(ask(server.port, "a", messages[:-2]))
        times = (median_ms([each.seconds for each in answers]) for answers in (swapped, unswapped, again))
        rows.append((name, swapped[-1].computed or "-", *times))
    header = (
        "tokens computed",
        "ms to the next turn's first token",
        "with no swap",
        "to the last turn again",
    )
    print_table(("Back to a 1,000-token conversation after a swap", *header), rows)


def take_a_turn(server, messages):
    answer = ask(server.port, "a", messages)
    messages += [{"role": "assistant", "content": answer.text}, {"role": "user", "content": "Go on."}]
    return answer


def switch_profiles(models, servers, rounds):
    configs = {
        name: {"model_param": str(models / "a.gguf"), "jinja_kwargs": {"enable_thinking": thinks}}
        for name, thinks in (("on", True), ("off", False))
    }
    with serve_modelyard(models, configs) as server:
        ask(server.port, "on")
        pid = engine_of(server).pid
        times = [ask(server.port, name).seconds for name in ("off", "off", "on", "on") * rounds]
        same = "yes" if engine_of(server).pid == pid else "no"
    rows = [("switching", median_ms(times[0::2]), same), ("not switching", median_ms(times[1::2]), same)]
    print_table(("Jinja profiles", "ms to the first token", "same process"), rows)


def many_configs(models, servers, rounds):
    """Each is as long as one that KoboldCpp saves, and names a file of its own."""
    padding, rows = {f"option{number}": "" for number in range(150)}, []
    for count in (1, 1000):
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, f"model-{number}.gguf") for number in range(count)]
            for file in files:
                file.symlink_to(models / "a.gguf")
            configs = {file.stem: {**padding, "model_param": str(file)} for file in files}
            with serve_modelyard(models, configs) as server:
                rows.append((count, f"{server.seconds_to_ready:.2f}", f"{server.resident_mb():.0f}"))
    print_table(("Configs in the folder", "s until ready", "MB"), rows)


ROWS = {
    "swap": first_token_after_a_swap,
    "clients": clients_on_two_models,
    "return": back_to_a_conversation,
    "profiles": switch_profiles,
    "configs": many_configs,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}; all if none is named")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", action="append", choices=SERVERS, help="leave out the other servers")
    options = parser.parse_args()
    if unknown := set(options.rows) - ROWS.keys():
        parser.error(f"no such row: {', '.join(unknown)}")
    os.sched_setaffinity(0, {LOAD_CORE})
    servers = {name: SERVERS[name] for name in options.only or SERVERS}
    with tempfile.TemporaryDirectory() as folder:
        copy_models(Path(folder))
        for row in options.rows or ROWS:
            ROWS[row](Path(folder), servers, options.rounds)


if __name__ == "__main__":
    main()
