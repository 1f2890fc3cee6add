"""Finding out that a file was damaged after it was pulled, so that pulling again can replace it."""

from pathlib import Path

from modelyard.base.progress import Progress
from modelyard.kcpps.portable import is_digest
from modelyard.local.assets.index import HashIndex
from modelyard.local.weights.gguf_file import BadGguf, IncompleteGguf, read_gguf


def is_whole(file: Path, progress: Progress, index: HashIndex) -> bool:
    """Blocks. The hub's cache names a large file by its SHA-256, which is read again only after a change."""
    if not file.is_file():
        return False
    if is_digest(name := file.resolve().name):
        return index.hash(file, progress) == name
    try:  # a conversion, or a cache without symlinks
        read_gguf(file)
    except BadGguf as error:
        return not isinstance(error, IncompleteGguf) and file.stat().st_size > 0
    return True
