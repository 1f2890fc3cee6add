"""`/v1/models`."""

from datetime import UTC, datetime
from typing import Any

from msgspec import Raw


def model_entry(
    name: str, created: int, owner: str, state: str, window: int | None, trained_window: int | None = None
) -> dict[str, Any]:
    """Holds what OpenAI's, Anthropic's, vLLM's and llama.cpp's clients each look for."""
    sizes = {
        "context_length": window,
        "context_window": window,
        "max_model_len": window,
        "meta": {"n_ctx": window} | ({"n_ctx_train": trained_window} if trained_window else {}),
    }
    return {
        "id": name,
        "object": "model",
        "created": created,
        "owned_by": owner,
        "type": "model",
        "display_name": name,
        "created_at": datetime.fromtimestamp(created, UTC),
        "status": {"value": state},
        **(sizes if window else {}),
    }


def model_list(entries: bytes) -> dict[str, Any]:
    return {"object": "list", "data": Raw(entries), "has_more": False}
