"""What the control API's handlers are given."""

from typing import Annotated

from fastapi import Depends, Request

from modelyard.gateway.gateway import Gateway
from modelyard.protocols.errors import GatewayError
from modelyard.server.control.controlled import Controlled
from modelyard.server.route import Need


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


MayReadPrompts = Annotated[bool, Depends(_may_read_prompts)]
RunningService = Annotated[Controlled, Depends(_service)]
RunningGateway = Annotated[Gateway, Depends(_gateway)]
