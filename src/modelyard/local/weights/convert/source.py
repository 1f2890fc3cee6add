"""A model in the transformers library's layout."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 - lets NumPy read bfloat16 weights
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

Floats = NDArray[np.float32]

_VALUES_PER_BLOCK = 2**20


class Unconvertible(Exception):
    """The model has a feature, named in the message, that this converter would get wrong."""


@dataclass(frozen=True)
class Tensor:
    file: Path
    name: str
    shape: tuple[int, ...]

    def blocks(self, whole_rows: int = 1) -> Iterator[Floats]:
        """The values a few rows at a time, so that memory does not grow with the model."""
        step = whole_rows * max(_VALUES_PER_BLOCK // (whole_rows * math.prod(self.shape[1:])), 1)
        for start in range(0, self.shape[0], step):
            # Opened anew each time, because mapped pages stay resident until the file is closed.
            with safe_open(self.file, "numpy") as weights:
                block = weights.get_slice(self.name)[start : min(start + step, self.shape[0])]
            yield block.astype(np.float32)


@dataclass(frozen=True)
class SourceModel:
    folder: Path

    def json(self, name: str) -> Any:
        """An empty object if there is no such file."""
        file = self.folder / name
        return json.loads(file.read_bytes()) if file.is_file() else {}

    @cached_property
    def config(self) -> dict[str, Any]:
        return {key: value for key, value in self.json("config.json").items() if value is not None}

    @cached_property
    def tokenizer(self) -> dict[str, Any]:
        if not (tokenizer := self.json("tokenizer.json")):
            raise Unconvertible("it has no tokenizer.json")
        return dict(tokenizer)

    def weight_files(self) -> list[str]:
        shards = self.json("model.safetensors.index.json").get("weight_map", {}).values()
        return sorted(set(shards)) or ["model.safetensors"]

    def tensors(self) -> Iterator[Tensor]:
        for file in (self.folder / name for name in self.weight_files()):
            with safe_open(file, "numpy") as weights:
                for name in sorted(weights.keys()):
                    part = weights.get_slice(name)
                    if name.endswith((".position_ids", ".inv_freq")):  # derived, not learned
                        continue
                    if part.get_dtype() not in ("F32", "F16", "BF16"):
                        raise Unconvertible(f"its tensor {name} holds {part.get_dtype()} values")
                    yield Tensor(file, name, tuple(part.get_shape()))

    def require(self, **expected: object) -> None:
        """Refuse settings that llama.cpp would not follow. An absent one has the expected value."""
        for key, value in expected.items():
            if self.config.get(key, value) != value:
                raise Unconvertible(f"its {key} is {self.config[key]!r}")
