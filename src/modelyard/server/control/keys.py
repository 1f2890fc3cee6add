"""Named keys. A change holds in this process by the time of the reply, and in others within a second."""

from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Body

from modelyard.protocols.errors import GatewayError
from modelyard.server.control.dependencies import RunningGateway
from modelyard.stores.keys import KeyTerms, describe_key, describe_keys, issue_key

router = APIRouter()

_TERMS = msgspec.json.schema(KeyTerms)["$defs"]["KeyTerms"]


@router.get("/keys")
async def list_keys(gateway: RunningGateway) -> dict[str, Any]:
    """The stored keys, revoked ones too, but not those in the document. `hint` is a key's last characters."""
    await gateway.budgets.settle()
    return {"data": await describe_keys(gateway.keyring.store)}


@router.post("/keys", status_code=201)
async def new_key(
    gateway: RunningGateway, terms: Annotated[dict[str, Any], Body(json_schema_extra=_TERMS)]
) -> dict[str, Any]:
    """Make a key, which is shown only this once."""
    secret, key = await issue_key(gateway.keyring.store, terms)
    await gateway.keyring.refresh()
    return {"key": secret, **describe_key(key)}


@router.delete("/keys/{name}")
async def revoke_key(gateway: RunningGateway, name: str) -> dict[str, Any]:
    """Revoke a key. Its running requests go on to their end."""
    if not await gateway.keyring.store.revoke(name):
        raise GatewayError(404, "not_found", f'No stored key named "{name[:100]}" is in force.')
    await gateway.keyring.refresh()
    return {"name": name, "revoked": True}
