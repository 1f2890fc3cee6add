"""What an admin should know before changing keys, so as to lock nobody out."""

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from modelyard.protocols.errors import GatewayError
from modelyard.server.control.dependencies import RunningGateway
from modelyard.server.route import HttpRequest, Need

router = APIRouter(tags=["keys"])


class Access(BaseModel):
    key: str | None = Field(description="The name of the key that you sent. Null for the owner's token.")
    needs_key: bool = Field(description="Whether a client at your address needs a key to call a model.")
    trusts_lan: bool = Field(description="Whether the local network is served without a key all the same.")


@router.get("/access")
async def get_access(request: Request, gateway: RunningGateway) -> Access:
    """Which key you are using, and whether clients need one."""
    incoming: HttpRequest = request.state.incoming
    needs_key = False
    try:
        incoming.admit(incoming.peer, {}, Need.INFER)
    except GatewayError as refusal:
        needs_key = refusal.status == 401
    trusts_lan = gateway.snapshot.config.document.security.profile == "trusted_lan"
    return Access(key=incoming.caller.key_name or None, needs_key=needs_key, trusts_lan=trusts_lan)
