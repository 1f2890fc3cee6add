"""Recent requests, and usage over time."""

from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from msgspec.structs import replace

from modelyard.gateway.gateway import Gateway
from modelyard.protocols.body import encode_json
from modelyard.protocols.errors import GatewayError
from modelyard.server.control.dependencies import MayReadPrompts, RunningGateway
from modelyard.stores.usage import RECENT_REQUESTS, Dimension, UsageStore
from modelyard.stores.usage_report import report_series, report_usage
from modelyard.telemetry.record import RequestRecord

router = APIRouter()


@router.get("/requests")
async def list_requests(
    gateway: RunningGateway,
    is_admin: MayReadPrompts,
    key: str | None = None,
    model: Annotated[str | None, Query(description="Asked for, tried or passed over.")] = None,
    decision: str | None = None,
    team: str | None = None,
    end_user: str | None = None,
    tag: str | None = None,
    failed: bool | None = None,
    limit: Annotated[int, Query(ge=1, le=RECENT_REQUESTS)] = 100,
) -> Response:
    """The latest 1,000 requests for a model, newest first. Only an admin gets errors' messages."""
    wanted = [
        record
        for record in await (await _store(gateway)).recent()
        if key in (None, record.key) and (model is None or _involves(record, model))
        if decision in (None, record.decision) and failed in (None, record.status >= 400)
        if team in (None, record.team) and end_user in (None, record.end_user) and tag in (None, *record.tags)
    ]
    return _json(
        {"data": [_shown(each, is_admin) for each in wanted[:limit]], "has_more": len(wanted) > limit}
    )


@router.get("/requests/{request_id:path}")
async def get_request(gateway: RunningGateway, is_admin: MayReadPrompts, request_id: str) -> Response:
    """The latest request with this `x-request-id`."""
    for record in await (await _store(gateway)).recent():
        if record.id == request_id:
            return _json(_shown(record, is_admin))
    raise GatewayError(
        404, "not_found", f"It is not among the latest {RECENT_REQUESTS} requests that have ended."
    )


@router.get("/usage")
async def get_usage(
    gateway: RunningGateway,
    by: Annotated[list[Dimension] | None, Query(description="Repeat it for several. Default: model.")] = None,
    since: date | None = None,
    until: date | None = None,
    key: str | None = None,
    model: str | None = None,
    team: str | None = None,
    decision: str | None = None,
    end_user: str | None = None,
    tag: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1_000_000)] = 1000,
) -> Response:
    """Sums over whole UTC days, by default the last 30. `cost` has an amount for each currency."""
    only: dict[Dimension, str | None] = {"key": key, "model": model, "team": team, "decision": decision}
    only |= {"end_user": end_user, "tag": tag}
    return _json(await report_usage(await _store(gateway), by or ["model"], since, until, only, limit))


@router.get("/usage/series")
async def get_series(
    gateway: RunningGateway,
    step: Literal["minute", "hour", "day"] = "minute",
    points: Annotated[int, Query(ge=1, le=2880)] = 60,
    model: str | None = None,
) -> Response:
    """Usage over time, oldest first. Minutes are kept for 2 days, and hours for 90."""
    return _json(await report_series(await _store(gateway), step, points, model))


def _involves(record: RequestRecord, model: str) -> bool:
    return (
        model in (record.model, record.requested_model)
        or any(each.model == model for each in record.failed_attempts)
        or any(each.model == model and not each.kept for each in record.candidates)
    )


def _shown(record: RequestRecord, is_admin: bool) -> RequestRecord:
    """A backend's error may quote the prompt."""
    if is_admin or not (record.message or record.failed_attempts):
        return record
    attempts = tuple(replace(each, reason=None) for each in record.failed_attempts)
    return replace(record, message=None, failed_attempts=attempts)


async def _store(gateway: Gateway) -> UsageStore:
    await gateway.recorder.save()
    return gateway.recorder.usage


def _json(document: object) -> Response:
    return Response(encode_json(document), media_type="application/json")
