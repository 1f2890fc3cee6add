"""The names with which a card says what a model can do."""

from collections.abc import Iterable

# An annotated model must declare every one of these that a request needs.
TASK_CAPABILITIES = frozenset(
    {
        *("image_input", "audio_input", "video_input", "file_input"),
        *("image_output", "audio_output", "video_output", "file_output", "image_generation"),
    }
)
# Declaring any of these makes a card annotated.
RECOGNIZED_CAPABILITIES = TASK_CAPABILITIES | {
    *("text", "streaming", "multiple_candidates", "cache_directives", "stop_sequences"),
    *("tools", "parallel_tools", "strict_tool_schema", "structured_json", "strict_json_schema"),
    *("reasoning", "reasoning_effort", "reasoning_budget", "reasoning_adaptive", "reasoning_display"),
    *("reasoning_signature", "reasoning_disable", "sampling_top_k", "sampling_seed", "sampling_penalties"),
    *("request_metadata", "request_storage", "automatic_storage", "conversation_state"),
    *("cache_accounting", "reasoning_accounting", "authoritative_usage", "matched_stop_sequence"),
}
_ALIASES = {
    "chat": "text",
    "vision": "image_input",
    "audio": "audio_input",
    "video": "video_input",
    "structured_output": "structured_json",
    "tool_use": "tools",
}


def split_capabilities(names: Iterable[str]) -> tuple[frozenset[str], frozenset[str]]:
    """The recognized names, with aliases resolved, and the merely descriptive ones."""
    projected = frozenset(_ALIASES.get(name, name) for name in (each.strip().lower() for each in names))
    return projected & RECOGNIZED_CAPABILITIES, projected - RECOGNIZED_CAPABILITIES
