"""What a translation must know of a provider's backend, beyond its paths."""

from collections.abc import Collection

from modelyard.config import catalog
from modelyard.config.catalog import CatalogModel
from modelyard.config.resolve.capabilities import split_capabilities
from modelyard.config.resolve.reasoning import ReasoningControls
from modelyard.config.schema.models.cards import ModelCard
from modelyard.config.schema.models.providers import ProviderModel
from modelyard.protocols.quirks.target import Traits


def resolve_traits(
    provider: str,
    reasoning: ReasoningControls | None,
    model: ProviderModel,
    entry: CatalogModel | None,
    card: ModelCard | None,
    dialects: Collection[str],
) -> Traits:
    names = card.capabilities if card and card.capabilities is not None else entry and entry.capabilities
    declared = split_capabilities(names or ())[0]
    may_reason = reasoning is not None or not declared or any("reasoning" in each for each in declared)
    listed = catalog.Provider() if provider == "local" else catalog.providers()[provider]
    return Traits(
        listed.quirks,
        known_as(model),
        lacks_reasoning=not may_reason,
        efforts=reasoning.efforts_taken if reasoning else (),
        reasoning_off=reasoning.off_on_chat if reasoning else None,
        optional_fields=listed.optional_fields,
        most_stops=listed.most_stops,
        is_engine=listed.continues_raw_prompts and "completions" in dialects,
    )


def known_as(model: ProviderModel) -> str:
    return (model.catalog or "").partition("/")[2]
