"""Exporting a config in portable form, and getting the files that a portable one names."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import quote

from fastapi import APIRouter, Response
from pydantic import BaseModel, ConfigDict

from modelyard.gateway.gateway import Gateway
from modelyard.local.assets.export import Export
from modelyard.local.assets.operations import export_model, resolve_model
from modelyard.local.yard import Yard
from modelyard.protocols.errors import GatewayError, invalid_request
from modelyard.server.control.dependencies import RunningGateway

_T = TypeVar("_T")

router = APIRouter(prefix="/site/model-assets", tags=["sharing"])


class ConfigRef(BaseModel):
    model_config = ConfigDict(json_schema_extra={"examples": [{"id": "MODEL"}]})

    id: str = ""  # as the machine that has it calls it; an export also takes a public ID
    filename: str = ""  # of the config, in place of its ID
    node_id: str = ""

    @property
    def name(self) -> str:
        return self.id or self.filename.rpartition(".")[0]


@router.post("/export")
async def export(choice: ConfigRef, gateway: RunningGateway) -> Response:
    """The portable file, as an attachment. The first export of a model waits for its files to be hashed."""
    if gateway.cluster and not choice.node_id:
        host, local_id = gateway.cluster.exporter(choice.name)
        choice = choice.model_copy(update={"id": local_id, "node_id": host.id})
    exported = await _on_its_machine(choice, gateway, export_model, "assets/export", Export)
    name = quote(f"{choice.name}.kcpps", safe="", errors="replace")
    return Response(
        exported.content,
        media_type="application/json",
        headers={
            "content-disposition": f"attachment; filename=\"{name}\"; filename*=UTF-8''{name}",
            "x-left-out": quote(",".join(exported.left_out), safe=",", errors="replace")[:4000],
        },
    )


@router.post("/resolve")
async def resolve(choice: ConfigRef, gateway: RunningGateway) -> dict[str, Any]:
    """Find or download the files, without loading the model. It goes on if the caller leaves."""
    return await _on_its_machine(choice, gateway, resolve_model, "assets/resolve", dict[str, Any])


async def _on_its_machine(
    choice: ConfigRef,
    gateway: Gateway,
    work: Callable[[Yard, str], Awaitable[_T]],
    path: str,
    shape: type[_T],
) -> _T:
    if not choice.name:
        raise invalid_request("id or filename is required.", "id")
    document = gateway.yard.document
    if choice.node_id in ("", document.cluster.name):
        return await work(gateway.yard, choice.name)
    from modelyard.cluster.messages import Order
    from modelyard.cluster.node import Node

    for host in gateway.cluster.hosts if gateway.cluster else ():
        if isinstance(host, Node) and host.id == choice.node_id:
            return await host.link.ask(path, shape, host.longest_silence, Order(choice.name))
    message = "This machine has no such node. `modelyard nodes` lists them, on the master."
    raise GatewayError(404, "node_not_found", message, param="node_id")
