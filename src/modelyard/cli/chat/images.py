"""Finds the images that a prompt names by path, as typed or as a terminal pastes a dropped file."""

import base64
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from modelyard.base.problems import UserError
from modelyard.cli.output import remark

_ENDING = re.compile(r"\.(?:png|jpe?g|webp|gif)\b", re.IGNORECASE)
_WORD_START = re.compile(r"""(?<![^\s'"`(])\S""")
_LONGEST_PATH = 500
_TYPES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}


def attach_images(prompt: str) -> list[str]:
    """A data URL for each image. A name that is no file here is just text."""
    files: list[Path] = []
    for ending in _ENDING.finditer(prompt):
        before = prompt[max(ending.end() - _LONGEST_PATH, 0) : ending.end()].rpartition("\n")[2]
        # Unlike Path's, this test does not raise for text that is too long to be a name.
        if path := next(filter(os.path.isfile, _readings(before)), None):
            files.append(Path(path))
        elif (word := before.split()[-1].lstrip("'\"")).startswith(("/", "./", "../", "~")):
            remark(f"There is no image at {word}, so it is sent as text.")
    return [_data_url(file) for file in dict.fromkeys(files)]


def _readings(text: str) -> Iterator[str]:
    """Each path that the end of the text may be, longest first."""
    for start in _WORD_START.finditer(text):
        path = text[start.start() :]
        if path.startswith("file:///"):
            yield url2pathname(urlsplit(path).path)
        for reading in (path, re.sub(r"\\(.)", r"\1", path.replace("'\\''", "'"))):
            yield os.path.expanduser(reading)  # noqa: PTH111


def _data_url(file: Path) -> str:
    content = file.read_bytes()
    kind = next((kind for start, kind in _TYPES.items() if content.startswith(start)), None)
    if kind is None:
        raise UserError(f"{file} is not a PNG, JPEG, WebP or GIF image. Convert it to one of those.")
    remark(f"Attached {file}")
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
