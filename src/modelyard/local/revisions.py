"""A local model's revision: a digest that changes with its config, its command or its files."""

import asyncio
import contextlib
import hashlib
import re
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from modelyard.config.schema.document import Document
from modelyard.local.assets.named_files import files_at, files_in_settings
from modelyard.local.catalog import Entry
from modelyard.local.engines.model_files import find_file
from modelyard.local.identity import files_from_document
from modelyard.local.running.engine_process import EngineProcess

# Weights, templates, grammars, scripts and their settings.
_ONLY_READ = re.compile(
    r".*\.(gguf|safetensors|ckpt|pth?|onnx|jinja2?|gbnf|sh|py|ya?ml|toml|ini|kcpps)"
    r"|(ggml|pytorch_model|model).*\.bin",
    re.I,
)


class LoadedFiles:
    """The files that a running engine has read, watched for replacement."""

    def __init__(self, entry: Entry, document: Document, started_at: float) -> None:
        self._entry, self._document, self._started_at = entry, document, started_at
        self._stamps: dict[Path, tuple[int, int, int]] | None = None

    def replaced(self) -> Path | None:
        """A file that now holds something else. One that was only added or removed does not count. Blocks."""
        known, stamps = self._stamps, {}
        for file in self._read_by_engine() if known is None else known:
            with contextlib.suppress(OSError, ValueError):
                status = file.stat()
                stamps[file] = status.st_size, status.st_mtime_ns, status.st_ino
                if known is None:
                    # A time in the future comes from a file server's clock, and would reload it for ever.
                    if self._started_at < max(status.st_ctime, file.lstat().st_ctime) <= time.time():
                        return file
                elif stamps[file] != known[file]:
                    return file
        if known is None:
            self._stamps = stamps
        return None

    def _read_by_engine(self) -> Iterator[Path]:
        """Arguments may also name files that the engine writes, so only some kinds count among those."""
        config = self._entry.config
        groups = config.used_assets.values() if config else ()
        assets = {find_file(config, asset) for group in groups for asset in group} if config else set()
        assets.update(files_in_settings(config) if config else ())
        files = _files(self._entry, self._document)
        return (file for file in files if file in assets or _ONLY_READ.fullmatch(file.name))


async def revisions_of(
    entries: Iterable[Entry], document: Document, running: Collection[EngineProcess]
) -> dict[Entry, str]:
    """Looks at the files' sizes and times, and reads no weights."""
    starts = {entry: [it.started_at for it in running if entry.owns(it.spec.footprint)] for entry in entries}
    return await asyncio.to_thread(lambda: {it: _revision(it, document, starts[it]) for it in starts})


def _revision(entry: Entry, document: Document, running_since: Sequence[float]) -> str:
    stamps, changed_at = [], 0.0
    for file in _files(entry, document):
        with contextlib.suppress(OSError, ValueError):
            status = file.stat()
            stamps.append((str(file), status.st_size, status.st_mtime_ns, status.st_ino))
            changed_at = max(changed_at, status.st_ctime, file.lstat().st_ctime)
    # A process that is older than a file still answers from the file's earlier content.
    outdated = [start for start in running_since if start < changed_at]
    settings = entry.config and entry.config.raw, document.models.inject_request_defaults
    footprints = [spec.footprint.key for spec in entry.processes]
    return hashlib.sha256(ascii((footprints, settings, stamps, outdated)).encode()).hexdigest()[:32]


def _files(entry: Entry, document: Document) -> Iterator[Path]:
    if config := entry.config:
        paths = [find_file(config, asset) for group in config.used_assets.values() for asset in group]
        if config.vllm:
            paths += (config.vllm.snapshot, *config.vllm.adapters.values())
        yield from (file for path in paths if path for file in files_at(path))
        yield from files_in_settings(config)
    yield from files_from_document(entry, document)
