"""The compiler and CMake for a build: the machine's own, and conda-forge's for what it lacks."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from modelyard.base.problems import UserError
from modelyard.base.progress import Progress
from modelyard.local.install.conda import install_packages, program_folders, solve

_SYSTEM = sys.platform  # a copy, so that mypy checks the branches of every platform
# What programs from conda-forge's GCC load when they run.
_RUNTIME_LIBRARIES = (
    *("libstdc++.so.6", "libgcc_s.so.1", "libgomp.so.1"),
    *("libstdc++-6.dll", "libgcc_s_seh-1.dll", "libgomp-1.dll", "libwinpthread-1.dll"),
)


@dataclass(frozen=True)
class Toolchain:
    cmake: str
    options: list[str]
    environment: dict[str, str]
    runtime_libraries: list[Path]


def get_toolchain(prefix: Path, cache: Path, progress: Progress) -> Toolchain:
    """What is missing is installed in `prefix`, which is needed for the build alone."""
    has_visual_studio = _has_visual_studio()
    has_compiler = has_visual_studio or _has_compiler()
    if not has_compiler and _SYSTEM == "darwin":
        raise UserError(
            "Compiling needs Apple's SDK, which only Apple gives out. Run `xcode-select --install`."
        )
    has_builder = has_visual_studio or shutil.which("ninja") or (_SYSTEM != "win32" and shutil.which("make"))
    present = {"gcc": has_compiler, "gxx": has_compiler, "cmake": _runs("cmake"), "ninja": has_builder}
    environment, folders = dict(os.environ), program_folders(prefix)
    if missing := [package for package, is_present in present.items() if not is_present]:
        step = f"Getting {', '.join(missing)}"
        progress(step, 0, None)
        install_packages(solve(missing, cache), prefix, cache, step, progress)
        environment["PATH"] = os.pathsep.join([*map(str, folders), *os.get_exec_path()])
    libraries = []
    if not has_compiler:
        environment |= {"CC": "gcc", "CXX": "g++"}
        places = [folder / name for folder in (prefix / "lib", *folders) for name in _RUNTIME_LIBRARIES]
        libraries = [file for file in places if file.exists()]
    path = environment.get("PATH")
    options = ["-G", "Ninja"] if shutil.which("ninja", path=path) and not has_visual_studio else []
    return Toolchain(shutil.which("cmake", path=path) or "cmake", options, environment, libraries)


def _has_compiler() -> bool:
    return bool(os.environ.get("CXX")) or any(map(_runs, ("c++", "g++", "clang++")))


def _runs(program: str) -> bool:
    """Whether the program really runs. macOS has stubs on PATH that only offer to install it."""
    path = shutil.which(program)
    return path is not None and subprocess.run([path, "--version"], capture_output=True).returncode == 0


def _has_visual_studio() -> bool:
    finder = Path(os.environ.get("PROGRAMFILES(X86)", ""), "Microsoft Visual Studio/Installer/vswhere.exe")
    if _SYSTEM != "win32" or not finder.exists():
        return False
    compiler = "Microsoft.VisualStudio.Component.VC.Tools.*"
    query = ["-products", "*", "-requires", compiler, "-property", "instanceId"]
    return bool(subprocess.run([str(finder), *query], capture_output=True).stdout.strip())
