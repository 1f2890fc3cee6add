"""What a usage costs at one set of prices."""

from collections.abc import Mapping

from modelyard.protocols.neutral.events import Unit, Usage

Prices = Mapping[str, float]  # under the names of `Pricing`'s fields

PROMPT, COMPLETION = "prompt_per_1m", "completion_per_1m"
CACHE_READ, CACHE_WRITE, HOUR_WRITE = "cached_input_per_1m", "cache_write_per_1m", "cache_write_1h_per_1m"

# Tokens with a price of their own, and the price that they are first counted at.
_KINDS_OF_TOKEN: dict[Unit, tuple[str, str]] = {
    "cache_write_1h_tokens": (HOUR_WRITE, CACHE_WRITE),
    "audio_input_tokens": ("audio_input_per_1m", PROMPT),
    "image_input_tokens": ("image_input_per_1m", PROMPT),
    "audio_output_tokens": ("audio_output_per_1m", COMPLETION),
    "image_output_tokens": ("image_output_per_1m", COMPLETION),
}
# The price of each other unit, and how many units that price is for.
_OTHER_UNITS: dict[Unit, tuple[str, float]] = {
    "characters": ("characters_per_1m", 1e6),
    "audio_seconds": ("per_audio_minute", 60),
    "images": ("per_image", 1),
    "reranks": ("per_rerank", 1),
    "web_searches": ("per_web_search", 1),
    "file_searches": ("per_file_search", 1),
    "code_executions": ("per_code_execution", 1),
}


class Rates:
    """A kind of token that has no price of its own costs what plain input or output does."""

    def __init__(self, prices: Prices) -> None:
        self.prices = prices
        self.prompt, self.completion = prices.get(PROMPT, 0.0), prices.get(COMPLETION, 0.0)
        self._read, self._write = prices.get(CACHE_READ, self.prompt), prices.get(CACHE_WRITE, self.prompt)
        self._reasoning_extra = prices.get("reasoning_per_1m", self.completion) - self.completion
        self._per_request = prices.get("per_request", 0.0)
        plain = {PROMPT: self.prompt, COMPLETION: self.completion, CACHE_WRITE: self._write}
        self._token_extras = {
            unit: prices[own] - plain[usual]
            for unit, (own, usual) in _KINDS_OF_TOKEN.items()
            if own in prices
        }
        self._per_unit = {unit: prices.get(name, 0.0) / per for unit, (name, per) in _OTHER_UNITS.items()}
        self._dearest_input = max(self.prompt, self._write, prices.get(HOUR_WRITE, 0.0))

    def cost(self, usage: Usage) -> float:
        fresh = max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
        tokens = (
            fresh * self.prompt
            + usage.cached_tokens * self._read
            + usage.cache_write_tokens * self._write
            + usage.output_tokens * self.completion
            + usage.reasoning_tokens * self._reasoning_extra
        )
        others = self._per_request
        if usage.billing is not None:
            for unit, amount in usage.billing.units.items():
                tokens += amount * self._token_extras.get(unit, 0.0)
                others += amount * self._per_unit.get(unit, 0.0)
        return max(tokens, 0.0) / 1e6 + others

    def most_cost(self, usage: Usage) -> float:
        """As if all of the input were written to a cache."""
        extra = usage.input_tokens * (self._dearest_input - self.prompt) / 1e6
        return self.cost(usage) + extra
