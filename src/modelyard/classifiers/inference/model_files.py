"""Finds a model's files in a folder or on huggingface. What was downloaded once needs no network again."""

import logging
from dataclasses import dataclass
from pathlib import Path

from modelyard.base.problems import UserError
from modelyard.config.schema.services.model_catalog import ModelChoice

log = logging.getLogger(__name__)

_WEIGHTS = (
    *("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx"),
    "model.safetensors",
)


@dataclass(frozen=True)
class EncoderFiles:
    config: Path
    tokenizer: Path
    weights: Path


def find_files(choice: ModelChoice, weights: tuple[str, ...] = _WEIGHTS) -> EncoderFiles:
    folder = Path(choice.artifact)
    if folder.is_absolute():
        others = tuple(str(file.relative_to(folder)) for file in sorted(folder.glob("*.onnx")))
        weights = (*weights[:-1], *others, weights[-1])
    wanted = (
        ("config.json", "onnx/config.json"),
        ("tokenizer.json", "onnx/tokenizer.json", "vocab.txt"),
        weights,
    )
    return EncoderFiles(*(_first(choice, names) for names in wanted))


def _first(choice: ModelChoice, names: tuple[str, ...]) -> Path:
    folder = Path(choice.artifact)
    if folder.is_absolute():
        found = next((folder / name for name in names if (folder / name).is_file()), None)
    else:
        found = _from_hub(choice, names)
    if found is None:
        raise UserError(
            f"{choice.artifact} has no {' or '.join(names)}. "
            "A model needs config.json, tokenizer.json and its weights as ONNX."
        )
    return found


def _from_hub(choice: ModelChoice, names: tuple[str, ...]) -> Path | None:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import HfHubHTTPError, RemoteEntryNotFoundError

    from modelyard.base.hub_client import share_trust_with_hub

    for name in names:
        if isinstance(cached := try_to_load_from_cache(choice.artifact, name, revision=choice.revision), str):
            return Path(cached)
    for name in names:
        log.info("Downloading %s of %s", name, choice.artifact)
        try:
            share_trust_with_hub()
            return Path(hf_hub_download(choice.artifact, name, revision=choice.revision))
        except RemoteEntryNotFoundError:
            continue
        except Exception as error:
            # A mirror's 404 does not say what is missing.
            cause = error.__cause__
            if isinstance(cause, HfHubHTTPError) and cause.response.status_code == 404 and name != names[-1]:
                continue
            raise UserError(
                f"{choice.artifact} could not be downloaded from huggingface: {error.__cause__ or error}\n"
                "Check the name and the network, or name a folder that holds the model."
            ) from error
    return None
