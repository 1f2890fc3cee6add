"""A config's ID is its file's name. In an ID such as `team/base:135m`, `/` and `:` are percent-encoded."""

import re
from pathlib import Path

SUFFIX = ".kcpps"

# Ollama's form. No part can be `..`, and encoded it is a legal file name on every system.
_TAGGED = re.compile(r"\w[\w.-]*(/\w[\w.-]*){0,2}(:\w[\w.-]*)?", re.ASCII)
_LONGEST = 200


def is_tagged_name(name: str) -> bool:
    """Whether it is `[HOST/][OWNER/]MODEL[:TAG]`."""
    return len(name) <= _LONGEST and _TAGGED.fullmatch(name) is not None


def id_of(file: Path) -> str:
    stem = file.stem
    if "%" not in stem:
        return stem
    decoded = stem.replace("%2F", "/").replace("%3A", ":")
    return decoded if is_tagged_name(decoded) else stem


def file_name_for(config_id: str) -> str:
    return config_id.replace("/", "%2F").replace(":", "%3A") + SUFFIX
