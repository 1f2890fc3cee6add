"""Maps the older shape of a v0.3 document onto the present one, for loading and for `config migrate`.

The tree is not validated yet: whatever is not as expected is left for validation to report.
"""

from collections.abc import Iterator
from typing import Any, Protocol

from modelyard.config import catalog
from modelyard.config.catalog import OPERATOR_RATING

_USUAL_LEVELS = ("low", "medium", "high")
_CACHE_PLUGINS = ("semantic-cache", "semantic_cache", "response-cache")


class Editor(Protocol):
    """Changes keys, keeping what a tree holds beside its values: lines, or comments."""

    def rename(self, mapping: Any, old: str, new: str) -> None: ...

    def remove(self, mapping: Any, key: str) -> Any: ...


def section(node: Any, *keys: str) -> Any:
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def entries(node: Any, key: str) -> list[Any]:
    value = node.get(key)
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def decision_entries(tree: Any, key: str) -> Iterator[Any]:
    for owner in (tree, *entries(tree, "recipes")):
        for decision in entries(section(owner, "routing"), "decisions"):
            yield from entries(decision, key)


def modernize(tree: Any, editor: Editor) -> bool:
    """Edit the tree in place. Returns whether it was of the older shape."""
    if not _is_older(tree):
        return False
    defaults = section(tree, "providers", "defaults")
    _move(editor, defaults, "default_model", "model")
    _move(editor, defaults, "default_reasoning_effort", "reasoning_effort")
    _move(editor, tree, "evaluation_catalog", "evaluation")
    _move(editor, section(tree, "global", "stores"), "semantic_cache", "response_cache")
    for plugin in decision_entries(tree, "plugins"):
        if plugin.get("type") in _CACHE_PLUGINS:
            plugin["type"] = "response_cache"
    models = entries(section(tree, "providers"), "models")
    _inline_families(tree, models, editor)
    for model in models:
        _name_providers(model, editor, has_listeners=bool(tree.get("listeners")))
    catalog_ids = {str(model.get("name")): model["catalog"] for model in models if "catalog" in model}
    for card in entries(section(tree, "routing"), "modelCards"):
        if str(card.get("name")) in catalog_ids:
            card["name"] = catalog_ids[str(card.get("name"))]
        _move_measurements(tree, card, editor)
    return True


def _is_older(tree: Any) -> bool:
    models = entries(section(tree, "providers"), "models")
    older_keys = (
        ([tree], {"evaluation_catalog"}),
        (
            [section(tree, "providers", "defaults")],
            {"default_model", "default_reasoning_effort", "reasoning_families"},
        ),
        (models, {"reasoning_family"}),
        ([ref for model in models for ref in entries(model, "backend_refs")], {"type"}),
        (entries(section(tree, "routing"), "modelCards"), {"quality_score", "evaluations"}),
        ([section(tree, "global", "stores")], {"semantic_cache"}),
    )
    return any(key in node for nodes, keys in older_keys for node in nodes for key in keys) or any(
        plugin.get("type") in _CACHE_PLUGINS for plugin in decision_entries(tree, "plugins")
    )


def _move(editor: Editor, mapping: Any, old: str, new: str) -> None:
    if old in mapping and mapping.get(new) is not None:
        editor.remove(mapping, old)
    elif old in mapping:
        editor.rename(mapping, old, new)


def _inline_families(tree: Any, models: list[Any], editor: Editor) -> None:
    defaults = section(tree, "providers", "defaults")
    defined = (
        section(editor.remove(defaults, "reasoning_families")) if "reasoning_families" in defaults else {}
    )
    written = [ref.get("reasoning_effort") for ref in decision_entries(tree, "modelRefs")]
    efforts = [str(each) for each in (*_USUAL_LEVELS, defaults.get("reasoning_effort"), *written) if each]
    for model in models:
        name = model.get("reasoning_family")
        if "reasoning_family" in model and (not name or "catalog" in model or model.get("reasoning")):
            editor.remove(model, "reasoning_family")
        elif name:
            editor.rename(model, "reasoning_family", "reasoning")
            family = dict(section(defined, str(name))) or {"family": name}
            if str(family.get("type")).endswith("reasoning_effort") and "levels" not in family:
                family |= {"levels": list(dict.fromkeys(efforts)), "default": "medium"}
            model["reasoning"] = family


def _name_providers(model: Any, editor: Editor, *, has_listeners: bool) -> None:
    speaks_messages = model.get("api_format") == "anthropic"
    if speaks_messages and has_listeners and not model.get("backend_refs"):
        model["backend_refs"] = [{"provider": "anthropic"}]
    for ref in entries(model, "backend_refs"):
        if "type" in ref and str(ref["type"]) not in catalog.providers():
            editor.remove(ref, "type")  # such as `chat`
        _move(editor, ref, "type", "provider")
        if speaks_messages and not ref.get("provider"):
            ref["provider"] = "anthropic-compatible"


def _move_measurements(tree: Any, card: Any, editor: Editor) -> None:
    records = [{"model": card.get("name"), **each} for each in entries(card, "evaluations")]
    if "evaluations" in card:
        editor.remove(card, "evaluations")
    if "quality_score" in card and (score := editor.remove(card, "quality_score")) is not None:
        records.append({"model": card.get("name"), "benchmark": OPERATOR_RATING, "metrics": {"score": score}})
    if records:
        evaluation = tree["evaluation"] = tree.get("evaluation") or {}
        if isinstance(evaluation, dict) and isinstance(evaluation.get("records") or [], list):
            evaluation["records"] = evaluation.get("records") or []
            evaluation["records"] += records
