r"""Windows refuses a path of 260 characters or more, unless it has the extended form, `\\?\C:\...`."""

import ntpath
import os
from pathlib import Path

_PREFIX = "\\\\?\\"
_SHARE_PREFIX = f"{_PREFIX}UNC\\"
_LONGEST_PLAIN = 247  # a folder's limit, which leaves room for a short file name


def extended(path: Path) -> Path:
    """On Windows, the extended form of a folder, so that paths below it may have any length."""
    return Path(extended_form(str(path.absolute()))) if os.name == "nt" else path


def plain_if_short(path: Path) -> Path:
    """Drops the extended prefix where Windows allows it. Use it for paths that are saved or shown."""
    return Path(shortest_form(str(path))) if os.name == "nt" else path


def extended_form(absolute: str) -> str:
    if absolute.startswith(_PREFIX):
        return absolute
    path = ntpath.normpath(absolute)  # Windows reads no `..` or `/` in the extended form
    return _SHARE_PREFIX + path[2:] if path.startswith("\\\\") else _PREFIX + path


def shortest_form(path: str) -> str:
    plain = path.replace(_SHARE_PREFIX, "\\\\", 1).removeprefix(_PREFIX)
    return plain if len(plain) <= _LONGEST_PLAIN else extended_form(path)
