"""The catalog as tables to read."""

from collections.abc import Sequence

from modelyard.base.problems import UserError
from modelyard.config import catalog
from modelyard.config.report import choices

_Table = Sequence[tuple[str, ...]]


def search(word: str) -> str:
    """The rows that hold `word`. A model's full ID gives how each provider serves it too."""
    tables: list[_Table] = [
        [heading, *matches]
        for heading, *rows in (_models(), _providers(), _families())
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
            ", ".join(f"{key.removesuffix('_per_1m')} {price:g}" for key, price in offer.pricing.items())
            or "-",
        )
        for name, offer in model.served.items()
    ]


def _aligned(rows: _Table) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
