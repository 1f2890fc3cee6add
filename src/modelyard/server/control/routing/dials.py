"""The fitted routers that are running, each with its curve and its dial."""

from dataclasses import asdict
from typing import Any

from fastapi import APIRouter

from modelyard.config.resolve.groups import recipe_of
from modelyard.routing.selection.learned import Learned
from modelyard.server.control.dependencies import RunningGateway

router = APIRouter(tags=["routing"])


@router.get("/dials")
def dials(gateway: RunningGateway) -> dict[str, Any]:
    """Each decision or group with a fitted router: its curves, and what each value of its aim would deliver.

    The `aim` is `keep_quality`, `share` or `cost`. Change it as any setting, with `config/apply`.
    """
    snapshot, records = gateway.snapshot, []
    groups = snapshot.config.document.model_groups
    group_of = {recipe_of(name): name for name in groups}
    # The default group lends its settings to decisions with no models. They are turned at the group.
    lent = {id(group.selector.learned) for group in groups.values()}
    for name, recipe in snapshot.router.recipes.items():
        for decision in recipe.decisions:
            selector, settings = decision.selector, decision.settings
            if not isinstance(selector, Learned):
                continue
            if name in group_of:
                records.append({"name": group_of[name], "recipe": None, **asdict(selector.dial)})
            elif id(settings.algorithm.learned) not in lent:
                records.append({"name": settings.name, "recipe": name, **asdict(selector.dial)})
    return {"data": records}
