"""Asks a backend's OpenAI embeddings for the vectors that a client of another API wants."""

from typing import Any

import msgspec

from modelyard.protocols.body import Body
from modelyard.protocols.call import Call
from modelyard.protocols.engine_apis.vectors import shortened
from modelyard.protocols.one_shot import OneShot
from modelyard.protocols.openai.embeddings import EMBEDDINGS


class _Vector(msgspec.Struct):
    embedding: msgspec.Raw  # thousands of numbers, which nobody here needs to read
    index: int = 0


class _Reply(msgspec.Struct):
    data: list[_Vector] | None = None
    usage: Any = None
    error: Any = None


_decode_reply = msgspec.json.Decoder(_Reply).decode


class EmbeddingTranslation(OneShot):
    def __init__(self, call: Call, backend_model: str, texts: list[str], dimensions: int) -> None:
        """`dimensions` is 0 for the model's own."""
        body: dict[str, Any] = {"model": backend_model, "input": texts}
        if dimensions > 0:
            body["dimensions"] = dimensions
        super().__init__(call, EMBEDDINGS, body)
        self._dimensions = dimensions

    def parse_reply(self, data: bytes) -> Body:
        """A batch is megabytes, so its vectors are found in the same pass."""
        return Body(msgspec.structs.asdict(_decode_reply(data)))

    def vectors(self, reply: Body) -> list[Any]:
        """The reply's vectors, in the order of the texts."""
        vectors = [each.embedding for each in sorted(reply.get("data"), key=lambda vector: vector.index)]
        return [shortened(each, self._dimensions) for each in vectors] if self._dimensions > 0 else vectors
