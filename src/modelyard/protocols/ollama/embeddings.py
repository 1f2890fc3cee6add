"""`/api/embed` and the older `/api/embeddings`, over OpenAI's embeddings."""

import time
from typing import Any

import msgspec

from modelyard.protocols.body import Body
from modelyard.protocols.call import Call
from modelyard.protocols.engine_apis.embedding import EmbeddingTranslation
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.model_field import member, read_as
from modelyard.protocols.ollama.dialect import OllamaDialect, asked_name
from modelyard.protocols.one_shot import as_json
from modelyard.protocols.openai.embeddings import EMBEDDINGS
from modelyard.protocols.quirks.target import Target


class _Request(msgspec.Struct):
    input: str | list[str] = ""
    prompt: str = ""
    dimensions: int = 0


class OllamaEmbeddings(OllamaDialect):
    requires_model = False

    def __init__(self, name: str, content: str) -> None:
        super().__init__(name, "embeddings")
        self.contents = (content,)

    def acknowledgement(self, call: Call, reason: str) -> dict[str, Any]:
        return self.reply(call, [])

    def texts_and_dimensions(self, call: Call) -> tuple[list[str], int]:
        request = read_as(_Request, call)
        texts = request.input if self is OLLAMA_EMBED else request.prompt
        return [texts] if isinstance(texts, str) else texts, request.dimensions

    def truncates(self, call: Call, *, by_card: bool, is_local: bool) -> bool:
        """Ollama embeds the start of a long text unless told not to, and its clients rely on that."""
        return (by_card or is_local) and call.body is not None and member(call.body, "truncate") is not False

    def texts(self, call: Call) -> list[str]:
        return self.texts_and_dimensions(call)[0]

    def replace_texts(self, call: Call, texts: list[str]) -> None:
        if call.body is not None:
            call.body["input"], call.body["prompt"] = texts, texts[0]

    def reply(self, call: Call, vectors: list[Any]) -> dict[str, Any]:
        if self is OLLAMA_EMBED:
            return {"model": asked_name(call), "embeddings": vectors}
        return {"embedding": vectors[0] if vectors else []}

    def translate(self, call: Call, target: Target) -> Exchange:
        if EMBEDDINGS.name not in target.dialects:
            return super().translate(call, target)
        return _ToOpenAi(call, self, target.model)

    def inexpressible(self, call: Call, target: Target) -> list[str]:
        return EMBEDDINGS.inexpressible(call, target)


class _ToOpenAi(EmbeddingTranslation):
    def __init__(self, call: Call, client: OllamaEmbeddings, backend_model: str) -> None:
        super().__init__(call, backend_model, *client.texts_and_dimensions(call))
        self._client = client
        self._began = time.monotonic_ns()

    def answer(self, reply: Body) -> tuple[bytes, bytes]:
        document = self._client.reply(self.call, self.vectors(reply))
        if self._client is OLLAMA_EMBED:
            document["total_duration"] = time.monotonic_ns() - self._began
            document["prompt_eval_count"] = self.usage.input_tokens if self.usage else 0
        return as_json(document)


OLLAMA_EMBED = OllamaEmbeddings("ollama_embed", "input")
OLLAMA_EMBEDDINGS = OllamaEmbeddings("ollama_embeddings", "prompt")
