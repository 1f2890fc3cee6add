"""What the `router_replay` plugin has recorded."""

from itertools import islice
from typing import Annotated, Any

from fastapi import APIRouter, Query
from msgspec import to_builtins

from modelyard.gateway.gateway import Gateway
from modelyard.protocols.errors import GatewayError
from modelyard.server.control.dependencies import RunningGateway
from modelyard.stores.replays import MemoryReplays

router = APIRouter()


@router.get("/replays")
async def list_replays(
    gateway: RunningGateway,
    decision: str | None = None,
    model: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> dict[str, Any]:
    """Newest first, without their bodies."""
    wanted = (
        record
        for record in _store(gateway).newest_first()
        if decision in (None, record.decision) and model in (None, record.selected_model)
    )
    page = to_builtins(list(islice(wanted, offset, offset + limit + 1)))
    for record in page:
        del record["request_body"], record["response_body"]
    return {"data": page[:limit], "has_more": len(page) > limit}


@router.get("/replays/{replay_id}")
async def get_replay(gateway: RunningGateway, replay_id: str) -> Any:
    """With the bodies that were captured."""
    record = _store(gateway).get(replay_id)
    if record is None:
        raise GatewayError(404, "not_found", "There is no such replay. It may have made room for newer ones.")
    return to_builtins(record)


@router.delete("/replays", status_code=204)
async def forget_replays(gateway: RunningGateway) -> None:
    _store(gateway).clear()


def _store(gateway: Gateway) -> MemoryReplays:
    return gateway.snapshot.router.resources.replays
