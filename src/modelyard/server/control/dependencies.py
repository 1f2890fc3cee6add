"""What the control API's handlers are given."""

from typing import Annotated

from fastapi import Depends, Request

from modelyard.gateway.gateway import Gateway
from modelyard.protocols.errors import GatewayError
from modelyard.server.control.controlled import Controlled
from modelyard.server.route import Need
from modelyard.stores.access.audit import Actor


async def _gateway(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway


async def _service(request: Request) -> Controlled:
    service: Controlled = request.app.state.service
    return service


async def _may_read_prompts(request: Request) -> bool:
    try:
        request.state.incoming.require(Need.CONFIGURE)
    except GatewayError:
        return False
    return True


async def _admin(request: Request) -> Actor:
    """For routes that need an admin key or the owner's token, which has no name."""
    incoming = request.state.incoming
    return Actor(incoming.caller.key_name or "(owner)", f"control API from {incoming.peer}")


Admin = Annotated[Actor, Depends(_admin)]
MayReadPrompts = Annotated[bool, Depends(_may_read_prompts)]
RunningService = Annotated[Controlled, Depends(_service)]
RunningGateway = Annotated[Gateway, Depends(_gateway)]
