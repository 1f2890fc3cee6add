"""Embeddings."""

import re
from typing import Any

from modelyard.protocols.billing import read_operation_usage
from modelyard.protocols.call import Call
from modelyard.protocols.dialect import Dialect
from modelyard.protocols.engine_apis.vectors import VectorRelay
from modelyard.protocols.errors import ContextOverflow, invalid_request
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.json_fields import raw_member
from modelyard.protocols.model_field import member
from modelyard.protocols.neutral.events import Usage
from modelyard.protocols.quirks.target import Target

_holds_tokens = re.compile(rb"\[\s*[\[\d-]").match
_is_openai_embedder = re.compile(r"text-embedding-(3-(small|large)|ada-002)").search
# How llama-server words a text's size, and the most that it takes.
_LLAMA_SIZE = re.compile(r"input \((\d{1,9}) tokens")
_LLAMA_LIMIT = re.compile(r"(?:batch size: |context size \()(\d{1,9})")


class Embeddings(Dialect):
    requires_model = False

    def read_usage(self, usage: dict[str, Any]) -> Usage:
        return read_operation_usage(usage)

    def relay(self, call: Call, target: Target) -> Exchange:
        has_tokens = call.body is not None and _holds_tokens(memoryview(raw_member(call.body, "input")))
        if has_tokens and not _reads_openai_tokens(target):
            # Nothing says whose tokens they are, and another tokenizer would read them as another text.
            message = (
                f'Model "{call.model or target.model}" embeds text, not token IDs. Send strings; '
                "in LangChain's OpenAIEmbeddings, set check_embedding_ctx_length=False."
            )
            raise invalid_request(message, "input", "unsupported_capability")
        return VectorRelay(call, target)

    def truncates(self, call: Call, *, by_card: bool, is_local: bool) -> bool:
        return by_card

    def texts(self, call: Call) -> list[str]:
        """Empty unless the input is all text."""
        given = call.body and member(call.body, "input")
        texts: list[Any] = given if isinstance(given, list) else [given]
        return texts if all(isinstance(text, str) for text in texts) else []

    def replace_texts(self, call: Call, texts: list[str]) -> None:
        if call.body is not None:
            call.body["input"] = texts


def _reads_openai_tokens(target: Target) -> bool:
    is_named = _is_openai_embedder(target.known_as) is not None
    return target.has("openai_tokens") or (is_named and not target.is_engine)


def size_and_limit(refusal: ContextOverflow) -> tuple[int | None, int | None]:
    """In tokens, as far as a backend's refusal of a long text gives them."""
    size, limit = _LLAMA_SIZE.search(refusal.message), _LLAMA_LIMIT.search(refusal.message)
    return int(size[1]) if size else refusal.prompt_tokens, int(limit[1]) if limit else refusal.limit


def write_texts(texts: list[str], dimensions: int | None) -> dict[str, Any]:
    """Providers refuse an empty text."""
    return {"input": [text or " " for text in texts], **({"dimensions": dimensions} if dimensions else {})}


def read_vectors(reply: Any) -> list[Any]:
    return [row["embedding"] for row in sorted(reply["data"], key=lambda row: row.get("index", 0))]


EMBEDDINGS = Embeddings("embeddings", "embeddings")
