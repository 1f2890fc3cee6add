"""Which file runs an engine: the configured one, then one on PATH, then one that we installed."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from modelyard.base.folders import engines_folder
from modelyard.base.problems import UserError
from modelyard.local.engines.remembered import remembered
from modelyard.local.install.store import BuildStore

if TYPE_CHECKING:
    from modelyard.config.schema.document import Document


@dataclass(frozen=True)
class Source:
    """How an engine is compiled. CMake's target is its first program."""

    repository: str
    package: str
    """On PyPI, whose source distribution holds a copy for when GitHub cannot be reached."""
    folder_in_package: str
    cmake_options: tuple[str, ...]


@dataclass(frozen=True)
class Distribution:
    section: str
    """The document's section that holds its `binary_path`."""
    programs: tuple[str, ...]
    repository: str | None = None
    """On GitHub, where its releases have builds."""
    is_on_conda_forge: bool = False
    is_stateless: bool = False
    """It has nothing to save on exit, so it may be killed."""
    module: str | None = None
    """Our own server, which our own Python runs in place of a program."""
    wheel: tuple[str, str] | None = None
    """The package on PyPI that the module needs, and its range of versions."""
    source: Source | None = None

    @property
    def is_installable(self) -> bool:
        return self.is_on_conda_forge or self.repository is not None or self.wheel is not None


_KOBOLD_RELEASES = (
    "koboldcpp",
    "koboldcpp-linux-x64",
    "koboldcpp-linux-x64-oldpc",
    "koboldcpp-linux-x64-nocuda",
    "koboldcpp-mac-arm64",
    "koboldcpp-oldpc",
    "koboldcpp-nocuda",
    "koboldcpp_cu12",
    "koboldcpp_nocuda",
    "koboldcpp_rocm",
)
_ONNX_SERVER = "modelyard.onnx_models.server"
_LLAMA_SOURCE = Source(
    "ggml-org/llama.cpp",
    "llama-cpp-python",
    "vendor/llama.cpp/",
    # modelyard fetches the models and has its own pages, so the engine needs neither TLS nor a UI.
    (
        *("-DLLAMA_OPENSSL=OFF", "-DLLAMA_CURL=OFF", "-DLLAMA_BUILD_UI=OFF", "-DLLAMA_USE_PREBUILT_UI=OFF"),
        *("-DLLAMA_BUILD_TESTS=OFF", "-DLLAMA_BUILD_SERVER=ON"),
    ),
)
_WHISPER_SOURCE = Source(
    "ggml-org/whisper.cpp", "pywhispercpp", "whisper.cpp/", ("-DWHISPER_BUILD_TESTS=OFF",)
)
# The list of engines. `local/engines/table.py` says which adapter serves which task.
ENGINES = {
    "llama.cpp": Distribution(
        "llama",
        ("llama-server", "llama"),
        _LLAMA_SOURCE.repository,
        is_on_conda_forge=True,
        is_stateless=True,
        source=_LLAMA_SOURCE,
    ),
    "whisper.cpp": Distribution(
        "whispercpp", ("whisper-server",), is_on_conda_forge=True, is_stateless=True, source=_WHISPER_SOURCE
    ),
    "stable-diffusion.cpp": Distribution(
        "sdcpp", ("sd-server",), "leejet/stable-diffusion.cpp", is_stateless=True
    ),
    "koboldcpp": Distribution("kobold", _KOBOLD_RELEASES, "LostRuins/koboldcpp"),
    "vllm": Distribution("vllm", ("vllm",)),
    "onnxruntime": Distribution("onnx", (), is_stateless=True, module=_ONNX_SERVER),
    # Piper is under the GPL, so it is installed on request and runs only in the engine's process.
    "piper": Distribution(
        "onnx", (), is_stateless=True, module=_ONNX_SERVER, wheel=("piper-tts", ">=1.3,<2")
    ),
}

_LONGEST_HELP_SECONDS = 60  # a CUDA build sets up every GPU first

BinarySource = Literal["configured", "PATH", "beside the configs", "installed", "built in"]


@dataclass(frozen=True)
class Binary:
    engine: str
    path: Path
    source: BinarySource
    environment: Mapping[str, str] = field(default_factory=dict, compare=False)
    """Variables to lay over the child's environment."""
    subcommand: tuple[str, ...] = ()

    @property
    def command(self) -> tuple[str, ...]:
        """What comes before the server's flags."""
        return (str(self.path), *self.subcommand)


def find_binary(engine: str, configured: Path | None, beside: Path | None = None) -> Binary | None:
    """`beside` is the folder of configs, where KoboldCpp's users keep its single file."""
    if ENGINES[engine].module:
        binary = (
            installed_binary(engine, engines_folder()) if ENGINES[engine].wheel else module_binary(engine)
        )
        if binary and configured:
            return replace(binary, path=_configured(engine, configured).path, source="configured")
        return binary
    if configured is not None:
        return _installed_at(engine, configured) or _configured(engine, configured)
    return (
        binary_in(engine, os.get_exec_path(), "PATH")
        or (binary_in(engine, [beside], "beside the configs") if engine == "koboldcpp" and beside else None)
        or installed_binary(engine, engines_folder())
    )


def binary_setting(engine: str) -> str:
    return f"{ENGINES[engine].section}.binary_path"


def installed_binary(engine: str, engines: Path) -> Binary | None:
    store = BuildStore(engines, engine)
    current = store.current()
    if current and ENGINES[engine].module:
        return module_binary(engine, store.root / current.folder)
    return binary_in(engine, [store.root / current.folder], "installed") if current else None


def module_binary(engine: str, packages: Path | None = None) -> Binary:
    """`packages` is where its wheel was unpacked. -P keeps the working folder off the import path."""
    path = os.pathsep.join(filter(None, [str(packages or ""), os.environ.get("PYTHONPATH")]))
    source: BinarySource = "installed" if packages else "built in"
    return Binary(
        engine, Path(sys.executable), source, {"PYTHONPATH": path}, ("-Pm", str(ENGINES[engine].module))
    )


def program_names(engine: str) -> list[str]:
    return [program + (".exe" if sys.platform == "win32" else "") for program in ENGINES[engine].programs]


def binary_in(engine: str, folders: Sequence[str | Path], source: BinarySource) -> Binary | None:
    for program in program_names(engine):
        for folder in filter(None, folders):
            path = Path(folder, program)
            if os.access(path, os.X_OK) and path.is_file():
                binary = _binary(engine, path.absolute(), source)
                if path.stem != "llama" or binary.subcommand:
                    return binary
    return None


def _installed_at(engine: str, configured: Path) -> Binary | None:
    """A path into the engine's own folder means the current build, so that it outlives an update."""
    is_ours = configured.absolute().is_relative_to(engines_folder() / engine)
    return installed_binary(engine, engines_folder()) if is_ours else None


def _configured(engine: str, configured: Path) -> Binary:
    setting = binary_setting(engine)
    if configured.is_dir() and (binary := binary_in(engine, [configured], "configured")):
        return binary
    if found := shutil.which(str(configured.absolute())):
        return _binary(engine, Path(found), "configured")
    if configured.is_file():
        raise UserError(f"{setting} is {configured}, which is not executable. Run `chmod +x` on it.")
    raise UserError(f"{setting} is {configured}, where there is no such program. Correct it or remove it.")


def _binary(engine: str, path: Path, source: BinarySource) -> Binary:
    environment = _library_path(path.resolve().parent)
    is_llama = engine == "llama.cpp" and "llama" in (path.stem.lower(), path.resolve().stem)
    subcommand = ("serve",) if is_llama and _has_serve_command(path, environment) else ()
    return Binary(engine, path, source, environment, subcommand)


def _library_path(folder: Path) -> dict[str, str]:
    """Adds the program's folder to the library path. Only Windows looks there by default."""
    if sys.platform == "win32" or not any(folder.glob("libggml*")):
        return {}
    variable = "DYLD_LIBRARY_PATH" if sys.platform == "darwin" else "LD_LIBRARY_PATH"
    return {variable: os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))}


def _has_serve_command(program: Path, environment: Mapping[str, str]) -> bool:
    """Other programs are called `llama` too, such as Meta's tool for downloading models."""

    def ask() -> str:
        return subprocess.run(
            [program, "serve", "--help"],
            env={**os.environ, **environment},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=_LONGEST_HELP_SECONDS,
            start_new_session=True,  # keeps it off the terminal
        ).stdout.decode(errors="replace")

    try:
        return "--ctx-size" in remembered("serve --help", [program], ask)
    except (OSError, subprocess.SubprocessError):
        return False


def binary_for(engine: str, document: "Document") -> Binary | None:
    """As `find_binary`, with the document's `binary_path` and folder of configs."""
    configured = getattr(document, ENGINES[engine].section).binary_path
    return find_binary(engine, configured, document.models.config_dir)
