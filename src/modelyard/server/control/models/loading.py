"""Loading, unloading and listing the models of this machine, or of its cluster."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field

from modelyard.gateway.gateway import Gateway
from modelyard.kcpps.unload_policy import LANES, Lane
from modelyard.local.records import describe_log, describe_models
from modelyard.local.status import YardStatus
from modelyard.local.yard import Yard
from modelyard.protocols.body import encode_json
from modelyard.protocols.errors import GatewayError
from modelyard.server.control.dependencies import RunningGateway

router = APIRouter(tags=["local models"])

_DETAILS = {"options", "config_hash", "model_hash"}


def _as_words(value: Any) -> Any:
    if value == []:
        return ["none"]  # a script's list that came out empty must not unload everything
    items = value if isinstance(value, list) else [value] if value else []
    return [item.strip().lower() if isinstance(item, str) else item for item in items]


class _Order(BaseModel):
    # With a misspelt key, an unload of one lane would unload everything.
    model_config = ConfigDict(extra="forbid")

    target: Annotated[list[Literal[Lane, "all", "none"]], BeforeValidator(_as_words)] = Field(
        default=[], validation_alias=AliasChoices("target", "targets")
    )
    node_id: str | None = None  # in a cluster, the one machine to act on

    @property
    def lanes(self) -> list[Lane]:
        return [lane for lane in LANES if lane in self.target or "all" in self.target]


class LoadOrder(_Order):
    model: str


class UnloadOrder(_Order):
    model: str | None = None


def _yard(gateway: Gateway, node_id: str | None) -> Yard:
    if node_id not in (None, "", "local"):
        raise GatewayError(404, "node_not_found", "This gateway is not part of a cluster. Leave node_id out.")
    return gateway.yard


@router.post("/load")
async def load(order: LoadOrder, gateway: RunningGateway) -> dict[str, bool]:
    """Unload `target`, then load every lane of the model. Answers once it is ready."""
    if gateway.cluster:
        await gateway.cluster.load(order.model, order.lanes, order.node_id)
    else:
        await _yard(gateway, order.node_id).load(order.model, order.lanes)
    return {"ok": True}


@router.post("/unload")
async def unload(gateway: RunningGateway, order: UnloadOrder | None = None) -> dict[str, bool]:
    """Unload `target`, or everything; with `model`, only that model. Answers once running requests end.

    A load is cancelled, and the requests that wait for it get a 503.
    """
    order = order or UnloadOrder()
    lanes, name = order.lanes if order.target else LANES, order.model or None
    if gateway.cluster:
        await gateway.cluster.unload(lanes, name, order.node_id)
    else:
        await _yard(gateway, order.node_id).unload(lanes, name)
    return {"ok": True}


@router.get("/models")
async def models(gateway: RunningGateway, brief: bool = False) -> Response:
    """On a master, one record for each model on each machine. `brief` leaves out options and hashes."""
    cluster, yard = gateway.cluster, gateway.yard
    records = await (cluster.describe_models() if cluster else describe_models(yard, with_hashes=not brief))
    if brief:
        for each in records:
            for key in _DETAILS:
                each.pop(key, None)
    # FastAPI's own encoder would hold the loop for long over a thousand configs.
    listing = encode_json({"object": "list", "data": records})
    return Response(listing, media_type="application/json")


@router.get("/runtimes")
async def runtimes(gateway: RunningGateway) -> YardStatus:
    """Engines, the queue, memory, recent loads, failures and problems."""
    return await gateway.yard.status()


@router.get("/logs")
async def logs(
    gateway: RunningGateway, model: str, after: Annotated[int, Query(ge=0)] = 0, node_id: str | None = None
) -> dict[str, Any]:
    """A model's latest engine output. To follow it, send back `next` as `after`, and `node_id`."""
    if gateway.cluster:
        host, found = await gateway.cluster.logs(model, after, node_id)
        return {"lines": found.lines, "next": found.next, "node_id": host.id}
    return describe_log(_yard(gateway, node_id), model, after)
