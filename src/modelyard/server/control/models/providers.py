"""The built-in catalog, and asking a provider which models it has."""

import asyncio
from contextlib import closing
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Body

from modelyard.base.problems import UserError
from modelyard.config import catalog
from modelyard.config.editing.models import resolve_backend
from modelyard.config.json_schema import form_choices
from modelyard.config.specs import BackendSpec
from modelyard.delivery.clouds.endpoint import Endpoints
from modelyard.delivery.failure import AttemptFailed
from modelyard.delivery.http.pool import ConnectionPool
from modelyard.delivery.http.request import OutgoingRequest
from modelyard.protocols.errors import GatewayError

router = APIRouter(tags=["providers"])

_SECONDS = 15
_MOST_BYTES = 16 << 20


class _Listed(msgspec.Struct):
    id: str


class _Listing(msgspec.Struct):
    data: list[_Listed]


@router.get("/catalog")
def built_in_catalog() -> dict[str, Any]:
    """The providers, models and reasoning families that a document can name, and its fields' choices."""
    return {
        "providers": [
            {
                "id": name,
                "base_url": each.base_url,
                "formats": each.formats,
                "has_api_version": each.api_version_query,
            }
            for name, each in catalog.providers().items()
        ],
        "models": [
            {
                "id": name,
                "context": each.context,
                "capabilities": each.capabilities,
                "served": {
                    provider: {"id": offer.id, "needs_deployment_name": offer.needs_deployment_name}
                    for provider, offer in each.served.items()
                },
            }
            for name, each in catalog.models().items()
        ],
        "families": list(catalog.families()),
        "choices": form_choices(),
    }


@router.post("/providers/discover")
async def discover(
    backend: Annotated[dict[str, Any], Body(examples=[{"provider": "vllm", "endpoint": "127.0.0.1:8000"}])],
) -> dict[str, list[str]]:
    """The model IDs at an entry of `backend_refs`. A stored key goes only to its own address."""
    spec = await asyncio.to_thread(resolve_backend, backend)
    try:
        async with asyncio.timeout(_SECONDS):
            status, body = await _get_models(spec)
    except TimeoutError:
        raise _failed(f"{spec.url} did not answer within {_SECONDS} seconds.") from None
    except AttemptFailed as failure:
        raise _failed(f"{spec.url} could not be reached. {failure.error.message}") from None
    # The provider's own words are left out: some quote the key.
    if status in (401, 403) and spec.cloud and spec.cloud.identity:
        raise _failed(f"{spec.url} refused this machine's cloud credentials ({status}).")
    if status in (401, 403):
        raise _failed(
            f"{spec.url} refused {'the key' if spec.secret else 'to answer without a key'} ({status})."
        )
    try:
        listing = msgspec.json.decode(body, type=_Listing | list[_Listed])
    except ValueError:
        raise _failed(f"{spec.url} answered with status {status} and no list of models.") from None
    ids = {each.id for each in (listing if isinstance(listing, list) else listing.data)}
    # In a document, $ would read this machine's variables and * would make a pattern.
    usable = (each for each in ids if each.isprintable() and not {"$", "*"} & set(each))
    return {"data": sorted(each for each in usable if each and not (spec.secret and spec.secret in each))}


async def _get_models(spec: BackendSpec) -> tuple[int, bytes]:
    """Uses the same client as inference, so that success here means success there. Follows no redirect."""
    if spec.origin is None:
        raise UserError("Local models are listed by GET /router/v1/models.")
    path = (
        "/"
        + spec.url.split("/", 3)[3]
        + ("/models?limit=1000" if spec.provider == "anthropic" else "/models")
    )
    with closing(ConnectionPool(spec.origin)) as pool:
        endpoint = Endpoints().open(spec, pool, is_private=False)
        reply = await endpoint.probe(OutgoingRequest("GET", path, spec.headers, b"", _SECONDS))
        try:
            return reply.status, await reply.read(_MOST_BYTES)
        finally:
            reply.release()


def _failed(message: str) -> GatewayError:
    return GatewayError(502, "discovery_failed", message)
