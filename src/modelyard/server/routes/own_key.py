"""`/v1/key`: where a key sees its own terms and spending, and its team's."""

from typing import Any

from modelyard.delivery.replies.sink import Sink
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.openai.chat.dialect import CHAT
from modelyard.server.access.key_callers import key_id_of
from modelyard.server.route import HttpRequest, Route, send_json
from modelyard.stores.access.key_report import describe_terms
from modelyard.stores.access.terms import KeyTerms
from modelyard.stores.database import StoreError
from modelyard.stores.usage_report import report_usage

OWN_KEY_PATH = "/v1/key"
_MOST_MODELS = 100


async def _own_key(incoming: HttpRequest, sink: Sink) -> None:
    if not incoming.caller.key_id:
        message = 'This route describes the key that asks. Send one as "Authorization: Bearer KEY".'
        raise GatewayError(401, "invalid_api_key", message, headers=[(b"www-authenticate", b"Bearer")])
    try:
        await send_json(sink, await _describe(incoming))
    except StoreError as error:
        raise GatewayError(503, "store_unavailable", "This key's spending cannot be read now.") from error


async def _describe(incoming: HttpRequest) -> dict[str, Any]:
    gateway, caller = incoming.gateway, incoming.caller
    stored = gateway.keyring.keys
    named = (key for key in stored.in_force if key.terms.name == caller.key_name)
    # A key in the document has no terms, even if a stored key has its name.
    terms = next(
        (it.terms for it in named if key_id_of(it.identity) == caller.key_id), KeyTerms(caller.key_name)
    )
    team = stored.teams.get(caller.team)
    await gateway.budgets.settle()
    await gateway.recorder.save()
    own, *shared = await describe_terms(gateway.keyring.store, [terms, team] if team else [terms])
    usage = await report_usage(
        gateway.recorder.usage, ["model"], None, None, {"key": terms.name}, _MOST_MODELS
    )
    return own | {
        "models": None if caller.allowed_models is None else list(caller.allowed_models),
        "private_only": caller.private_only,
        "team": shared[0] if shared else None,
        "usage": usage,
    }


ROUTES = [Route("GET", OWN_KEY_PATH, CHAT, _own_key)]
