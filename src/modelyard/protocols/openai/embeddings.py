"""Embeddings."""

from typing import Any

from modelyard.protocols.call import Call
from modelyard.protocols.dialect import Dialect
from modelyard.protocols.engine_apis.vectors import ShorteningRelay
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.quirks.target import Target
from modelyard.protocols.streams.relay import Relay


class Embeddings(Dialect):
    requires_model = False

    def relay(self, call: Call, target: Target) -> Exchange:
        shortens = call.body is not None and "dimensions" in call.body
        return ShorteningRelay(call, target) if shortens else Relay(call, target)


def write_texts(texts: list[str], dimensions: int | None) -> dict[str, Any]:
    """Providers refuse an empty text."""
    return {"input": [text or " " for text in texts], **({"dimensions": dimensions} if dimensions else {})}


def read_vectors(reply: Any) -> list[Any]:
    return [row["embedding"] for row in sorted(reply["data"], key=lambda row: row.get("index", 0))]


EMBEDDINGS = Embeddings("embeddings", "embeddings")
