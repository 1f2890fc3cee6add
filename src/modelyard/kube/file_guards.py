"""A route replaces the file's decisions and signals, but never lifts a guard that the file has.

A guard is a decision that is `private_only`, or that gives a fixed answer on some condition. It stays, with
the signals that it reads. A route that would change what it covers is refused.
"""

from collections.abc import Iterator
from typing import Any

from modelyard.base.problems import InvalidFile, Problem
from modelyard.config.compat.older_shape import entries, section
from modelyard.kube.kinds import Json

_REMEDY = "Rename the route's, or remove the file's."


def keep_guards(routing: Json, decisions: list[Json], signals: Json) -> list[Problem]:
    """Adds the guards of the file's `routing` to a route's decisions and signals. Returns warnings."""
    guards = [each for each in entries(routing, "decisions") if _is_private(each) or _blocks(each)]
    named = {each.get("name"): each for each in decisions}
    top_priority = max((each.get("priority", 0) for each in decisions), default=0)
    has_open_decision = not all(map(_is_private, decisions))
    kept = []
    for guard in guards:
        name = guard.get("name")
        if name in named:
            if not _does_the_same(named[name], guard):
                raise _refusal(
                    f'the decision "{name}" would replace a guard of that name in the file', _REMEDY
                )
        elif _is_private(guard) and not _has_conditions(guard) and has_open_decision:
            raise _refusal(
                f'the file\'s decision "{name}" keeps every request private, and the route does not',
                "Make the route's decisions privateOnly, or move that decision into the route.",
            )
        else:
            # A private decision holds whatever its rank. One that blocks has to come first.
            kept.append(guard if _is_private(guard) else {**guard, "tier": 0, "priority": top_priority + 1})
    decisions += kept
    _keep_signals(routing, guards, signals)
    message, remedy = "is a guard, so it stays in force", "To end it, remove it from the file."
    return [
        Problem("warning", f'the file\'s decision "{each.get("name")}" {message}', remedy) for each in kept
    ]


def _keep_signals(routing: Json, guards: list[Json], signals: Json) -> None:
    written = section(routing, "signals")
    left = [(kind, rule) for kind in written for rule in entries(written, kind)]
    readers = [routing.get("projections"), *(each.get("rules") for each in guards)] if guards else []
    while readers:
        names = set(_names(readers))
        read = [(kind, rule) for kind, rule in left if names.intersection(_answers_to(rule))]
        left = [each for each in left if each not in read]
        readers = [rule.get("composer") for _, rule in read]
        for kind, rule in read:
            name = rule.get("name")
            theirs = next((each for each in entries(signals, kind) if each.get("name") == name), None)
            if theirs is None:
                signals[kind] = [*signals.get(kind, ()), rule]
            elif theirs != rule:
                raise _refusal(
                    f'the signal "{name}" differs from one that a guard in the file reads', _REMEDY
                )


def _names(value: Any) -> Iterator[str]:
    """Every text within, also without a suffix such as `:hard`."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _names(each)
    elif value is not None:
        yield from (str(value), str(value).rpartition(":")[0])


def _answers_to(rule: Json) -> Iterator[str]:
    return filter(None, _names([rule.get("name"), rule.get("mmlu_categories")]))


def _is_private(decision: Json) -> bool:
    """The file is not typed yet, and a variable leaves text."""
    return str(decision.get("private_only")).lower() not in ("none", "", "false", "f", "no", "n", "off", "0")


def _has_conditions(decision: Json) -> bool:
    rules = section(decision, "rules")
    return bool(rules.get("conditions") or rules.get("type"))


def _blocks(decision: Json) -> bool:
    return _has_conditions(decision) and any(
        each.get("type") == "fast_response" and section(each, "configuration").get("enabled", True)
        for each in entries(decision, "plugins")
    )


def _does_the_same(theirs: Json, guard: Json) -> bool:
    is_a_guard = _is_private(theirs) if _is_private(guard) else _blocks(theirs)
    is_alike = theirs.get("rules") == guard.get("rules") or not any(map(_has_conditions, (theirs, guard)))
    return is_a_guard and is_alike


def _refusal(message: str, remedy: str) -> InvalidFile:
    return InvalidFile([Problem("error", message, remedy, key="spec")])
