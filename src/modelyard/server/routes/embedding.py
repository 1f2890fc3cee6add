"""A text that is too long to embed: it is cut to fit, or refused with the model's limit.

Texts are measured only after a refusal, so those that fit cost nothing more.
"""

from collections.abc import Awaitable

from modelyard.delivery.ask import collect, follow_up
from modelyard.delivery.model import Model
from modelyard.delivery.replies.sink import Sink
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.body import decode_json
from modelyard.protocols.call import Call
from modelyard.protocols.engine_apis.llama_server import read_text, read_tokens, to_detokenize, to_tokenize
from modelyard.protocols.engine_apis.tokenizing import Tokenizing
from modelyard.protocols.errors import ContextOverflow, GatewayError
from modelyard.protocols.gemini.embeddings import GeminiEmbeddings
from modelyard.protocols.ollama.embeddings import OllamaEmbeddings
from modelyard.protocols.openai.embeddings import EMBEDDINGS, Embeddings, size_and_limit, write_texts
from modelyard.server.route import HttpRequest

_TOKENIZE = Tokenizing("llama_tokenize", "embeddings")
_DETOKENIZE = Tokenizing("llama_detokenize", "embeddings")
# For the tokens that the engine adds, and for text that splits differently once it has been cut.
_MARGIN = 8
_MOST_CHARACTERS_PER_TOKEN = 8


def answer_embeddings(incoming: HttpRequest, sink: Sink) -> Awaitable[None]:
    return embed(incoming.gateway, EMBEDDINGS, incoming.call(), sink)


async def embed(
    gateway: Gateway, dialect: Embeddings | GeminiEmbeddings | OllamaEmbeddings, call: Call, sink: Sink
) -> None:
    try:
        await gateway.pipeline.handle(call, sink)
    except ContextOverflow as refusal:
        model = gateway.snapshot.models.find(call.trace.model or "", "embeddings")
        if model is None or not model.replicas:
            raise
        is_local = all(replica.backend.is_local for replica in model.replicas)
        size, limit = size_and_limit(refusal)
        limit = limit or model.card.context_window
        if not dialect.truncates(call, by_card=model.card.truncate_inputs, is_local=is_local):
            raise _too_long(model, refusal, size, limit, is_local=is_local) from refusal
        texts = dialect.texts(call)
        try:
            fitted = [await _start_of(text, limit, gateway, model, call) for text in texts]
        except GatewayError:
            raise refusal from None
        if fitted == texts:
            raise
        dialect.replace_texts(call, fitted)
        await gateway.pipeline.handle(call, sink)


def _too_long(
    model: Model, refusal: ContextOverflow, size: int | None, limit: int | None, *, is_local: bool
) -> ContextOverflow:
    message = (
        f"An input{f' of {size} tokens' if size else ''} is over the {limit or 'number of'} tokens that "
        f'"{model.name}" takes. Send smaller chunks, or set truncate_inputs: true on its card in '
        "routing.modelCards to embed the start of each."
    )
    # An engine of ours is already set to all that it can take, whatever it advises.
    return ContextOverflow(
        message if is_local else f"{message} The backend said: {refusal.message}", size, limit
    )


async def _start_of(text: str, limit: int | None, gateway: Gateway, model: Model, call: Call) -> str:
    if limit and len(text.encode()) <= limit - _MARGIN:
        return text
    contract = model.replicas[0].backend.contract(call)
    # KoboldCpp tokenizes only for its text model.
    if not limit or contract.traits.is_koboldcpp or _TOKENIZE.inexpressible(call, contract.target()):
        return await _accepted_start_of(text, limit, gateway, model, call)
    counted = await collect(model, follow_up(call, _TOKENIZE, "POST", "/tokenize", to_tokenize(text)))
    tokens = read_tokens(decode_json(counted))
    if len(tokens) <= limit - _MARGIN:
        return text
    start = follow_up(call, _DETOKENIZE, "POST", "/detokenize", to_detokenize(tokens[: limit - _MARGIN]))
    return read_text(decode_json(await collect(model, start)))


async def _accepted_start_of(text: str, limit: int | None, gateway: Gateway, model: Model, call: Call) -> str:
    """For a backend that cannot count. A refusal costs it little, so the text shrinks until it is taken."""
    while text:
        try:
            await gateway.snapshot.router.resources.ask(
                model, EMBEDDINGS, write_texts([text], None), call.caller
            )
        except ContextOverflow:
            text = text[: min(len(text) * 9 // 10, (limit or len(text)) * _MOST_CHARACTERS_PER_TOKEN)]
        else:
            break
    return text
