"""Turns LiteLLM's price list into the supplement: token prices for providers that genai-prices lacks.

Run `python -m modelyard.config.prices.supplementing FILE`, where FILE is the LiteLLM package's
`model_prices_and_context_window_backup.json`.
"""

import gzip
import json
import re
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from modelyard.config import catalog
from modelyard.config.prices.rates import CACHE_READ, CACHE_WRITE, COMPLETION, HOUR_WRITE, PROMPT
from modelyard.config.prices.table import (
    SUPPLEMENT_FILE,
    ListedModel,
    ListedProvider,
    ModelMatch,
    PricePeriod,
    PriceSteps,
    TableFile,
)

# Our name for each provider, and LiteLLM's. Those that bill in credits or another currency are left out.
_PROVIDERS = {
    "dashscope": "dashscope",
    "deepinfra": "deepinfra",
    "friendli": "friendliai",
    "inception": "inception",
    "nebius": "nebius",
    "sambanova": "sambanova",
    "vercel-ai-gateway": "vercel_ai_gateway",
    "xiaomi": "xiaomi_mimo",
}
_PRICES = {
    "input_cost_per_token": PROMPT,
    "output_cost_per_token": COMPLETION,
    "output_cost_per_reasoning_token": "reasoning_per_1m",
    "cache_read_input_token_cost": CACHE_READ,
    "cache_creation_input_token_cost": CACHE_WRITE,
    "cache_creation_input_token_cost_above_1hr": HOUR_WRITE,
}
# A reply does not say which kind of cache it read, so the dearer kind is charged.
_UNDERSTOOD = {*_PRICES, "tiered_pricing", "explicit_cache_read_input_token_cost"}


def convert(entries: dict[str, dict[str, Any]]) -> bytes:
    providers = {}
    for ours, theirs in _PROVIDERS.items():
        models = [
            ListedModel(name, ModelMatch([name.lower()]), [PricePeriod(steps)])
            for key, entry in entries.items()
            if (name := key.removeprefix(f"{theirs}/")) != key and (steps := _steps(entry))
        ]
        address = re.escape(catalog.providers()[ours].base_url or ours)
        providers[ours] = ListedProvider(address, msgspec.Raw(msgspec.json.encode(models)))
    return gzip.compress(msgspec.json.encode(TableFile(1, datetime.now(UTC).date(), providers)), mtime=0)


def _steps(entry: dict[str, Any]) -> PriceSteps:
    """Empty unless all of the entry's prices can be stated. No price is better than a wrong one."""
    tiers = entry.get("tiered_pricing") or [entry]
    named = {key for each in (entry, *tiers) for key in each if re.search("cost|pricing", key)}
    if entry.get("mode") not in ("chat", "embedding") or not named <= _UNDERSTOOD:
        return []
    steps = [
        (
            int(tier.get("range", [0])[0]),
            {ours: round(tier[key] * 1e6, 9) for key, ours in _PRICES.items() if tier.get(key)},
        )
        for tier in tiers
    ]
    needed = {PROMPT, COMPLETION} if entry["mode"] == "chat" else {PROMPT}
    return steps if all(needed <= prices.keys() for _, prices in steps) else []


if __name__ == "__main__":
    SUPPLEMENT_FILE.write_bytes(convert(json.loads(Path(sys.argv[1]).read_bytes())))
