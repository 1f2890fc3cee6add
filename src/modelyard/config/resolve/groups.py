"""Compiles each model group to an entrypoint and a recipe of one decision."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from modelyard.config.schema.document import Document
from modelyard.config.schema.routing.decisions import Decision
from modelyard.config.schema.routing.groups import GroupMember, ModelGroup
from modelyard.config.schema.routing.recipes import RecipeRouting

_Routing = TypeVar("_Routing", bound=RecipeRouting)

# Every status that says something about the model or its account, rather than about the request.
_ANOTHER_MAY_ANSWER = (401, 402, 403, 404, 408, 429, *range(500, 600))


def compile_groups(document: Document) -> Document:
    """The document with its groups among its recipes and entrypoints. It must have passed its checks."""
    groups = document.model_groups
    if not groups:
        return document
    general = Document.model_validate(
        {
            "recipes": [{"name": recipe_of(name), "routing": _routing(name, groups)} for name in groups],
            "entrypoints": [{"model_names": [name], "recipe": recipe_of(name)} for name in groups],
        }
    )
    routing, recipes = document.routing, document.recipes
    if (default := document.providers.defaults.model) in groups:
        group = general.recipes[list(groups).index(default)].routing
        routing = _defaulting_to(group, routing)
        recipes = tuple(
            it.model_copy(update={"routing": _defaulting_to(group, it.routing)}) for it in recipes
        )
    return document.model_copy(
        update={
            "routing": routing,
            "recipes": recipes + general.recipes,
            "entrypoints": document.entrypoints + general.entrypoints,
        }
    )


def recipe_of(group: str) -> str:
    return f"model_groups.{group}"


def _defaulting_to(group: RecipeRouting, routing: _Routing) -> _Routing:
    """The group's decision comes last of all, and lends its models to the decisions that name none."""
    last = group.decisions[0].model_copy(
        update={
            "name": recipe_of(group.decisions[0].name),
            "tier": max((each.tier for each in routing.decisions), default=0) + 1,
            "fallback": group.fallback,
        }
    )
    decisions = [_with_models_of(last, each) for each in routing.decisions]
    return routing.model_copy(update={"decisions": (*decisions, last)})


def _with_models_of(group: Decision, decision: Decision) -> Decision:
    kind = decision.algorithm.type
    if decision.model_refs or decision.action or decision.algorithm.named_refs(kind):
        return decision
    if decision.has_graph:  # which would call every one of them
        return decision.model_copy(update={"model_refs": group.model_refs[:1]})
    lent = {"model_refs": group.model_refs, "algorithm": group.algorithm}
    return decision.model_copy(update=lent | {"fallback": decision.fallback or group.fallback})


def _routing(name: str, groups: Mapping[str, ModelGroup]) -> dict[str, object]:
    refs: dict[str, dict[str, object]] = {}
    for tier, members in enumerate(_tiers(name, groups)):
        for member in members:
            refs.setdefault(member.model, {"model": member.model, "weight": member.weight, "tier": tier})
    decision = {"name": name, "modelRefs": [*refs.values()], "algorithm": groups[name].selector}
    if cache := groups[name].response_cache:
        decision["plugins"] = [{"type": "response_cache", "configuration": cache}]
    return {
        "decisions": [decision],
        "fallback": {
            "enabled": True,
            "max_attempts": len(refs),
            "total_timeout": "0",
            "per_attempt_timeout": "0",
            "retryable_status_codes": _ANOTHER_MAY_ANSWER,
            "circuit_breaker": {
                "consecutive_failures": 1,
                "cooldown_period": f"{groups[name].cooldown:f}s",
                "honor_retry_after": True,
                "when_open": "try_last",
            },
        },
    }


def _tiers(name: str, groups: Mapping[str, ModelGroup]) -> Iterator[Sequence[GroupMember]]:
    """The group's own models, its fallbacks in order, then theirs. Groups may fall back on each other."""
    waiting, seen = deque([name]), {name}
    while waiting:
        group = groups.get(step := waiting.popleft())
        if group is None:
            yield [GroupMember.model_construct(model=step)]
            continue
        yield group.models
        waiting += (each for each in group.fallbacks if each not in seen)
        seen.update(group.fallbacks)
