"""Named keys, teams and the audit log. A change holds by the reply, and on other replicas in a second."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Body, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from modelyard.gateway.gateway import Gateway
from modelyard.protocols.body import encode_json
from modelyard.server.control.dependencies import Admin, RunningGateway
from modelyard.stores.access import importing, keys, teams
from modelyard.stores.access.audit import report_audit
from modelyard.stores.access.key_report import describe_keys, describe_teams
from modelyard.stores.access.keys import KeyStore
from modelyard.stores.access.terms import KeyTerms, TeamTerms

router = APIRouter()

_EXPIRES = "A duration such as 30d, a date or time (UTC unless it says otherwise), or never."
_KEY = msgspec.json.schema(KeyTerms)["$defs"]["KeyTerms"]
_KEY["properties"]["expires"] = {"type": "string", "description": _EXPIRES}
_TEAM = msgspec.json.schema(TeamTerms)["$defs"]["TeamTerms"]
_Json = dict[str, Any]


class KeyRotation(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    overlap: str = Field(
        default=keys.USUAL_OVERLAP, description="How long earlier secrets work. 0 for not at all."
    )
    expires: str | None = Field(default=None, description=f"{_EXPIRES} Without it, the expiry is kept.")


@router.get("/keys")
async def list_keys(gateway: RunningGateway) -> Response:
    """The stored keys, revoked ones too, but not those in the document. `hint` is a key's last characters."""
    listing = encode_json({"data": await describe_keys(await _settled(gateway))})
    return Response(listing, media_type="application/json")


@router.post("/keys", status_code=201)
async def new_key(
    gateway: RunningGateway, admin: Admin, terms: Annotated[_Json, Body(json_schema_extra=_KEY)]
) -> _Json:
    """Make a key, which is shown only this once."""
    secret, key = await keys.issue_key(gateway.keyring.store, terms, admin)
    return {"key": secret, **await _changed(gateway, describe_keys, key)}


@router.post("/keys/import")
async def import_keys(gateway: RunningGateway, admin: Admin, roster: Annotated[_Json, Body()]) -> _Json:
    """Add `teams` and `keys` that were made elsewhere. Each has `terms` and `spent`, and a key its `sha256`.

    Those that are already stored stay as they are.
    """
    added = await importing.import_roster(gateway.keyring.store, roster, admin)
    await gateway.keyring.refresh()
    return added


@router.patch("/keys/{name}")
async def edit_key(
    gateway: RunningGateway,
    admin: Admin,
    name: str,
    changes: Annotated[_Json, Body(json_schema_extra=_KEY | {"required": []})],
) -> _Json:
    """Change the terms that are given, and keep the secret. A null takes a restriction off."""
    return await _changed(
        gateway, describe_keys, await keys.edit_key(gateway.keyring.store, name, changes, admin)
    )


@router.post("/keys/{name}/rotate")
async def rotate_key(
    gateway: RunningGateway, admin: Admin, name: str, rotation: KeyRotation | None = None
) -> _Json:
    """Give a key a new secret, which is shown only this once. Its terms and spending are kept."""
    rotation = rotation or KeyRotation()
    secret, key = await keys.rotate_key(
        gateway.keyring.store, name, rotation.overlap, rotation.expires, admin
    )
    return {"key": secret, **await _changed(gateway, describe_keys, key)}


@router.delete("/keys/{name}")
async def revoke_key(gateway: RunningGateway, admin: Admin, name: str) -> _Json:
    """Revoke a key, with all its secrets. Its running requests go on to their end."""
    await keys.revoke_key(gateway.keyring.store, name, admin)
    await gateway.keyring.refresh()
    return {"name": name, "revoked": True}


@router.get("/teams")
async def list_teams(gateway: RunningGateway) -> _Json:
    """The teams, each with its spending and the names of its keys."""
    return {"data": await describe_teams(await _settled(gateway))}


@router.post("/teams", status_code=201)
async def new_team(
    gateway: RunningGateway, admin: Admin, terms: Annotated[_Json, Body(json_schema_extra=_TEAM)]
) -> _Json:
    """Make a team. Its keys share its budget and limits, and keep to its models."""
    return await _changed(gateway, describe_teams, await teams.add_team(gateway.keyring.store, terms, admin))


@router.patch("/teams/{name}")
async def edit_team(
    gateway: RunningGateway,
    admin: Admin,
    name: str,
    changes: Annotated[_Json, Body(json_schema_extra=_TEAM | {"required": []})],
) -> _Json:
    """Change the terms that are given. A null takes a restriction off."""
    return await _changed(
        gateway, describe_teams, await teams.edit_team(gateway.keyring.store, name, changes, admin)
    )


@router.delete("/teams/{name}")
async def delete_team(gateway: RunningGateway, admin: Admin, name: str) -> _Json:
    """Delete a team that has no keys. Its usage is kept."""
    await teams.delete_team(gateway.keyring.store, name, admin)
    await gateway.keyring.refresh()
    return {"name": name, "deleted": True}


@router.get("/audit")
async def get_audit(
    gateway: RunningGateway,
    subject: Annotated[str | None, Query(description="The name of a key or team.")] = None,
    by: Annotated[str | None, Query(description="Who made the change.")] = None,
    before: Annotated[
        int | None, Query(ge=1, le=2**62, description="The last `id` of the page before.")
    ] = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
) -> _Json:
    """Who changed which key, team or setting, newest first."""
    return await report_audit(gateway.keyring.store, subject, by, before, limit)


async def _settled(gateway: Gateway) -> KeyStore:
    await gateway.budgets.settle()
    return gateway.keyring.store


async def _changed(
    gateway: Gateway, describe: Callable[..., Awaitable[list[_Json]]], holder: object
) -> _Json:
    """Puts the change to a key or a team into force, and describes it."""
    await gateway.keyring.refresh()
    return (await describe(await _settled(gateway), [holder]))[0]
