"""The model that was last used for each task, kept between runs for calls that name none."""

import contextlib
import hashlib
import os
from pathlib import Path
from typing import Literal

import msgspec

from modelyard.base.files import write_atomically
from modelyard.base.folders import state_folder
from modelyard.base.stored import recall


class _Stored(msgspec.Struct):
    version: Literal[1]
    models: dict[str, str]


class LastUsed:
    """The constructor and `save` block."""

    def __init__(self, config_dir: Path) -> None:
        self.config_dir = config_dir
        name = hashlib.sha256(os.fsencode(config_dir)).hexdigest()[:16]
        self._file = state_folder() / "last-used" / f"{name}.json"
        stored = recall(self._file, _Stored)
        self._saved = stored.models if stored else {}
        self.by_task = dict(self._saved)

    def save(self) -> None:
        models = dict(self.by_task)
        if models != self._saved:
            with contextlib.suppress(OSError):  # failing to save it is harmless
                write_atomically(self._file, msgspec.json.encode(_Stored(1, models)))
            self._saved = models
