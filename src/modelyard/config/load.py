"""From a YAML file to a Config, contacting nothing and reporting every fault at once."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from modelyard.base.folders import saved_document
from modelyard.base.problems import InvalidFile, Problem
from modelyard.base.shell import shell_words
from modelyard.config.checking import check_sections
from modelyard.config.compat.older_shape import modernize
from modelyard.config.compat.wrappers import find_document
from modelyard.config.importing.formats import format_of
from modelyard.config.report import Findings, GatewayMode, Report
from modelyard.config.resolve.groups import compile_groups
from modelyard.config.resolve.models import resolve_models
from modelyard.config.schema.section import walk
from modelyard.config.specs import Config
from modelyard.config.stored_keys import ProviderKey
from modelyard.config.typed import build_document
from modelyard.config.yaml.environment import expand_variables
from modelyard.config.yaml.reading import MAX_BYTES
from modelyard.config.yaml.tree import Mapping, describe

# Edits a document's tree once its variables are expanded.
Overlay = Callable[[Mapping], None]


def load_config(
    file: Path | None,
    *,
    models_dir: Path | None = None,
    gateway: GatewayMode = "standalone",
    overlay: Overlay | None = None,
) -> Config:
    """Read and check a document. Raises InvalidFile with every problem if any is an error."""
    if file is None and saved_document().exists():
        file = saved_document()
    text = read_file(file) if file else ""
    return load_config_text(text, file, models_dir=models_dir, gateway=gateway, overlay=overlay)


def read_file(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(MAX_BYTES + 1)
    except OSError as error:
        remedy = "Name a YAML file; `modelyard config init` writes one."
        raise InvalidFile([Problem("error", f"cannot be read: {error.strerror}", remedy, file)]) from None


def load_config_text(
    text: str | bytes,
    file: Path | None = None,
    *,
    models_dir: Path | None = None,
    gateway: GatewayMode = "standalone",
    overlay: Overlay | None = None,
    new_keys: dict[str, ProviderKey] | None = None,
) -> Config:
    """As `load_config` would if `file`, which need not exist, held `text`, and `new_keys` were stored."""
    problems: list[Problem] = []
    tree, is_wrapped = find_document(text, file, problems)
    if source := format_of(tree):
        remedy = (
            f"Convert it with: modelyard config import {shell_words(file or 'FILE')} --output modelyard.yaml"
        )
        raise InvalidFile([Problem("error", f"this is a {source.name} file", remedy, file)])
    findings = Findings(file, partial(describe, tree), gateway, problems=problems, new_keys=new_keys or {})
    report = Report(findings)
    expand_variables(tree, report)
    if overlay:
        overlay(tree)
    findings.is_older_shape = modernize(tree, _LineKeeper())
    if models_dir is not None and isinstance(tree.setdefault("models", {}), dict):
        tree["models"]["config_dir"] = str(models_dir.absolute())
    # The dashboard's saved document replaces having no file, so ./kcpps must keep its meaning.
    folder = Path.cwd() if file is None or file == saved_document() else file.absolute().parent
    document, omissions = build_document(tree, folder, report)
    for section, place in walk(document, report):
        findings.sections.setdefault(type(section), []).append((section, place))

    type_problems = len(problems)
    models, local_cards = resolve_models(document, report)
    check_sections(document, report)
    problems[type_problems:] = [
        problem for problem in problems[type_problems:] if not omissions.explain(problem)
    ]
    summary = summarize(problems)
    if any(problem.severity == "error" for problem in summary):
        raise InvalidFile(summary)
    document, named = compile_groups(document), frozenset(findings.named_models)
    content = text.encode() if isinstance(text, str) else text
    return Config(
        file, document, models, local_cards, summary, findings.is_older_shape, is_wrapped, named, content
    )


class _LineKeeper:
    def rename(self, mapping: Mapping, old: str, new: str) -> None:
        mapping[new], mapping.places[new] = mapping.pop(old), mapping.places[old]

    def remove(self, mapping: Mapping, key: str) -> Any:
        return mapping.pop(key)


def summarize(problems: list[Problem]) -> tuple[Problem, ...]:
    """In the order of the file, with a warning that recurs given once."""
    alike: dict[object, list[Problem]] = defaultdict(list)
    for problem in sorted(dict.fromkeys(problems), key=lambda problem: problem.line or 0):
        subject = problem.key.rpartition(".")[2].partition("[")[0]
        is_error = problem.severity == "error"
        alike[problem if is_error else (subject, problem.message, problem.remedy)].append(problem)
    return tuple(
        replace(first, message=f"{first.message} (here and {len(rest)} more)") if rest else first
        for first, *rest in alike.values()
    )
