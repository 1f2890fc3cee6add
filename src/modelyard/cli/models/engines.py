"""`modelyard engine`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from modelyard.base.problems import UserError
from modelyard.base.sizes import readable_size
from modelyard.cli.options import ConfigOption, ModelsOption, load_document
from modelyard.cli.output import remark
from modelyard.cli.progress import showing_progress

if TYPE_CHECKING:
    from modelyard.config.schema.document import Document
    from modelyard.local.install.binaries import Binary
    from modelyard.local.install.installer import Installer

app = typer.Typer(
    name="engine", help="Install and list the programs that run local models.", no_args_is_help=True
)


@app.command()
def install(
    engine: Annotated[
        str,
        typer.Argument(
            help="llama.cpp, koboldcpp, stable-diffusion.cpp, whisper.cpp or piper.", show_default=False
        ),
    ],
    build: Annotated[
        str | None,
        typer.Option(
            help="cuda, rocm, vulkan, metal or cpu; or native, to compile it for this machine.",
            show_default="what suits the GPU",
        ),
    ] = None,
    version: Annotated[
        str | None, typer.Option(help="The engine version to install.", show_default="the newest")
    ] = None,
    source: Annotated[
        str | None,
        typer.Option(metavar="TAG|URL|FOLDER", help="What to compile.", show_default="the newest release"),
    ] = None,
    mirror: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="Where to get releases.", show_default="MODELYARD_ENGINE_MIRROR, or GitHub"
        ),
    ] = None,
    config: ConfigOption = None,
    models: ModelsOption = None,
) -> None:
    """Install or update an engine: its makers' release for this machine, or else conda-forge's."""
    from modelyard.base.folders import engines_folder
    from modelyard.local.install.binaries import binary_for, binary_setting

    document = load_document(config, models)
    _warn_of_slow_build(_install(engine, lambda installer: installer.install(build, version, source), mirror))
    if (used := binary_for(engine, document)) and used.source != "installed":
        remark(
            f"{used.path} ({used.source}) is still the one that runs. "
            f"To use the new one, set {binary_setting(engine)} to {engines_folder() / engine}."
        )
    if engine == "koboldcpp" and document.backend.mode is None:
        remark("KoboldCpp now runs the configs that name no engine. Set backend.mode to choose otherwise.")


@app.command("list")
def list_engines(config: ConfigOption = None, models: ModelsOption = None) -> None:
    """Show which program would run each engine, and this machine's memory."""
    from modelyard.local.install.binaries import ENGINES, binary_for
    from modelyard.local.machine.hardware import detect_hardware

    document, hardware = load_document(config, models), detect_hardware()
    for engine in ENGINES:
        try:
            binary = binary_for(engine, document)
        except UserError as error:
            print(f"{engine:22}{error}")
            continue
        print(f"{engine:22}{_describe(engine, binary)}", flush=True)
        if binary:
            _warn_of_slow_build(binary)
    gpus = [f"{gpu.name} ({readable_size(gpu.total)})" if gpu.total else gpu.name for gpu in hardware.gpus]
    print(f"\nRAM: {readable_size(hardware.ram_total)}. GPU: {', '.join(gpus) or 'none found'}.")


def install_if_no_engine(document: "Document") -> None:
    """Installs llama.cpp if no engine here can run a GGUF."""
    from modelyard.local.survey import lacks_gguf_engine

    if lacks_gguf_engine(document):
        install_llama_cpp()


def install_llama_cpp() -> None:
    _install("llama.cpp", lambda installer: installer.install_fastest())


def _install(engine: str, how: Callable[["Installer"], "Binary"], mirror: str | None = None) -> "Binary":
    from modelyard.local.install.installer import Installer
    from modelyard.local.install.releases import Releases

    with showing_progress() as progress:
        binary = how(Installer(engine, progress, remark, Releases(mirror)))
    print(f"{engine}: {_describe(engine, binary)}", flush=True)
    return binary


def _describe(engine: str, binary: "Binary | None") -> str:
    from modelyard.base.folders import engines_folder
    from modelyard.local.install.binaries import ENGINES, binary_setting
    from modelyard.local.install.store import BuildStore

    if binary is None and ENGINES[engine].is_installable:
        return f"not found; run `modelyard engine install {engine}`"
    if binary is None:
        return f"not found; put it on PATH or set {binary_setting(engine)}"
    if binary.source == "installed" and (current := BuildStore(engines_folder(), engine).current()):
        return f"{binary.path} (installed, {current.label} from {current.origin})"
    return f"{binary.path} ({binary.source})"


def _warn_of_slow_build(binary: "Binary") -> None:
    from modelyard.local.engines.slow_builds import slow_build_warning

    if warning := slow_build_warning(binary):
        remark(warning)
