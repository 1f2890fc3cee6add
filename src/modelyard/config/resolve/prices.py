"""Finds a model's prices, by its provider and what that provider calls it."""

import re
from collections.abc import Sequence

from modelyard.config.catalog import CatalogModel
from modelyard.config.prices.model_pricing import ModelPricing
from modelyard.config.prices.sellers import ENGINES, TABLE_NAMES, is_on_own_network
from modelyard.config.prices.table import price_table
from modelyard.config.resolve.backends import ResolvedBackend
from modelyard.config.schema.models.providers import ProviderModel


def resolve_pricing(
    model: ProviderModel,
    entry: CatalogModel | None,
    backends: Sequence[ResolvedBackend],
    listed_as: str | None,
) -> ModelPricing | None:
    """None for a model that is free: a local or self-hosted one to which the document gives no price.

    `listed_as` is the price table's name for the model, if its `catalog` is one that only the table has.
    """
    currency, written = (model.pricing.currency, model.pricing.prices) if model.pricing else ("USD", {})
    own_prices = ModelPricing(currency, written, (model.name,)) if written else None
    remote = next((each for each in backends if each.spec.origin is not None), None)
    if remote is None or remote.spec.origin is None:
        return own_prices
    spec = remote.spec
    is_generic = spec.provider.endswith("-compatible")
    is_near = is_on_own_network(remote.spec.origin)
    if is_near and (spec.provider in ENGINES or (is_generic and not written)):
        return own_prices
    table = price_table()
    if is_generic or spec.provider in ENGINES:
        seller = table.provider_at(spec.url)
        is_hosted = seller is not None or (is_generic and not is_near and not model.private)
    else:
        seller, is_hosted = TABLE_NAMES.get(spec.provider, spec.provider), True
    if not is_hosted and not written:
        return None
    # A deployment has a name of the operator's choosing, and the catalog says which model it is.
    offers = entry.served.items() if entry else ()
    known_as = [
        listed_as or model.catalog or "",
        *(offer.id for provider, offer in offers if provider not in ENGINES),
    ]
    if seller not in (None, "azure", "aws"):
        known_as = []
    names = () if "*" in spec.model else tuple(filter(None, (spec.model, *known_as)))
    offered = remote.offer.pricing if remote.offer else {}
    return ModelPricing(currency, written, names, seller, is_hosted, offered, table)


def writes_text(pricing: ModelPricing) -> bool:
    """A guess from the model's names, which is good enough to decide on a warning. False for a pattern."""
    return bool(pricing.names) and not re.search("embed|rerank", " ".join(pricing.names), re.IGNORECASE)


def listed_id(catalog_id: str) -> str | None:
    """What its provider calls a model that only the price table has, whose ID is `provider/name`."""
    provider, _, name = catalog_id.partition("/")
    listed = price_table().find(TABLE_NAMES.get(provider, provider), name) if name else None
    return name if listed and not listed.is_retired else None
