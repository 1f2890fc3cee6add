"""Reranking, vLLM's pooling routes, and what clients of llama.cpp call."""

from modelyard.config.specs import Card
from modelyard.delivery.model import Model
from modelyard.delivery.replies.sink import Sink
from modelyard.gateway.loading import ask_if_loaded, load, unload
from modelyard.protocols.engine_apis.completion import LLAMA_COMPLETION
from modelyard.protocols.engine_apis.infill import LLAMA_INFILL
from modelyard.protocols.engine_apis.llama_server import SUCCESS, write_properties
from modelyard.protocols.engine_apis.tokenizing import KOBOLD_DETOKENIZE, LLAMA_TOKENIZE, Tokenizing
from modelyard.protocols.errors import GatewayError, invalid_request
from modelyard.protocols.model_field import Operation
from modelyard.protocols.openai.chat.dialect import COMPLETIONS, FIM
from modelyard.server.route import HttpRequest, Need, Route, send_json
from modelyard.server.routes.choosing import chosen_model, model_if_any

_RERANK = Operation("rerank", "embeddings")
_SCORE = Operation("score", "embeddings")
_RESIDENCY = Operation("residency", "text")


async def _on_chosen_model(incoming: HttpRequest, sink: Sink) -> None:
    call = incoming.call()
    chosen_model(incoming, call)
    await incoming.gateway.pipeline.handle(call, sink)


async def _complete(incoming: HttpRequest, sink: Sink) -> None:
    """`/completions` is llama.cpp's, and also where OpenAI's SDKs go if their base URL lacks `/v1`."""
    if b"x-stainless-lang" in incoming.headers:
        incoming.dialect = COMPLETIONS
    await _on_chosen_model(incoming, sink)


async def _detokenize(incoming: HttpRequest, sink: Sink) -> None:
    try:
        await _on_chosen_model(incoming, sink)
    except GatewayError as error:
        if error.status == 500:  # llama-server's answer to a token ID outside its vocabulary
            raise invalid_request(f"Send only token IDs that this model has: {error.message}") from error
        raise


async def _properties(incoming: HttpRequest, sink: Sink) -> None:
    call = incoming.call()
    model = model_if_any(incoming, call)
    card, reply = model.card if model else Card(), await ask_if_loaded(incoming.gateway, model, call)
    has_vision = "image_input" in card.capabilities
    await send_json(
        sink, write_properties(call.model or "", card.context_window, reply, has_vision=has_vision)
    )


def _named_model(incoming: HttpRequest) -> Model | None:
    call = incoming.call()
    if call.model is None:
        raise invalid_request("model is required. GET /v1/models lists them.", "model", "model_required")
    return chosen_model(incoming, call)


async def _load(incoming: HttpRequest, sink: Sink) -> None:
    await load(incoming.gateway, _named_model(incoming))
    await send_json(sink, SUCCESS)


async def _unload(incoming: HttpRequest, sink: Sink) -> None:
    await unload(incoming.gateway, _named_model(incoming))
    await send_json(sink, SUCCESS)


ROUTES = [
    *(
        Route("POST", path, _RERANK)
        for path in ("/v1/rerank", "/v2/rerank", "/rerank", "/v1/reranking", "/reranking")
    ),
    Route("POST", "/score", _SCORE),
    Route("POST", "/v1/score", _SCORE),
    Route("POST", "/classify", Operation("classify", "embeddings")),
    Route("POST", "/pooling", Operation("pooling", "embeddings")),
    Route("POST", "/v2/embed", Operation("cohere_embed", "embeddings")),
    Route("POST", "/generative_scoring", Operation("generative_scoring", "text"), _on_chosen_model),
    Route("POST", "/v1/chat/completions/batch", Operation("chat_batch", "text"), _on_chosen_model),
    Route("POST", "/invocations", Operation("invocations", "text"), _on_chosen_model),
    Route("POST", "/completion", LLAMA_COMPLETION, _on_chosen_model),
    Route("POST", "/completions", LLAMA_COMPLETION, _complete),
    Route("POST", "/infill", LLAMA_INFILL, _on_chosen_model),
    Route("POST", "/v1/fim/completions", FIM, runs_in_workers=True),
    Route("POST", "/beta/completions", COMPLETIONS, runs_in_workers=True),  # DeepSeek's clients fill in here
    Route("POST", "/tokenize", LLAMA_TOKENIZE, _on_chosen_model),
    Route("POST", "/detokenize", Tokenizing("llama_detokenize"), _detokenize),
    Route("POST", "/api/extra/detokenize", KOBOLD_DETOKENIZE, _detokenize),
    Route("GET", "/props", Operation("props", "text"), _properties),
    Route("POST", "/models/load", _RESIDENCY, _load, need=Need.OPERATE),
    Route("POST", "/models/unload", _RESIDENCY, _unload, need=Need.OPERATE),
]
