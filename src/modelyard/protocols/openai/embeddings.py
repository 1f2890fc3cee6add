"""Embeddings."""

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


EMBEDDINGS = Embeddings("embeddings", "embeddings")
