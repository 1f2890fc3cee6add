"""The catalog as tables to read."""

from collections.abc import Sequence
from datetime import UTC, datetime

from modelyard.base.problems import UserError
from modelyard.config import catalog
from modelyard.config.prices.model_pricing import ModelPricing
from modelyard.config.prices.rates import Prices
from modelyard.config.prices.sellers import TABLE_NAMES
from modelyard.config.prices.table import price_table
from modelyard.config.report import choices

_Table = Sequence[tuple[str, ...]]


def search(word: str) -> str:
    """The rows that hold `word`. A model's full ID gives how each provider serves it too."""
    tables: list[_Table] = [
        [heading, *matches]
        for heading, *rows in (_models(), _providers(), _families(), *([_prices()] if word else []))
        if (matches := [row for row in rows if word.lower() in " ".join(row).lower()])
    ]
    if word in catalog.models():
        tables.append(_offers(catalog.models()[word]))
    if not tables:
        names = [*catalog.providers(), *catalog.families(), *catalog.models()]
        raise UserError(f'Nothing in the catalog matches "{word}". {choices(word, names)}')
    return "\n\n".join(map(_aligned, tables))


def _models() -> _Table:
    return [("MODEL", "CONTEXT", "REASONING", "PROVIDERS", "CAPABILITIES")] + [
        (
            name,
            f"{model.context:,}",
            model.family or "-",
            ",".join(model.served),
            ",".join(model.capabilities),
        )
        for name, model in catalog.models().items()
    ]


def _prices() -> _Table:
    """Every model of the price table that one of our providers serves."""
    table, now = price_table(), datetime.now(UTC)
    rows = [("PRICED MODEL", "CONTEXT", "USD PER 1M TOKENS")]
    for provider in catalog.providers():
        for model in table.models(TABLE_NAMES.get(provider, provider)):
            period = next((it for it in reversed(model.periods) if it.applies(now)), model.periods[0])
            if not model.is_retired:
                context = f"{model.context:,}" if model.context else "-"
                rows.append((f"{provider}/{model.id}", context, _in_words(period.steps[0][1])))
    return rows


def _in_words(prices: Prices) -> str:
    return ", ".join(f"{key.removesuffix('_per_1m')} {price:g}" for key, price in prices.items()) or "-"


def _offered_prices(provider: str, offer: catalog.Offer) -> Prices:
    seller = TABLE_NAMES.get(provider, provider)
    rates = ModelPricing(names=(offer.id,), seller=seller, offered=offer.pricing, table=price_table()).rates()
    return rates.prices if rates else {}


def _providers() -> _Table:
    return [("PROVIDER", "API_FORMAT", "ADDRESS")] + [
        (name, ",".join(provider.formats), provider.base_url or "(you give it)")
        for name, provider in catalog.providers().items()
    ]


def _families() -> _Table:
    return [("REASONING FAMILY", "MODES", "EFFORTS")] + [
        (name, ",".join(family.modes), ",".join(family.levels) or "-")
        for name, family in catalog.families().items()
    ]


def _offers(model: catalog.CatalogModel) -> _Table:
    return [("SERVED BY", "AS", "API_FORMAT", "USD PER 1M TOKENS")] + [
        (
            name,
            "(your deployment's name)" if offer.needs_deployment_name else offer.id,
            ",".join(offer.formats or catalog.providers()[name].formats),
            _in_words(_offered_prices(name, offer)),
        )
        for name, offer in model.served.items()
    ]


def _aligned(rows: _Table) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
