"""An entry of Gemini's model list."""

from typing import Any

from msgspec import Raw

from modelyard.base.task import Task
from modelyard.protocols.json_fields import present

_METHODS = {
    "text": ["generateContent", "streamGenerateContent", "countTokens"],
    "embeddings": ["embedContent", "batchEmbedContents"],
}


def model_entry(
    name: str, tasks: list[Task], context_window: int | None, max_output_tokens: int | None
) -> dict[str, Any]:
    return present(
        name=f"models/{name}",
        baseModelId=name,
        displayName=name,
        supportedGenerationMethods=[method for task in tasks for method in _METHODS[task]],
        inputTokenLimit=context_window,
        outputTokenLimit=max_output_tokens,
    )


def model_list(entries: bytes) -> dict[str, Raw]:
    return {"models": Raw(entries)}
