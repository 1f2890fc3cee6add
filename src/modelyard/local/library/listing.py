"""Lists a user's models without a gateway. Blocks.

Loading the config's schema and parsing a thousand `.kcpps` files take several times as long as all the rest.
So what they gave is cached until a file changes, and their modules are imported only then.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from modelyard.base.folders import cache_folder, saved_document, store_folder
from modelyard.base.problems import InvalidFile
from modelyard.base.stored import recall, remember
from modelyard.kcpps.discovery import visible_files
from modelyard.kcpps.names import id_of

if TYPE_CHECKING:
    from modelyard.config.specs import Config
    from modelyard.kcpps.config import Kcpps


_KIND_OF_TASK = {"text": "chat", "embeddings": "embedding"}
_FAILURES = "failures"


class LibraryEntry(msgspec.Struct, frozen=True):
    id: str
    kind: str  # such as "chat", "chat, image" or "hosted"
    source: str  # its .kcpps, its providers, or its program
    size: int | None = None  # of the files that it names
    modified: float | None = None
    problem: str | None = None

    @property
    def file(self) -> Path | None:
        """Its `.kcpps`."""
        return None if self.modified is None else Path(self.source)


class _Document(msgspec.Struct):
    folders: list[str]
    models: list[LibraryEntry]


class _Summary(msgspec.Struct, array_like=True):
    """What is cached of one `.kcpps`."""

    stamp: tuple[int, int, int]
    kind: str
    files: list[str]
    problem: str | None = None


def list_models(config: "Config") -> list[LibraryEntry]:
    return _listed(config.document.models.folders, _in_document(config))


def list_models_of(config_file: Path | None, models_dir: Path | None = None) -> list[LibraryEntry]:
    """As `list_models` of that config, which is loaded only if it has changed."""
    text = ""
    with contextlib.suppress(OSError):  # loading it says what is wrong
        text = (config_file or saved_document()).read_text("latin-1")
    variables = [os.environ.get(name) for name in re.findall(r"\$\{?(\w+)", text)]
    names_folder = config_file or models_dir or "config_dir" in text
    key = (text, variables, config_file, models_dir, store_folder(), names_folder and Path.cwd())
    document = recall(_cache_file(key), _Document)
    if document is None:
        from modelyard.config.load import load_config

        config = load_config(config_file, models_dir=models_dir)
        own, *others = config.document.models.folders
        # The default folder is kept relative, so that one entry serves every working folder.
        document = _Document(
            [str(own) if names_folder else own.name, *map(str, others)], _in_document(config)
        )
        remember(_cache_file(key), document)
    return _listed([Path(each).absolute() for each in document.folders], document.models)


def publish_failures(failures: Mapping[str, str]) -> None:
    """A running gateway leaves these for listings to show, by `.kcpps` or by a declared model's name."""
    if failures:
        remember(_cache_file(_FAILURES), failures)
    else:
        with contextlib.suppress(OSError):
            _cache_file(_FAILURES).unlink()


def kind_of(config: "Kcpps") -> str:
    from modelyard.kcpps.config import MODEL_KEYS

    kinds = _KIND_OF_TASK | ({"embeddings": "reranking"} if config.values.get("pooling") == "rank" else {})
    return ", ".join(kinds.get(task, task) for task in MODEL_KEYS if task in config.tasks)


def _in_document(config: "Config") -> list[LibraryEntry]:
    models = [
        LibraryEntry(name, ", ".join(_KIND_OF_TASK.get(task, task) for task in each.tasks), "models.declared")
        for name, each in config.document.models.declared.items()
    ]
    for name, model in config.models.items():
        if providers := dict.fromkeys(each.provider for each in model.backends if each.origin):
            models.append(LibraryEntry(name, "hosted", ", ".join(providers)))
    return models


def _listed(folders: Sequence[Path], in_document: list[LibraryEntry]) -> list[LibraryEntry]:
    key = [folder for folder in folders if folder.is_dir()]
    known = recall(_cache_file(key), dict[str, _Summary]) or {}
    failures = recall(_cache_file(_FAILURES), dict[str, str]) or {}
    summaries: dict[str, _Summary] = {}
    models: dict[str, LibraryEntry] = {}
    for file in visible_files(folders)[0]:
        try:
            status = file.stat()
        except OSError:  # removed just now, or a broken link
            continue
        stamp, source = (status.st_mtime_ns, status.st_ctime_ns, status.st_size), str(file)
        summary = known.get(source)
        summaries[source] = summary = (
            summary if summary and summary.stamp == stamp else _summarise(file, stamp)
        )
        size, problem = 0, summary.problem or failures.get(source)
        for path in summary.files:
            try:
                size += os.stat(path).st_size  # noqa: PTH116 - a Path for each would double the time
            except (OSError, ValueError):
                problem = f"{path} is missing"
        model = LibraryEntry(id_of(file), summary.kind, source, size or None, status.st_mtime, problem)
        models.setdefault(model.id, model)
    if summaries != known:
        remember(_cache_file(key), summaries)
    models |= {it.id: msgspec.structs.replace(it, problem=failures.get(it.id)) for it in in_document}
    return sorted(models.values(), key=lambda model: model.id.casefold())


def _summarise(file: Path, stamp: tuple[int, int, int]) -> _Summary:
    from modelyard.kcpps.reading import read_kcpps

    try:
        config = read_kcpps(file)
    except InvalidFile as error:
        return _Summary(stamp, "invalid", [], error.problems[0].message)
    assets = (each for group in config.used_assets.values() for each in group)
    files = (str(path) for each in assets if not (each.is_url or each.digest) for path in each.files)
    return _Summary(stamp, kind_of(config), list(dict.fromkeys(files)))


def _cache_file(key: object) -> Path:
    return cache_folder() / "listings-v1" / hashlib.sha256(ascii(key).encode()).hexdigest()[:32]
