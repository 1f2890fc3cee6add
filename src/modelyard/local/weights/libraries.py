"""Finds the models that Ollama, LM Studio and the hub's client have downloaded. Nothing is copied."""

import json
import os
from collections.abc import Callable
from pathlib import Path

from modelyard.base.folders import with_home
from modelyard.base.problems import UserError
from modelyard.local.modelfile import ignored_parameters, modelfile_values
from modelyard.local.weights.configs import ModelFiles
from modelyard.local.weights.scan import Scan, scan_folder

_OLLAMA_LAYER = "application/vnd.ollama.image."


def scan_library(library: str, folder: Path | None = None) -> Scan:
    """`folder` replaces the places where that program usually keeps its models."""
    if library not in _LIBRARIES:
        raise UserError(f"There is no library {library!r}. Choose one of: {', '.join(_LIBRARIES)}.")
    usual_places, scan = _LIBRARIES[library]
    places = [with_home(folder).absolute()] if folder else usual_places()
    whole, present = Scan(), [place for place in places if os.access(place, os.R_OK)]
    if not present:
        raise UserError(
            f"No {library} folder can be read at {' or '.join(map(str, places))}. "
            f"Name it: `modelyard add --from {library} FOLDER`."
        )
    for part in (part for place in present for part in scan(place)):
        whole.models += part.models
        whole.skipped += part.skipped
    return whole


def _ollama_places() -> list[Path]:
    if chosen := os.environ.get("OLLAMA_MODELS"):
        return [Path(chosen).absolute()]
    homes = (Path.home(), Path("/usr/share/ollama"), Path("/var/lib/ollama"))  # the last two: as a service
    return [home / ".ollama" / "models" for home in homes]


def _scan_ollama(root: Path) -> list[Scan]:
    scan = Scan()
    if (root / "models" / "manifests").is_dir():  # `.ollama` itself was named
        root /= "models"
    for manifest in sorted(root.glob("manifests/*/*/*/[!.]*")):
        host, owner, model, tag = manifest.parts[-4:]
        name = f"{host}/{owner}/{model}:{tag}".removesuffix(":latest")
        name = name.removeprefix("registry.ollama.ai/").removeprefix("library/")
        try:
            scan.models.append(_ollama_model(name, manifest, root / "blobs"))
        except (FileNotFoundError, KeyError, TypeError):
            scan.skipped.append(
                f"Ollama's {model}:{tag} has no GGUF here: it is a cloud model, or incomplete."
            )
        except (OSError, ValueError, AttributeError) as error:
            scan.skipped.append(f"Ollama's {model}:{tag} cannot be read: {error}.")
    return [scan]


def _ollama_model(name: str, manifest: Path, blobs: Path) -> ModelFiles:
    layers = {
        layer["mediaType"].removeprefix(_OLLAMA_LAYER): blobs / layer["digest"].replace(":", "-")
        for layer in json.loads(manifest.read_bytes())["layers"]
    }
    layers["model"].stat()
    parameters = json.loads(layers["params"].read_bytes()) if "params" in layers else {}
    system = layers["system"].read_text(encoding="utf-8") if "system" in layers else None
    notes = ["Its MESSAGE examples stay in Ollama."] if "messages" in layers else []
    if ignored := ignored_parameters(parameters):
        notes.append(f"These parameters are not carried over: {', '.join(ignored)}.")
    files = layers["model"], layers.get("projector"), layers.get("adapter")
    return ModelFiles(name, *files, modelfile_values(system, parameters), tuple(notes), needs_own_config=True)


def _lmstudio_places() -> list[Path]:
    homes = [Path.home() / ".lmstudio", Path.home() / ".cache" / "lm-studio"]
    if (pointer := Path.home() / ".lmstudio-home-pointer").is_file():
        homes = [Path(pointer.read_text(encoding="utf-8").strip())]
    return [_lmstudio_downloads(home) for home in homes]


def _lmstudio_downloads(home: Path) -> Path:
    try:
        return Path(json.loads((home / "settings.json").read_bytes())["downloadsFolder"])
    except (OSError, ValueError, KeyError, TypeError):
        return home / "models"


def _hub_places() -> list[Path]:
    from huggingface_hub import constants

    return [Path(constants.HF_HUB_CACHE).absolute()]


def _scan_hub(cache: Path) -> list[Scan]:
    """Newer commits first, so that they get the plain names."""
    snapshots = sorted(cache.glob("models--*/snapshots/*/"), key=lambda each: -each.stat().st_mtime)
    return [scan_folder(each, each.parts[-3].rpartition("--")[2]) for each in snapshots]


_LIBRARIES: dict[str, tuple[Callable[[], list[Path]], Callable[[Path], list[Scan]]]] = {
    "ollama": (_ollama_places, _scan_ollama),
    "lmstudio": (_lmstudio_places, lambda folder: [scan_folder(folder)]),
    "hf": (_hub_places, _scan_hub),
}
