"""From another gateway's file to the text of a document, with a list of what it lacks."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from modelyard.base.problems import InvalidFile, Problem, UserError
from modelyard.base.shell import shell_words
from modelyard.config.compat.wrappers import find_document
from modelyard.config.importing.formats import FORMATS, SourceFormat, format_of
from modelyard.config.importing.rendering import render
from modelyard.config.importing.source import Import, Settings
from modelyard.config.load import load_config_text, read_file, summarize
from modelyard.config.yaml.tree import Mapping

_VARIABLE = re.compile(r"(?<!\$)\$\{(?!PORT\})(\w+)\}|api_key_env: (\w+)")


class Converted(NamedTuple):
    source: SourceFormat
    text: str
    losses: tuple[Problem, ...]
    unneeded: list[str]
    is_private: bool  # it has the secrets of a file that not everyone may read


def convert_file(file: Path) -> Converted:
    problems: list[Problem] = []

    def read(file: Path) -> Mapping:
        return find_document(read_file(file), file, problems)[0]

    tree, shared = read(file), Import(read, problems)
    if (source := format_of(tree)) is None:
        known = ", ".join(each.name for each in FORMATS)
        raise UserError(
            f"{file} is not a file that can be imported ({known}). "
            "If it is modelyard's own, check it with "
            f"`modelyard config validate --config {shell_words(file)}`."
        )
    document = source.convert(Settings(tree, file, shared))
    for settings in shared.opened:
        for key in settings.leftovers():
            settings.lose(key, "there is no such setting here")
    if errors := [each for each in problems if each.severity == "error"]:
        raise InvalidFile(summarize(errors))
    is_private = any(not path.stat().st_mode & 0o004 for path in {each.file for each in shared.opened})
    return Converted(source, render(document), summarize(problems), [*shared.unneeded], is_private)


def check_result(text: str, file: Path | None) -> tuple[list[str], list[Problem]]:
    """The variables that the document needs and that are not set, and its errors that do not come of that."""
    unset: dict[str, None] = {}
    lines_with_unset: set[int] = set()
    for number, line in enumerate(text.splitlines(), 1):
        for match in _VARIABLE.finditer(line):
            if (name := match[1] or match[2]) not in os.environ:
                unset[name] = None
                if match[1]:  # it may be an address, whose absence is reported at its backend's first line
                    lines_with_unset.update((number - 1, number))
    try:
        load_config_text(text, file)
    except InvalidFile as invalid:
        errors = (each for each in invalid.problems if each.severity == "error")
        return [*unset], [each for each in errors if each.line not in lines_with_unset]
    return [*unset], []
