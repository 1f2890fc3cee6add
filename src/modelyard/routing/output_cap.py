"""Lowering the number of tokens that a backend may generate."""

from modelyard.protocols.exchange import Edit, Exchange
from modelyard.protocols.streams.translation import ConversationRelay, Translation

# By the dialect spoken to the backend. OpenAI's name comes first, and everyone else's last.
_KEYS = {
    "chat": ("max_completion_tokens", "max_tokens"),
    "responses": ("max_output_tokens",),
    "messages": ("max_tokens",),
    "completions": ("max_tokens",),
}
_ENGINE_KEYS = ("max_length", "n_predict", "max_tokens")
_SMALLEST_THINKING_BUDGET = 1024


def cap_output(limit: int) -> Edit:
    def edit(exchange: Exchange) -> None:
        body = exchange.body
        if body is None:
            return
        keys = _KEYS.get(exchange.dialect.name)
        written = [key for key in keys or _ENGINE_KEYS if body.get(key) is not None]
        for key in written or (_usual(keys, exchange) if keys else _ENGINE_KEYS[:2]):
            asked = body.get(key)
            if not (isinstance(asked, int | float) and 0 <= asked <= limit):
                body[key] = limit
        # Messages refuses a thinking budget that is not below the cap.
        thinking = body.get("thinking") if exchange.dialect.name == "messages" else None
        if isinstance(thinking, dict) and isinstance(budget := thinking.get("budget_tokens"), int):
            if limit <= _SMALLEST_THINKING_BUDGET:
                body.remove("thinking")
            elif budget >= limit:
                body["thinking"] = thinking | {"budget_tokens": limit - 1}

    return edit


def _usual(keys: tuple[str, ...], exchange: Exchange) -> tuple[str, ...]:
    is_openai = isinstance(exchange, Translation | ConversationRelay) and exchange.target.is_openai
    return keys[:1] if is_openai else keys[-1:]
