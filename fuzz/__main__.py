"""Runs one target under atheris, and keeps the first input that shows each fault."""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path
from random import Random

import atheris

_INSTRUMENTED = {
    "yaml": "config",
    "kcpps": "kcpps",
    "sse": "protocols",
    "replies": "protocols",
    "requests": "protocols",
    "heads": "server",
    "translations": "protocols",
    "compressed": "protocols",
    "litellm": "config",
    "llama-swap": "config",
    "modelfiles": "local",
    "outcomes": "routing",
    "routers": "routing",
    "prices": "config",
    "backups": "stores",
    "placeholders": "config",
    "personal-data": "classifiers",
}


def main():
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("target", choices=_INSTRUMENTED)
    parser.add_argument("samples", nargs="*", type=Path, help="more inputs to start from")
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix=f"fuzz-{options.target}-"))
    os.environ["MODELYARD_HOME"] = str(folder / "home")
    with atheris.instrument_imports(include=[f"modelyard.{_INSTRUMENTED[options.target]}"]):
        from fuzz.targets import TARGETS, fault_in, mutate

    stack = contextlib.ExitStack()
    target = TARGETS[options.target](folder, stack)
    seeds = [*target.seeds, *(file.read_bytes() for file in options.samples)]
    (folder / "corpus").mkdir()
    for number, seed in enumerate(seeds):
        (folder / "corpus" / str(number)).write_bytes(seed)
    faults, runs, deadline = set(), 0, time.monotonic() + options.seconds

    def run(data):
        nonlocal runs
        runs += 1
        if (fault := fault_in(target, data)) and fault not in faults:
            faults.add(fault)
            (file := folder / f"fault-{len(faults)}").write_bytes(data)
            print(f"{file}: {fault}", flush=True)
        if time.monotonic() > deadline:
            stack.close()
            print(f"{runs} inputs, {len(faults)} faults", flush=True)
            os._exit(bool(faults))  # libFuzzer would take any other way out for a crash

    def change(data, largest, seed):
        random = Random(seed)
        if random.random() < 0.2:
            return atheris.Mutate(data, largest)
        return mutate(data, random, seeds, target.words)[:largest]

    flags = [
        "-max_len=100000",
        "-len_control=0",
        "-timeout=30",
        "-verbosity=0",
        f"-artifact_prefix={folder}/",
    ]
    atheris.Setup([sys.argv[0], str(folder / "corpus"), *flags], run, custom_mutator=change)
    atheris.Fuzz()


main()
