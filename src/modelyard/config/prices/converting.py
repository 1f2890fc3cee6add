"""Turns the data of genai-prices into our price table.

After upgrading that package, run `python -m modelyard.config.prices.converting` to rewrite the bundled table.
"""

import gzip
import re
from datetime import UTC, datetime
from typing import Any

import msgspec
from genai_prices import types
from genai_prices.data_snapshot import DataSnapshot, get_snapshot

from modelyard.config.prices.table import (
    BUNDLED_FILE,
    ListedModel,
    ListedProvider,
    ModelMatch,
    PricePeriod,
    PriceSteps,
    TableFile,
)

# Their name for a price, then ours, and how many of our units theirs is for. A later one of ours wins.
_PRICES = (
    ("input_text_mtok", "prompt_per_1m", 1),
    ("input_mtok", "prompt_per_1m", 1),
    ("output_text_mtok", "completion_per_1m", 1),
    ("output_mtok", "completion_per_1m", 1),
    ("cache_read_mtok", "cached_input_per_1m", 1),
    ("cache_write_5m_mtok", "cache_write_per_1m", 1),
    ("cache_write_mtok", "cache_write_per_1m", 1),
    ("cache_write_1h_mtok", "cache_write_1h_per_1m", 1),
    ("output_reasoning_mtok", "reasoning_per_1m", 1),
    ("input_audio_mtok", "audio_input_per_1m", 1),
    ("output_audio_mtok", "audio_output_per_1m", 1),
    ("input_image_mtok", "image_input_per_1m", 1),
    ("output_image_mtok", "image_output_per_1m", 1),
    ("input_mchars", "characters_per_1m", 1),
    ("audio_hours", "per_audio_minute", 60),
    ("input_audio_hours", "per_audio_minute", 60),
    ("rerank_searches_kcount", "per_rerank", 1000),
    ("requests_kcount", "per_request", 1000),
    ("web_searches_kcount", "per_web_search", 1000),
    ("storage_searches_kcount", "per_file_search", 1000),
    ("code_executions_kcount", "per_code_execution", 1000),
)
_HIGHEST_PRICE = 1e9


def convert(snapshot: DataSnapshot) -> bytes:
    """Raises ValueError or re.error for data that would fail later, when a request is priced."""
    providers = {
        each.id: ListedProvider(
            re.compile(each.api_pattern).pattern,
            msgspec.Raw(msgspec.json.encode([_model(model) for model in each.models])),
            _match(each.model_match) if each.model_match else None,
            each.fallback_model_providers or [],
        )
        for each in snapshot.providers
    }
    return gzip.compress(msgspec.json.encode(TableFile(1, datetime.now(UTC).date(), providers)), mtime=0)


def _model(model: types.ModelInfo) -> ListedModel:
    if isinstance(model.prices, list):
        periods = [_period(each.prices, each.constraint) for each in model.prices]
    else:
        periods = [_period(model.prices, None)]
    if not periods:
        raise ValueError(f"{model.id} has no prices")
    service_tiers: dict[str, PriceSteps] = {}
    for variant in model.price_variants or ():
        tier = variant.when.get("service_tier") or variant.when.get("speed")
        is_active = variant.constraint is None or variant.constraint.active(datetime.now(UTC))
        if tier and len(variant.when) == 1 and is_active and (steps := _steps(variant.prices))[0][1]:
            service_tiers.setdefault(tier, steps)
    is_retired = bool(model.deprecated)
    return ListedModel(
        model.id, _match(model.match), periods, model.context_window, is_retired, service_tiers
    )


def _steps(prices: types.ModelPrice) -> PriceSteps:
    known = [(ours, it, per) for theirs, ours, per in _PRICES if (it := vars(prices).get(theirs)) is not None]
    starts = {tier.start for _, it, _ in known if isinstance(it, types.TieredPrices) for tier in it.tiers}
    return [
        (start, {ours: _price(it, start) / per for ours, it, per in known}) for start in sorted({0, *starts})
    ]


def _period(prices: types.ModelPrice, constraint: Any) -> PricePeriod:
    period = PricePeriod(_steps(prices))
    if isinstance(constraint, types.StartDateConstraint):
        period.since = constraint.start_date
    elif constraint is not None:
        period.hours = constraint.start_time, constraint.end_time
    return period


def _price(price: Any, start: int) -> float:
    if isinstance(price, types.TieredPrices):
        price = next((tier.price for tier in reversed(price.tiers) if tier.start <= start), price.base)
    if not 0 <= float(price) <= _HIGHEST_PRICE:
        raise ValueError(f"{price} is not a price")
    return float(price)


def _match(logic: Any) -> ModelMatch:
    """Most names are plain, and need no pattern to be compiled."""
    clauses = logic.or_ if isinstance(logic, types.ClauseOr) else [logic]
    names = [each.equals.lower() for each in clauses if isinstance(each, types.ClauseEquals)]
    patterns = [_pattern(each) for each in clauses if not isinstance(each, types.ClauseEquals)]
    return ModelMatch(names, re.compile("|".join(patterns)).pattern or None)


def _pattern(clause: Any) -> str:
    match clause:
        case types.ClauseEquals():
            return f"^{re.escape(clause.equals.lower())}$"
        case types.ClauseStartsWith():
            return f"^{re.escape(clause.starts_with.lower())}"
        case types.ClauseEndsWith():
            return f"{re.escape(clause.ends_with.lower())}$"
        case types.ClauseContains():
            return re.escape(clause.contains.lower())
        case types.ClauseOr():
            return f"(?:{'|'.join(map(_pattern, clause.or_))})"
        case types.ClauseAnd():
            return "^" + "".join(f"(?=.*?(?:{_pattern(each)}))" for each in clause.and_)
    return f"(?:{clause.regex})"


if __name__ == "__main__":
    BUNDLED_FILE.write_bytes(convert(get_snapshot()))
