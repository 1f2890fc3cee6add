"""Environment variables in a document's values."""

import os
import re
from typing import Any

from modelyard.config.report import Report

# A bare $NAME counts only as the whole value, so that prices in prompts and anchors in patterns stay.
# Before Python 3.11.5 a possessive group can match too much, so the default is an atomic one.
REFERENCE = re.compile(
    r"\$\$"
    r"|\$\{(?P<name>\w+)(?:(?P<test>:?-)(?P<default>(?>(?:[^}$]|\$(?!\{))*)))?\}"
    r"|\A\$(?P<whole>[A-Za-z_]\w*)\Z",
    re.ASCII,
)
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")  # how Python keeps bytes that it could not decode


def expand_variables(node: Any, report: Report) -> None:
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        if isinstance(value, dict | list):
            expand_variables(value, report.at(key))
        elif isinstance(value, str) and "$" in value:
            node[key] = _expanded(value, report.at(key))


def _expanded(text: str, report: Report) -> str:
    def replace(match: re.Match[str]) -> str:
        name = match["name"] or match["whole"]
        if name is None:
            return "$"
        if name == "PORT" and report.location[:2] == ("models", "declared"):
            return match[0]  # filled in at each launch
        value = os.environ.get(name)
        if match["test"] and (value is None or (match["test"] == ":-" and not value)):
            return match["default"]
        if value is None:
            report.warning(
                f"the environment variable {name} is not set, so it counts as empty",
                f"Set it, write ${{{name}:-default}}, or write $$ for a dollar sign.",
            )
        elif _LONE_SURROGATE.search(value):
            report.error(f"the environment variable {name} is not UTF-8 text", "Set it again.")
            return ""
        return value or ""

    if "${" in REFERENCE.sub("", text):
        # An API key left as the literal "${...}" could be guessed.
        add_problem = (
            report.error if report.location[0] in ("auth", "listeners", "cluster") else report.warning
        )
        add_problem(
            "a ${ here starts no variable, so it stays as it is",
            "Write ${NAME} or ${NAME:-default}, with no variable inside another, or $$ for a dollar sign.",
        )
    return REFERENCE.sub(replace, text)
