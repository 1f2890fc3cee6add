"""What a resource's status says, and writing it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from pydantic import ValidationError

from modelyard.base.problems import InvalidFile, Problem
from modelyard.config.compat.older_shape import entries
from modelyard.kube.api import Api
from modelyard.kube.kinds import Json, Kind, name_of

_MAX_MESSAGE = 4000
_MAX_WARNINGS = 50


@dataclass(frozen=True)
class StatusCondition:
    type: str
    holds: bool
    reason: str
    message: str = ""


def failure(kind: str, error: Exception) -> StatusCondition:
    """A condition of this type that does not hold because of `error`."""
    if isinstance(error, InvalidFile):
        errors = [problem for problem in error.problems if problem.severity == "error"]
        return StatusCondition(kind, False, "ValidationFailed", "\n".join(sentences(errors)))
    if isinstance(error, ValidationError):
        faults = (f"{'.'.join(map(str, ('spec', *each['loc'])))}: {each['msg']}" for each in error.errors())
        return StatusCondition(kind, False, "ValidationFailed", "\n".join(faults))
    return StatusCondition(kind, False, "UpdateFailed", str(error) or repr(error))


def sentences(problems: Iterable[Problem]) -> list[str]:
    return [replace(problem, file=None, line=None).located for problem in problems]


async def write_status(
    api: Api, kind: Kind, resource: Json, conditions: list[StatusCondition], warnings: list[str], facts: Json
) -> None:
    """Writes nothing if nothing would change. Fails if the resource has changed since it was read."""
    old, generation = resource.get("status", {}), resource["metadata"]["generation"]
    since = {
        (it.get("type"), it.get("status")): it.get("lastTransitionTime") for it in entries(old, "conditions")
    }
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    status = {
        **facts,
        "observedGeneration": generation,
        "warnings": [each[:_MAX_MESSAGE] for each in warnings[:_MAX_WARNINGS]],
        "conditions": [
            {
                "type": each.type,
                "status": str(each.holds),
                "reason": each.reason,
                "message": each.message[:_MAX_MESSAGE],
                "observedGeneration": generation,
                "lastTransitionTime": since.get((each.type, str(each.holds))) or now,
            }
            for each in conditions
        ],
    }
    if old | status != old:
        unchanged = {"resourceVersion": resource["metadata"]["resourceVersion"]}
        await api.merge(kind, f"{name_of(resource)}/status", {"metadata": unchanged, "status": status})
