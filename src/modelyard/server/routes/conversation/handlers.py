"""OpenAI's and Anthropic's text operations, also at Azure's paths."""

from collections.abc import Awaitable
from urllib.parse import parse_qsl

from modelyard.delivery.replies.sink import Sink
from modelyard.protocols.anthropic.dialect import COUNT_TOKENS, MESSAGES
from modelyard.protocols.anthropic.write_reply import token_count_reply
from modelyard.protocols.engine_apis.samplers import is_from_sillytavern
from modelyard.protocols.errors import JSON_HEADER, GatewayError, invalid_request
from modelyard.protocols.neutral.events import Failed
from modelyard.protocols.openai.chat.dialect import CHAT, COMPLETIONS
from modelyard.protocols.openai.embeddings import EMBEDDINGS
from modelyard.protocols.openai.responses.dialect import RESPONSES
from modelyard.protocols.openai.responses.items import page_of_items
from modelyard.protocols.openai.responses.storing import deletion
from modelyard.server.route import HttpRequest, Route, infer, send_json
from modelyard.server.routes.conversation.stored_responses import StoredResponses
from modelyard.server.routes.conversation.token_count import count_tokens
from modelyard.server.routes.embedding import answer_embeddings, embed

_OPENAI_OPERATIONS = {"chat/completions": CHAT, "completions": COMPLETIONS, "embeddings": EMBEDDINGS}


def _complete(incoming: HttpRequest, sink: Sink) -> Awaitable[None]:
    call = incoming.call()
    if call.model is None and is_from_sillytavern(call):
        message = "model is required. In SillyTavern, set Text Completion's API Type to llama.cpp."
        raise invalid_request(message, "model", "model_required")
    return incoming.gateway.pipeline.handle(call, sink)


def _infer_at_deployment(incoming: HttpRequest, sink: Sink) -> Awaitable[None]:
    call = incoming.call()
    call.model = incoming.params["model"]
    if call.dialect is EMBEDDINGS:
        return embed(incoming.gateway, EMBEDDINGS, call, sink)
    return incoming.gateway.pipeline.handle(call, sink)


async def _count_tokens(incoming: HttpRequest, sink: Sink) -> None:
    call = incoming.call()
    call.stream, incoming.latest_call = False, None  # counting uses no tokens, so it is not accounted
    await send_json(sink, token_count_reply(await count_tokens(incoming.gateway, call)))


def _stored_responses(incoming: HttpRequest) -> StoredResponses:
    if not incoming.gateway.snapshot.config.document.global_.services.response_api.enabled:
        message = "The Responses API is off. Set global.services.response_api.enabled to true."
        raise GatewayError(404, "not_found", message)
    return incoming.state.responses()


async def _create_response(incoming: HttpRequest, sink: Sink) -> None:
    responses, call = _stored_responses(incoming), incoming.call()
    try:
        await responses.handle(call, sink)
    except GatewayError as error:
        if not call.stream or error.code != "context_length_exceeded":
            raise
        # Codex compacts its history only when it is told in an event.
        call.trace.error = error
        media_type, events = RESPONSES.render(call, [Failed(error)])
        await sink.send(200, [(b"content-type", media_type)], events)


async def _get_response(incoming: HttpRequest, sink: Sink) -> None:
    stored = await _stored_responses(incoming).get(incoming.caller, incoming.params["id"])
    await sink.send(200, [JSON_HEADER], stored.response)


async def _delete_response(incoming: HttpRequest, sink: Sink) -> None:
    response_id = incoming.params["id"]
    await _stored_responses(incoming).delete(incoming.caller, response_id)
    await send_json(sink, deletion(response_id))


async def _list_input_items(incoming: HttpRequest, sink: Sink) -> None:
    response_id, query = incoming.params["id"], dict(parse_qsl(incoming.target.partition("?")[2]))
    stored = await _stored_responses(incoming).get(incoming.caller, response_id)
    await send_json(sink, page_of_items(response_id, stored.input, query))


def _responses_routes(base: str) -> list[Route]:
    return [
        Route("POST", f"{base}/responses", RESPONSES, _create_response, runs_in_workers=True),
        Route("GET", f"{base}/responses/{{id}}", RESPONSES, _get_response),
        Route("DELETE", f"{base}/responses/{{id}}", RESPONSES, _delete_response),
        Route("GET", f"{base}/responses/{{id}}/input_items", RESPONSES, _list_input_items),
    ]


ROUTES = [
    *(
        Route(
            "POST",
            f"{base}/{path}",
            dialect,
            {COMPLETIONS: _complete, EMBEDDINGS: answer_embeddings}.get(dialect, infer),
            runs_in_workers=True,
        )
        for base in ("/v1", "/openai/v1")
        for path, dialect in _OPENAI_OPERATIONS.items()
    ),
    *(
        Route("POST", f"/openai/deployments/{{model*}}/{path}", dialect, _infer_at_deployment)
        for path, dialect in _OPENAI_OPERATIONS.items()
    ),
    *(route for base in ("/v1", "/openai/v1", "/openai") for route in _responses_routes(base)),
    Route("POST", "/v1/messages", MESSAGES, runs_in_workers=True),
    Route("POST", "/v1/messages/count_tokens", COUNT_TOKENS, _count_tokens),
]
