"""What an installed binary says about itself. Flags change between builds, and an unknown one is fatal."""

import functools
import os
import re
import subprocess
from collections.abc import Mapping, Sequence

from modelyard.local.engines.engine import LOOPBACK, environment_for
from modelyard.local.engines.remembered import remembered
from modelyard.local.install.binaries import Binary

_LONGEST_ANSWER_SECONDS = 120  # a CUDA build sets up every GPU first
_FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")
_FLAG_LINE = re.compile(r"^ {0,8}-.*", re.M)
_VERSION_LINE = re.compile(r"^(\d+\.\d+\S*)\s*$", re.M)
_IN_EVERY_VLLM = {"--port", "--served-model-name", "--max-model-len", "--tensor-parallel-size"}
_VLLM_PACKAGE = ("lib/python*/site-packages/vllm/__init__.py", "Lib/site-packages/vllm/__init__.py")


class SilentBinary(Exception):
    """A binary that does not run far enough to describe itself."""


def known_flags(binary: Binary) -> Mapping[str, str]:
    """Each long flag, with its line of `--help`. Raises SilentBinary."""
    return _parse_help(remembered("--help", [binary.path], lambda: _help(binary)))


def vllm_flags(binary: Binary, start: Sequence[str]) -> Mapping[str, str] | None:
    """None if it will not list them all. Asking imports PyTorch, so it takes seconds once per install."""

    def ask() -> str:
        for flag in ("--help=all", "--help"):  # newer versions answer the second with a summary
            output = _ask(binary, *start, flag)
            if _parse_help(output).keys() >= _IN_EVERY_VLLM:
                return output
        raise SilentBinary

    # An upgrade leaves an environment's interpreter as it was.
    packages = [file for pattern in _VLLM_PACKAGE for file in binary.path.parent.parent.glob(pattern)]
    try:
        return _parse_help(remembered("--help", [binary.path, *packages], ask))
    except SilentBinary:
        return None  # if it is broken, its load will say how


@functools.lru_cache(maxsize=16)
def known_devices(binary: Binary) -> frozenset[str] | None:
    """llama.cpp's GPUs, such as `CUDA0`; None if it does not say. Raises SilentBinary.

    Not kept on disk: hardware changes while the binary does not.
    """
    _, heading, listing = _ask(binary, "--list-devices").partition("Available devices:")
    return frozenset(re.findall(r"^ +(\w+): .*MiB", listing, re.M)) - {"BLAS", "CPU"} if heading else None


def cpu_features(binary: Binary) -> frozenset[str]:
    """What a llama.cpp build uses, such as `AVX2`. It says so only at start-up, hence a failing start."""
    start = ("--model", os.devnull, "--host", LOOPBACK, "--port", "0")
    output = remembered("CPU features", [binary.path], lambda: _ask(binary, *start))
    return frozenset(re.findall(r"(\w+) = 1 \|", output))


def koboldcpp_version(binary: Binary) -> str | None:
    """None for one that is too old to know `--version`. Raises SilentBinary.

    Its single file takes seconds to unpack, so it is asked once per install.
    """

    def ask() -> str:
        output = _ask(binary, "--version")
        if not (_VERSION_LINE.search(output) or "unrecognized arguments" in output):
            raise SilentBinary(
                f"`{binary.path} --version` names no version. It said: {output[-500:].strip()}"
            )
        return output

    found = _VERSION_LINE.search(remembered("--version", [binary.path], ask))
    return found[1] if found else None


def _help(binary: Binary) -> str:
    # The exit status says nothing: sd-server fails after printing its help.
    output = _ask(binary, "--help")
    if "--model" not in _parse_help(output):
        raise SilentBinary(f"`{binary.path} --help` lists no flags. It said: {output[-500:].strip()}")
    return output


def run_binary(binary: Binary, *arguments: str, seconds: float) -> subprocess.CompletedProcess[str]:
    """Both of its outputs are in `stdout`. Raises OSError and TimeoutExpired."""
    return subprocess.run(
        [*binary.command, *arguments],
        env=environment_for(binary),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=seconds,
        encoding="utf-8",
        errors="replace",
    )


def _ask(binary: Binary, *arguments: str) -> str:
    try:
        return run_binary(binary, *arguments, seconds=_LONGEST_ANSWER_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SilentBinary(f"{binary.path} does not run: {error}.") from error


@functools.lru_cache(maxsize=16)
def _parse_help(output: str) -> Mapping[str, str]:
    flags: dict[str, str] = {}
    for line in _FLAG_LINE.findall(output):
        if "has been removed" not in line:
            # A description may mention other flags; it starts at a gap that no flag follows.
            head = re.split(r"\s{2,}(?![\s-])", line.strip(), maxsplit=1)[0]
            flags |= dict.fromkeys(_FLAG.findall(head), line)
    return flags
