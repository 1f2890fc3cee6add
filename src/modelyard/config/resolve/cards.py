"""Merges a document's model card with the catalog's."""

from modelyard.config.catalog import CatalogModel
from modelyard.config.report import Report
from modelyard.config.resolve.capabilities import TASK_CAPABILITIES, split_capabilities
from modelyard.config.schema.models.cards import Modalities, ModelCard, billions_of_parameters
from modelyard.config.specs import Card

_FILE_MODALITIES = ("pdf", "document")


def resolve_card(own_card: ModelCard | None, entry: CatalogModel | None) -> Card:
    if own_card is None and entry is None:
        return Card()
    card = own_card or ModelCard.model_construct(name="")
    names = entry.capabilities if entry and card.capabilities is None else card.capabilities
    capabilities, labels = split_capabilities(names or ())
    if card.modalities is not None and card.capabilities is None:
        capabilities = _by_modalities(capabilities, card.modalities, is_built_in=entry is not None)
    size = card.param_size or (entry.size if entry else None)
    return Card(
        card.description,
        card.context_window_size or (entry.context if entry else None),
        card.max_output_tokens or (entry.max_output if entry else None),
        capabilities,
        labels | frozenset(card.tags),
        billions_of_parameters(size) if size else None,
        tuple(lora.name for lora in card.loras),
        truncate_inputs=card.truncate_inputs,
    )


def check_override(card: ModelCard, entry: CatalogModel, report: Report) -> None:
    """A card may narrow what a built-in one declares, but not add to it."""
    remedy = "Remove it, or leave out catalog to describe the model yourself."
    if added := split_capabilities(card.capabilities or ())[0] - split_capabilities(entry.capabilities)[0]:
        report.at("capabilities").error(f"the built-in card lacks {', '.join(sorted(added))}", remedy)
    for side in ("input", "output"):
        if added := _kinds(getattr(card.modalities, side, None) or ()) - set(getattr(entry, side)):
            report.at("modalities", side).error(f"the built-in card lacks {', '.join(sorted(added))}", remedy)


def _kinds(modalities: tuple[str, ...]) -> frozenset[str]:
    return frozenset("file" if each in _FILE_MODALITIES else each for each in modalities)


def _by_modalities(
    capabilities: frozenset[str], modalities: Modalities, *, is_built_in: bool
) -> frozenset[str]:
    for side, kinds in (("input", modalities.input), ("output", modalities.output)):
        if kinds is None:
            continue
        of_side = {each for each in TASK_CAPABILITIES if each.endswith("_input") == (side == "input")}
        named = {each for each in of_side if each.partition("_")[0] in _kinds(kinds)}
        capabilities = capabilities - (of_side - named) if is_built_in else capabilities | named | {"text"}
    return capabilities
