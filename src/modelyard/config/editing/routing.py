"""Adding, changing and removing decisions, their signals' rules and model groups in a document's tree."""

from collections.abc import Iterator
from typing import Any

from modelyard.base.problems import UserError
from modelyard.config.compat.older_shape import entries, section
from modelyard.config.editing.models import (
    ModelEditor,
    Tree,
    refuse_exposed_variables,
    rename,
    replace_item,
    restored,
)
from modelyard.config.editing.pairing import as_edited
from modelyard.config.schema.routing.recipes import DEFAULT_RECIPE
from modelyard.config.schema.routing.signals import SIGNAL_LISTS

# A rule of these kinds counts though no condition names it: a prompt that fits it best is kept from the rest.
_RIVALS = {"domain", "embedding", "preference", "language", "user_feedback", "fact_check", "modality"}


class DocumentEditor(ModelEditor):
    """In each `put`, `replaces` names what is changed, and None in place of the new value removes it."""

    def recipes(self) -> dict[str, Tree]:
        """Each recipe's owner of `routing`, by name."""
        return {DEFAULT_RECIPE: self.tree} | {str(it.get("name")): it for it in entries(self.tree, "recipes")}

    def put_decision(self, recipe: str, decision: Tree | None, replaces: str | None) -> None:
        decisions = self._routing(recipe).setdefault("decisions", [])
        _put(decisions, "decision", decision, replaces)
        if decision and replaces:
            algorithms = [each.get("algorithm") for each in entries(self._routing(recipe), "decisions")]
            rename(algorithms, replaces, decision.get("name"), {"decision"})

    def drop_rules_unused_since(self, before: Tree) -> None:
        """Removes each rule that a decision named in `before`, and that nothing in its recipe names now."""
        for recipe, was in DocumentEditor(before).recipes().items():
            routing = section(self.recipes().get(recipe, {}), "routing")
            signals = section(routing, "signals")
            for kind, name in set(_conditions(entries(section(was, "routing"), "decisions"))):
                key = SIGNAL_LISTS.get(kind, "")
                rule = next((it for it in entries(signals, key) if str(it.get("name")) == name), None)
                if rule and kind not in _RIVALS and not _mentions(routing, name, besides=rule):
                    signals[key].remove(rule)
                    if not signals[key]:
                        del signals[key]
                    if not signals:
                        del routing["signals"]

    def put_signal(self, recipe: str, kind: str, rule: Tree, replaces: str | None) -> None:
        if kind not in SIGNAL_LISTS:
            raise UserError(f'There is no signal "{kind[:200]}". Use one of: {", ".join(SIGNAL_LISTS)}.')
        signals = self._routing(recipe).setdefault("signals", {})
        _put(signals.setdefault(SIGNAL_LISTS[kind], []), f"{kind} rule", rule, replaces)

    def put_group(self, name: str, group: Tree | None, replaces: str | None) -> None:
        groups, old_name = section(self.tree, "model_groups"), replaces or name
        if (replaces or group is None) and old_name not in groups:
            raise UserError(f'The file has no group "{old_name[:200]}".')
        if group is not None and name != replaces and name in groups:
            raise UserError(f'Another group is named "{name[:200]}". Choose another name.')
        if group is None:
            del groups[old_name]
        else:
            new, old = as_edited(group), section(groups, old_name)
            refuse_exposed_variables({"name": name, "group": new}, {"name": old_name, "group": old})
            groups = groups | {old_name: restored(new, old)}
            self.tree["model_groups"] = {name if it == old_name else it: each for it, each in groups.items()}
        # A group may have the name of one of its models, and references then go on to that model.
        if old_name in (each.get("name") for each in entries(section(self.tree, "providers"), "models")):
            return
        if group is None:
            self.drop_references(old_name)
        elif name != old_name:
            self.rename_references(old_name, name)

    def _routing(self, recipe: str) -> Tree:
        if (owner := self.recipes().get(recipe)) is None:
            raise UserError(f'The file has no recipe "{recipe[:200]}".')
        routing: Tree = owner.setdefault("routing", {})
        return routing


def _conditions(value: Any) -> Iterator[tuple[str, str]]:
    """The type and the rule of each condition in some decisions."""
    if isinstance(value, list):
        for each in value:
            yield from _conditions(each)
    elif isinstance(value, dict):
        if "type" in value:
            yield str(value["type"]), str(value.get("name")).partition(":")[0]
        yield from _conditions([value.get("rules"), value.get("conditions")])


def _mentions(value: Any, name: str, besides: Tree) -> bool:
    """Whether anything but a decision's own name or a model's could be a reference to the rule."""
    if value is besides:
        return False
    if isinstance(value, list):
        return any(_mentions(each, name, besides) for each in value)
    if isinstance(value, dict):
        own = {"model", "name"} if "modelRefs" in value else {"model"}
        return _mentions([each for key, each in value.items() if key not in own], name, besides)
    return name in str(value).split(":")


def _put(items: list[Any], noun: str, new: Tree | None, replaces: str | None) -> None:
    old = next((each for each in items if replaces and str(section(each).get("name")) == replaces), None)
    if old is None and (replaces or new is None):
        raise UserError(f'The file has no {noun} that is written as "{(replaces or "")[:200]}".')
    if new is None:
        items.remove(old)
    else:
        refuse_exposed_variables(new, old or {})
        replace_item(items, old, restored(as_edited(new), old or {}))
