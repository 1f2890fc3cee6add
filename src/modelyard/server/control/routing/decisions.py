"""The running decisions, as rules that a person can read."""

from typing import Any

from fastapi import APIRouter

from modelyard.config.editing.hiding import hide_values
from modelyard.config.resolve.groups import recipe_of
from modelyard.config.schema.document import Document
from modelyard.config.schema.routing.conditions import Condition
from modelyard.config.schema.routing.decisions import Decision
from modelyard.config.schema.routing.groups import ModelGroup
from modelyard.config.schema.routing.recipes import DEFAULT_RECIPE, RecipeRouting
from modelyard.config.schema.routing.signals import SIGNAL_LISTS, ModelFreeSignals
from modelyard.routing.decisions.recipe import precedence
from modelyard.routing.signals.table import signal_class
from modelyard.server.control.dependencies import RunningGateway

router = APIRouter(tags=["routing"])

_BOUNDS = {"gt": ">", "gte": "≥", "lt": "<", "lte": "≤"}
_KEYWORD_TESTS = {"OR": "has any", "AND": "has all", "NOR": "has none"}
_MOST_WORDS = 8
_MODEL_FREE = ModelFreeSignals.model_fields

_Signals = dict[tuple[str, str], dict[str, Any]]  # by type and name


@router.get("/decisions")
def decisions(gateway: RunningGateway) -> dict[str, Any]:
    """Each recipe's decisions by tier and priority, with their conditions as a tree and as a sentence."""
    snapshot = gateway.snapshot
    document = snapshot.config.document
    return {
        "routed_names": list(snapshot.router.routed_names()),
        "default_model": document.providers.defaults.model,
        "recipes": describe_recipes(document),
        "groups": [_group(name, group) for name, group in document.model_groups.items()],
    }


def _group(name: str, group: ModelGroup) -> dict[str, Any]:
    return {
        "name": name,
        "recipe": recipe_of(name),
        "models": [{"model": each.model, "weight": each.weight} for each in group.models],
        "fallbacks": group.fallbacks,
        "algorithm": group.selector.type,
    }


def describe_recipes(document: Document) -> list[dict[str, Any]]:
    recipes = {DEFAULT_RECIPE: document.routing, **{each.name: each.routing for each in document.recipes}}
    return [_recipe(name, routing, document) for name, routing in recipes.items() if routing.decisions]


def _recipe(name: str, routing: RecipeRouting, document: Document) -> dict[str, Any]:
    signals = {
        (kind, rule.get("name") or rule.get("role")): rule
        for kind, key in SIGNAL_LISTS.items()
        for rule in routing.signals.model_dump(
            mode="json", exclude_unset=True, by_alias=True, include={key}
        ).get(key, ())
    }
    ranked = sorted(routing.decisions, key=precedence)
    return {
        "name": name,
        "entrypoints": [
            it for each in document.entrypoints if each.recipe == name for it in each.model_names
        ],
        "strategy": routing.strategy or document.global_.router.strategy,
        "decisions": [_decision(each, routing, document, signals) for each in ranked],
    }


def _decision(
    decision: Decision, routing: RecipeRouting, document: Document, signals: _Signals
) -> dict[str, Any]:
    layers = (decision.fallback, routing.fallback, document.global_.router.fallback)
    switches = (layer.enabled for layer in layers if layer and "enabled" in layer.model_fields_set)
    refs = [] if decision.action else sorted(decision.model_refs, key=lambda it: it.tier)
    models = [decision.action.destination] if decision.action else [it.model for it in refs]
    rules = _condition(decision.rules, signals)
    return {
        "name": decision.name,
        "description": decision.description,
        "tier": decision.tier,
        "priority": decision.priority,
        "when": "always" if decision.rules.is_catch_all else _sentence(rules),
        "rules": None if decision.rules.is_catch_all else rules,
        "on_unknown": _on_unknown(decision),
        "models": models,
        "weights": [it.weight for it in refs],
        "model_tiers": [it.tier for it in refs],
        "on_error": decision.algorithm.on_error
        if "on_error" in decision.algorithm.model_fields_set
        else None,
        "algorithm": decision.algorithm.type,
        "falls_back": bool(next(switches, False)),
        "private_only": decision.private_only,
        "plugins": [each.type for each in decision.plugins if each.configuration.enabled],
    }


def _on_unknown(decision: Decision) -> str | None:
    """What counts when a signal cannot be read. None if none can fail, or each has its own `on_error`."""
    if decision.rules.on_unknown:
        return decision.rules.on_unknown
    kinds = {each.type for each in _leaves(decision.rules) if each.type and not each.on_error}
    fallible = [kind for kind in kinds & SIGNAL_LISTS.keys() if SIGNAL_LISTS[kind] not in _MODEL_FREE]
    if any(signal and signal.guards for signal in map(signal_class, fallible)):
        return "fail_request"
    if decision.private_only and kinds:  # even a keyword cannot be looked for in an image
        return "match"
    return "no_match" if fallible else None


def _leaves(condition: Condition) -> list[Condition]:
    return [condition] if condition.type else [it for each in condition.conditions for it in _leaves(each)]


def _condition(condition: Condition, signals: _Signals) -> dict[str, Any]:
    if condition.type is None or condition.name is None:
        children = [_condition(each, signals) for each in condition.conditions]
        return {"operator": condition.operator or "AND", "conditions": children}
    bounds = _bounds(condition.predicate.model_dump()) if condition.predicate else ""
    names = (condition.name, condition.name.partition(":")[0])
    rule = next(filter(None, (signals.get((condition.type, name)) for name in names)), {})
    return {
        "type": condition.type,
        "name": " ".join(filter(None, (condition.name, condition.label, bounds))),
        "meaning": _meaning(condition.type, rule, is_measured=bool(bounds)),
    } | ({"on_error": condition.on_error} if condition.on_error else {})


def _sentence(rule: dict[str, Any]) -> str:
    if "type" in rule:
        return f"{rule['type']} {rule['name']}"
    parts = [
        f"({_sentence(it)})" if it.get("conditions", ())[1:] else _sentence(it) for it in rule["conditions"]
    ]
    if rule["operator"] == "NOT":
        return f"not {parts[0]}"
    return f" {rule['operator'].lower()} ".join(parts) or ("always" if rule["operator"] == "AND" else "never")


def _meaning(kind: str, rule: dict[str, Any], *, is_measured: bool) -> str:
    """What a signal tests. A condition with a predicate measures the signal, whatever would make it match."""
    settings = hide_values(rule)
    parts = [settings.pop("description", "")]
    settings.pop("name", None)
    if kind == "keyword" and rule:
        test = _KEYWORD_TESTS[settings.pop("operator", "OR")]
        parts.append(f"{'how many it has' if is_measured else test} of: {_text(settings.pop('keywords'))}")
    elif is_measured:
        settings.pop("predicate", None)
    parts += [f"{key.replace('_', ' ')}: {_text(value)}" for key, value in settings.items()]
    return " · ".join(filter(None, parts))


def _text(value: Any) -> str:
    if isinstance(value, list):
        more = f" and {len(value) - _MOST_WORDS} more" if value[_MOST_WORDS:] else ""
        return ", ".join(map(_text, value[:_MOST_WORDS])) + more
    if isinstance(value, dict):
        if value.keys() <= _BOUNDS.keys():
            return _bounds(value)
        return f"({', '.join(f'{key}: {_text(each)}' for key, each in value.items())})"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def _bounds(bounds: dict[str, Any]) -> str:
    written = ((sign, bounds.get(key)) for key, sign in _BOUNDS.items())
    return " and ".join(f"{sign} {_text(bound)}" for sign, bound in written if bound is not None)
