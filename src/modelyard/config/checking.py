"""Runs each section's own checks, and reports the keys that it does not know."""

from typing import Any

from modelyard.base.problems import nearest
from modelyard.config.report import Report, choices
from modelyard.config.schema.document import Document
from modelyard.config.schema.section import Section, check_effects, children_of, field_names


def check_sections(value: Any, report: Report, *, refuses_unknown_keys: bool = False) -> None:
    if isinstance(value, Section):
        refuses_unknown_keys |= value.refuses_unknown_keys
        earlier = len(report.findings.problems)
        value.check(report)
        check_effects(value, report)
        if extra := value.model_extra:
            explained = {problem.key for problem in report.findings.problems[earlier:]}
            for key, setting in extra.items():
                extra[key] = None  # it may be a secret under a misspelt key
                is_for_anchors = not report.location and key.startswith("x-")
                if (
                    not is_for_anchors
                    and report.findings.describe((*report.location, key))[0] not in explained
                ):
                    remedy, guards = _explain(value, key, setting, depth=len(report.location))
                    if refuses_unknown_keys or guards:
                        report.at(key).error("unknown key", remedy)
                    else:
                        report.at(key).warning("unknown key, which has no effect", remedy)
        children: Any = children_of(value).items()
    else:
        children = value.items() if isinstance(value, dict) else enumerate(value)
    for key, child in children:
        if child and isinstance(child, dict | tuple | list | Section):
            check_sections(child, report.at(key), refuses_unknown_keys=refuses_unknown_keys)


def _explain(section: Section, key: str, setting: Any, depth: int) -> tuple[str, bool]:
    """The remedy for an unknown key, and whether it was meant to guard something."""
    children = children_of(section)
    owners = [
        name for name, it in children.items() if isinstance(it, Section) and key in field_names(type(it))
    ]
    if len(owners) == 1:
        owner = children[owners[0]]
        return f'Indent it under "{owners[0]}".', owner.refuses_unknown_keys or key in owner.guarding_keys
    if depth == 1 and key in field_names(Document):
        return "Move it to the top level.", key in Document.guarding_keys
    is_a_setting = isinstance(setting, dict | list) or setting is True
    return choices(key, children), is_a_setting and nearest(key, children) in section.guarding_keys
