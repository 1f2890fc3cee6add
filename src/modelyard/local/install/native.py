"""Compiles an engine for this machine. Calls block."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import psutil

from modelyard.base.problems import UserError
from modelyard.base.progress import COMPILING, Progress
from modelyard.local.install.binaries import ENGINES, Source
from modelyard.local.install.machine import Machine
from modelyard.local.install.toolchain import Toolchain
from modelyard.local.machine.hardware import detect_hardware
from modelyard.local.machine.processors import usable_processors

_OPTIONS = (
    *("-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", "-DCMAKE_BUILD_WITH_INSTALL_RPATH=ON"),
    "-DCMAKE_INSTALL_RPATH_USE_LINK_PATH=ON",  # a GPU toolkit's libraries are often not on the loader's path
)
_GPU_COMPILERS = {
    "cuda": ("nvcc", "/usr/local/cuda/bin/nvcc"),
    "rocm": ("hipconfig", "/opt/rocm/bin/hipconfig"),
    "vulkan": ("glslc",),
}
_GPU_OPTIONS = {"cuda": "-DGGML_CUDA=ON", "rocm": "-DGGML_HIP=ON", "vulkan": "-DGGML_VULKAN=ON"}
_MEMORY_PER_JOB = 2 * 2**30
_NINJA_OR_MAKE_PROGRESS = re.compile(r"\[ *(\d+)(?:/(\d+)|%)\]")
_LIBRARY = re.compile(r".*\.(so[.\d]*|dylib|dll|metallib)")


def gpu_options(machine: Machine) -> list[str] | None:
    """CMake's options for the machine's GPU. None if it has one, and no toolkit to compile for it."""
    for build in machine.gpu_builds:
        if build == "metal":
            return ["-DGGML_METAL=ON", "-DGGML_METAL_EMBED_LIBRARY=ON"]
        if compiler := next(filter(None, map(shutil.which, _GPU_COMPILERS[build])), None):
            where = [f"-DCMAKE_CUDA_COMPILER={Path(compiler).as_posix()}"] if build == "cuda" else []
            return [_GPU_OPTIONS[build], *where]
    return None if machine.gpus else []


class Compilation:
    def __init__(
        self, engine: str, source: Source, toolchain: Toolchain, work: Path, log: Path, progress: Progress
    ) -> None:
        self._engine, self._program, self._own_options = (
            engine,
            ENGINES[engine].programs[0],
            source.cmake_options,
        )
        self._toolchain, self._log, self._progress = toolchain, log, progress
        self._build = work / "build"
        # Otherwise the build would take its version from an enclosing git repository.
        self._environment = toolchain.environment | {"GIT_CEILING_DIRECTORIES": str(work)}
        self._environment.pop("NINJA_STATUS", None)

    def run(self, tree: Path, machine: Machine, target: Path) -> None:
        """Leaves the program and its libraries in `target`."""
        self._log.write_bytes(b"")
        self._progress(COMPILING, 0, None)
        beside_the_program = "@loader_path" if machine.system == "darwin" else "$ORIGIN"
        options = [
            *self._toolchain.options,
            *_OPTIONS,
            *self._own_options,
            f"-DCMAKE_INSTALL_RPATH={beside_the_program}",
        ]
        options += [*(gpu_options(machine) or ()), *shlex.split(os.environ.get("CMAKE_ARGS", ""))]
        self._cmake(["-S", str(tree), "-B", str(self._build), *options])
        build = ["--build", str(self._build), "--config", "Release", "--target", self._program]
        self._cmake([*build, "--parallel", os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(_job_count())])
        for file in self._build.rglob("*"):  # forks leave their libraries in several folders
            is_product = file.name.removesuffix(".exe") == self._program or _LIBRARY.fullmatch(file.name)
            if is_product and file.is_file() and not os.path.lexists(target / file.name):
                shutil.copy2(file, target, follow_symlinks=False)
        for library in self._toolchain.runtime_libraries:
            shutil.copy2(library, target)

    def _cmake(self, arguments: Sequence[str]) -> None:
        with (
            self._log.open("a", encoding="utf-8", buffering=1) as log,
            subprocess.Popen(
                [self._toolchain.cmake, *arguments],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            ) as process,
        ):
            try:
                for line in process.stdout or ():
                    log.write(line)
                    if match := _NINJA_OR_MAKE_PROGRESS.match(line):
                        self._progress(COMPILING, int(match[1]), int(match[2] or 100))
            except BaseException:
                _stop_with_children(process.pid)
                raise
        if process.returncode:
            lines = self._log.read_text(encoding="utf-8").splitlines()
            first = next((n for n, line in enumerate(lines) if re.search(r"\b[Ee]rror[: ]", line)), -12)
            excerpt = "\n".join(line[:300] for line in lines[first:][:12])
            raise UserError(
                f"{self._engine} did not compile, so nothing was changed. From {self._log}:\n{excerpt}"
            )


def _job_count() -> int:
    return max(1, min(usable_processors(), detect_hardware().ram_free // _MEMORY_PER_JOB))


def _stop_with_children(pid: int) -> None:
    with contextlib.suppress(psutil.Error):
        parent = psutil.Process(pid)
        for process in (parent, *parent.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                process.terminate()
