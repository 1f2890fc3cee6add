"""The running decisions, as rules that a person can read."""

from typing import Any

from fastapi import APIRouter

from modelyard.config.editing.hiding import hide_values
from modelyard.config.schema.document import Document
from modelyard.config.schema.routing.conditions import Condition
from modelyard.config.schema.routing.decisions import Decision
from modelyard.config.schema.routing.recipes import DEFAULT_RECIPE, RecipeRouting
from modelyard.config.schema.routing.signals import SIGNAL_LISTS
from modelyard.server.control.dependencies import RunningGateway

router = APIRouter(tags=["routing"])

_BOUNDS = {"gt": ">", "gte": "≥", "lt": "<", "lte": "≤"}
_MOST_WORDS = 8


@router.get("/decisions")
def decisions(gateway: RunningGateway) -> dict[str, Any]:
    """Each recipe's decisions by tier and priority, with their conditions as a tree and as a sentence."""
    snapshot = gateway.snapshot
    document = snapshot.config.document
    return {
        "routed_names": list(snapshot.router.routed_names()),
        "default_model": document.providers.defaults.model,
        "recipes": describe_recipes(document),
    }


def describe_recipes(document: Document) -> list[dict[str, Any]]:
    recipes = {DEFAULT_RECIPE: document.routing, **{each.name: each.routing for each in document.recipes}}
    return [_recipe(name, routing, document) for name, routing in recipes.items() if routing.decisions]


def _recipe(name: str, routing: RecipeRouting, document: Document) -> dict[str, Any]:
    meanings = {
        (kind, rule.get("name") or rule.get("role")): _meaning(rule)
        for kind, key in SIGNAL_LISTS.items()
        for rule in routing.signals.model_dump(
            mode="json", exclude_unset=True, by_alias=True, include={key}
        ).get(key, ())
    }
    ranked = sorted(routing.decisions, key=lambda it: (it.tier, it.rules.is_catch_all, -it.priority, it.name))
    return {
        "name": name,
        "entrypoints": [
            it for each in document.entrypoints if each.recipe == name for it in each.model_names
        ],
        "strategy": routing.strategy or document.global_.router.strategy,
        "decisions": [_decision(each, routing, document, meanings) for each in ranked],
    }


def _decision(
    decision: Decision, routing: RecipeRouting, document: Document, meanings: dict[tuple[Any, Any], str]
) -> dict[str, Any]:
    layers = (decision.fallback, routing.fallback, document.global_.router.fallback)
    switches = (layer.enabled for layer in layers if layer and "enabled" in layer.model_fields_set)
    models = [decision.action.destination] if decision.action else [it.model for it in decision.model_refs]
    rules = _condition(decision.rules, meanings)
    return {
        "name": decision.name,
        "description": decision.description,
        "tier": decision.tier,
        "priority": decision.priority,
        "when": "always" if decision.rules.is_catch_all else _sentence(rules),
        "rules": None if decision.rules.is_catch_all else rules,
        "models": models,
        "algorithm": decision.algorithm.type,
        "falls_back": bool(next(switches, False)),
        "private_only": decision.private_only,
        "plugins": [each.type for each in decision.plugins if each.configuration.enabled],
    }


def _condition(condition: Condition, meanings: dict[tuple[Any, Any], str]) -> dict[str, Any]:
    if condition.type is None or condition.name is None:
        children = [_condition(each, meanings) for each in condition.conditions]
        return {"operator": condition.operator or "AND", "conditions": children}
    bounds = condition.predicate.model_dump(exclude_none=True) if condition.predicate else {}
    tests = [f"{sign} {bounds[key]:g}" for key, sign in _BOUNDS.items() if key in bounds]
    return {
        "type": condition.type,
        "name": " ".join(filter(None, (condition.name, condition.label, *tests))),
        "meaning": meanings.get((condition.type, condition.name.partition(":")[0]), ""),
    }


def _sentence(rule: dict[str, Any]) -> str:
    if "type" in rule:
        return f"{rule['type']} {rule['name']}"
    parts = [
        f"({_sentence(it)})" if it.get("conditions", ())[1:] else _sentence(it) for it in rule["conditions"]
    ]
    if rule["operator"] == "NOT":
        return f"not {parts[0]}"
    return f" {rule['operator'].lower()} ".join(parts) or ("always" if rule["operator"] == "AND" else "never")


def _meaning(rule: dict[str, Any]) -> str:
    """A signal's description, or else its plainer settings."""
    if rule.get("description"):
        return str(rule["description"])
    settings = []
    for key, value in hide_values(rule).items():
        if isinstance(value, list) and all(isinstance(each, str) for each in value):
            value = ", ".join(value[:_MOST_WORDS]) + ("…" if value[_MOST_WORDS:] else "")
        if key not in ("name", "operator") and not isinstance(value, dict | list):
            settings.append(f"{key.replace('_', ' ')}: {value}")
    return " · ".join(settings)
