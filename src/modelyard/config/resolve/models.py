"""Resolves `providers.models` and their cards into ModelSpecs."""

from dataclasses import replace

from modelyard.config import catalog
from modelyard.config.catalog import CatalogModel
from modelyard.config.report import Report, choices
from modelyard.config.resolve.backends import resolve_backends
from modelyard.config.resolve.cards import check_override, resolve_card
from modelyard.config.resolve.prices import listed_id, resolve_pricing, writes_text
from modelyard.config.resolve.quality import Ratings
from modelyard.config.resolve.reasoning import ReasoningControls
from modelyard.config.resolve.traits import resolve_traits
from modelyard.config.schema.access import Listener
from modelyard.config.schema.document import Document
from modelyard.config.schema.models.cards import ModelCard
from modelyard.config.schema.models.providers import ProviderModel
from modelyard.config.schema.routing.model_ref import ModelRef
from modelyard.config.specs import Card, ModelSpec
from modelyard.kcpps.discovery import list_ids
from modelyard.protocols.quirks.reasoning import Family


def resolve_models(document: Document, report: Report) -> tuple[dict[str, ModelSpec], dict[str, Card]]:
    """The provider models, and the cards for `.kcpps` IDs. Also tells the findings which names exist."""
    findings = report.findings
    findings.has_nodes = document.cluster.role == "master"
    findings.models_folder = document.models.config_dir
    findings.local_ids = frozenset([*list_ids(*document.models.folders), *document.models.declared])
    card_names = {model.catalog or model.name for model in document.providers.models} | findings.local_ids
    card_names |= {lora.name for card in document.routing.model_cards for lora in card.loras}
    if findings.has_nodes:
        named = {card.name for card in document.routing.model_cards}
        findings.local_ids |= named - card_names - {model.name for model in document.providers.models}
        card_names |= findings.local_ids
    cards = _document_cards(document, card_names, report.at("routing", "modelCards"))
    ratings = Ratings(document.evaluation, card_names, report.at("evaluation"))
    models: dict[str, ModelSpec] = {}
    reasoning: dict[str, list[ReasoningControls]] = {}
    for index, model in enumerate(document.providers.models):
        place = report.at("providers", "models", index)
        if model.name in models:
            place.at("name").error(f'another model is named "{model.name}" too', "Rename one.")
        else:
            models[model.name], reasoning[model.name] = _resolve(model, cards, ratings, place)
            findings.add_model(model.name, models[model.name].card.loras)
    for ref, place in findings.sections.get(ModelRef, ()):
        _check_ref(ref, reasoning, place)
    if (default := document.providers.defaults.model) is not None and default not in document.model_groups:
        report.at("providers", "defaults", "model").check_model_name(default)
    described = cards.keys() | {record.model for record in document.evaluation.records}
    return models, {
        name: replace(resolve_card(cards.get(name), None), quality=ratings.quality(name, None, ()))
        for name in sorted(findings.local_ids & described)
    }


def _document_cards(document: Document, names: set[str], report: Report) -> dict[str, ModelCard]:
    catalog_ids = {model.name: model.catalog for model in document.providers.models if model.catalog}
    in_use = set(catalog_ids.values())
    cards: dict[str, ModelCard] = {}
    for index, card in enumerate(document.routing.model_cards):
        place = report.at(index, "name")
        if card.name in cards:
            place.error(f'another card is named "{card.name}" too', "Merge the two.")
        elif card.name in in_use and card.name in catalog.models():
            check_override(card, catalog.models()[card.name], report.at(index))
        elif card.name not in names and card.name in catalog_ids:
            place.error(
                f'"{card.name}" is the alias of a catalog model', f"Name the card {catalog_ids[card.name]}."
            )
        elif card.name not in names:
            place.strict(
                f'no model has the name or catalog ID "{card.name}"',
                report.guess(card.name, names) or "Remove the card.",
            )
        cards.setdefault(card.name, card)
    return cards


def _resolve(
    model: ProviderModel, cards: dict[str, ModelCard], ratings: Ratings, report: Report
) -> tuple[ModelSpec, list[ReasoningControls]]:
    """The model, and the reasoning controls that a decision's choice must suit."""
    card_name = model.catalog or model.name
    upstream = listed_id(model.catalog) if model.catalog and model.catalog not in catalog.models() else None
    if upstream:
        model = model.model_copy(
            update={"catalog": None, "provider_model_id": model.provider_model_id or upstream}
        )
    entry, family = _entry_and_family(model, report)
    if not model.backend_refs:
        is_served_here = bool(report.sections(Listener))
        if is_served_here or report.findings.gateway == "standalone":
            (report.strict if is_served_here else report.warning)(
                "this model has no backend, so it cannot answer",
                "Add backend_refs with a provider (`local` for a .kcpps file).",
            )
    backends = resolve_backends(model, entry, family, report)
    default_efforts: tuple[str | None, ...] = ("enabled", "disabled", "none")
    controls: list[ReasoningControls] = []
    if family is not None:
        controls = [each.reasoning for each in backends if each.reasoning] or [ReasoningControls(family)]
        is_off = family.default_mode == "disabled"
        default_efforts = ("disabled", "none") if is_off else (family.default, family.default_mode)

    own_card = cards.get(card_name)
    card = replace(resolve_card(own_card, entry), quality=ratings.quality(card_name, entry, default_efforts))
    offers = [each.offer for each in backends if each.offer]
    if entry and any(each.spec.origin is None for each in backends):
        # The .kcpps decides the window, and whether there is a vision projector.
        own = resolve_card(own_card, None)
        card = replace(card, stated_window=own.context_window, capabilities=own.capabilities)
    elif entry and offers and not (own_card and own_card.context_window_size):
        card = replace(card, stated_window=min(offer.context or entry.context for offer in offers))
    pricing = resolve_pricing(model, entry, backends, upstream)
    if pricing and (lost := pricing.lost_prices()):
        report.at("pricing").error(
            f"{' and '.join(lost)} would be 0, as the known prices are in USD and are not converted",
            f"Write {' and '.join(lost)} in {pricing.currency}, or remove currency and give prices in USD.",
        )
    elif pricing and writes_text(pricing) and (omitted := " and ".join(pricing.omitted_prices())):
        report.at("pricing").warning(
            f"the price table has no {omitted} for this model, so its costs would be too low, "
            "and keys with a budget cannot use it",
            f"Write {omitted}. Use 0 for what is free.",
        )
    if card.context_window is None and pricing and (listed := pricing.listed()):
        card = replace(card, listed_window=listed.context)
    specs = tuple(
        replace(
            each.spec,
            traits=resolve_traits(
                each.spec.provider, each.reasoning, model, entry, own_card, each.spec.paths
            ),
        )
        for each in backends
    )
    spec = ModelSpec(
        model.name,
        specs,
        card,
        model.reliability,
        pricing,
        model.private,
        model.parameters,
        not model.unlisted,
    )
    return spec, controls


def _entry_and_family(model: ProviderModel, report: Report) -> tuple[CatalogModel | None, Family | None]:
    if model.catalog is None:
        return None, model.reasoning.resolve() if model.reasoning else None
    if model.reasoning is not None:
        report.at("reasoning").error(
            "a catalog model takes its reasoning from the catalog", "Remove either reasoning or catalog."
        )
    entry = catalog.models().get(model.catalog)
    if entry is None:
        report.at("catalog").error(
            f'the catalog has no model "{model.catalog}"',
            f"{choices(model.catalog, catalog.models())} For an unlisted model, leave catalog out.",
        )
    return entry, catalog.families()[entry.family] if entry and entry.family else None


def _check_ref(ref: ModelRef, reasoning: dict[str, list[ReasoningControls]], report: Report) -> None:
    if not report.at("model").check_model_name(ref.model):
        return
    alias = report.findings.find_alias(ref.model)
    loras, controls = (report.findings.models[alias], reasoning[alias]) if alias else ((), [])
    if ref.lora_name is not None and ref.lora_name not in loras:
        report.at("lora_name").error(
            f'the card of "{ref.model}" lists no LoRA "{ref.lora_name}"',
            choices(ref.lora_name, loras) if loras else "Add it to the card's loras.",
        )
    for each in controls:
        each.check(ref, report)
    if controls:
        return
    remedy = "Give the model a catalog or a reasoning block under providers.models."
    if ref.reasoning_mode is not None:
        report.at("reasoning_mode").strict(f'"{ref.model}" has no reasoning family', remedy)
    elif ref.use_reasoning:
        report.at("use_reasoning").warning(
            f'"{ref.model}" has no reasoning family, so this has no effect', remedy
        )
