"""Hugging Face's text classification, which external classifiers speak."""

from typing import Any

from modelyard.protocols.call import Call
from modelyard.protocols.dialect import Dialect
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.quirks.target import Target
from modelyard.protocols.streams.relay import Relay


def write_input(text: str) -> dict[str, Any]:
    return {"inputs": text}


def read_scores(reply: Any) -> dict[str, float]:
    if isinstance(reply, dict):
        return {"score": _number(reply["score"])}
    scores: dict[str, float] = {}
    for row in reply[0] if reply and isinstance(reply[0], list) else reply:
        label, score = row.get("entity_group") or row.get("entity") or row["label"], row["score"]
        scores[label] = max(scores.get(label, 0), _number(score["score"] if type(score) is dict else score))
    return scores


def _number(value: Any) -> float:
    if type(value) not in (int, float):
        raise ValueError("a score is not a number")
    return float(value)


class _Classify(Dialect):
    """`POST /classify`: no model is named, and a list comes back."""

    def open_exchange(self, call: Call, target: Target) -> Exchange:
        return _ClassifyRelay(call, target)


class _ClassifyRelay(Relay):
    def __init__(self, call: Call, target: Target) -> None:
        super().__init__(call, target)
        self.body = call.body

    def whole_reply(self, media_type: bytes, data: bytes) -> tuple[bytes, bytes]:
        return media_type, data


CLASSIFY = _Classify("classify", "text")
