"""Ollama embeds the start of a text that is too long, unless told not to, and its clients rely on that."""

from modelyard.delivery.ask import collect, follow_up
from modelyard.delivery.model import Model
from modelyard.delivery.replies.sink import Sink
from modelyard.gateway.loading import local_names
from modelyard.protocols.body import decode_json
from modelyard.protocols.call import Call
from modelyard.protocols.engine_apis.tokenizing import Tokenizing
from modelyard.protocols.errors import ContextOverflow, GatewayError
from modelyard.protocols.model_field import member
from modelyard.protocols.ollama.embeddings import OllamaEmbeddings
from modelyard.protocols.openai.embeddings import EMBEDDINGS
from modelyard.server.route import HttpRequest

_TOKENIZE = Tokenizing("llama_tokenize", "embeddings")
_DETOKENIZE = Tokenizing("llama_detokenize", "embeddings")
# For the tokens that the engine adds, and for text that splits differently once it has been cut.
_MARGIN = 8
_MOST_CHARACTERS_PER_TOKEN = 8


async def embed(incoming: HttpRequest, dialect: OllamaEmbeddings, call: Call, sink: Sink) -> None:
    """Texts are measured only after a refusal, so those that fit cost nothing more."""
    gateway = incoming.gateway
    try:
        await gateway.pipeline.handle(call, sink)
    except GatewayError as refusal:
        model = gateway.snapshot.models.find(call.trace.model or "", "embeddings")
        limit = model and model.card.context_window
        if refusal.status not in (400, 500) or model is None or not limit or not local_names(model):
            raise
        texts, _ = dialect.texts_and_dimensions(call)
        try:
            fitted = [await _start_of(text, limit - _MARGIN, model, call) for text in texts]
        except GatewayError:
            raise refusal from None
        if fitted == texts or call.body is None:
            raise
        if member(call.body, "truncate") is False:
            message = f'An input is over the {limit} tokens that "{model.name}" takes. Shorten it.'
            raise ContextOverflow(message, None, limit) from refusal
        call.body["input"], call.body["prompt"] = fitted, fitted[0]
        await gateway.pipeline.handle(call, sink)


async def _start_of(text: str, most_tokens: int, model: Model, call: Call) -> str:
    if len(text.encode()) <= most_tokens:
        return text
    if model.replicas[0].backend.contract(call).traits.is_koboldcpp:  # it tokenizes only for its text model
        return await _accepted_start_of(text, most_tokens, model, call)
    counted = await collect(model, follow_up(call, _TOKENIZE, "POST", "/tokenize", {"content": text}))
    tokens = decode_json(counted)["tokens"]
    if len(tokens) <= most_tokens:
        return text
    start = follow_up(call, _DETOKENIZE, "POST", "/detokenize", {"tokens": tokens[:most_tokens]})
    return str(decode_json(await collect(model, start))["content"])


async def _accepted_start_of(text: str, most_tokens: int, model: Model, call: Call) -> str:
    """For an engine that cannot count. A refusal costs it little, so the text shrinks until it is taken."""
    while text:
        try:
            await collect(model, follow_up(call, EMBEDDINGS, "POST", "/v1/embeddings", {"input": text}))
        except ContextOverflow:
            text = text[: min(len(text) * 9 // 10, most_tokens * _MOST_CHARACTERS_PER_TOKEN)]
        else:
            break
    return text
