"""`groups` and `matrix`, as each model's `swap_group` and `unloads`."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import combinations, islice
from typing import Any, NamedTuple

from modelyard.config.importing.llama_swap.macros import escaped
from modelyard.config.importing.source import Settings

Together = set[frozenset[str]]
Swapping = dict[str, dict[str, Any]]  # settings, by model

_MOST_SETS = 10_000
_MOST_CHECKS = 100_000


class _Group(NamedTuple):
    name: str
    members: list[str]
    swaps: bool = True
    is_exclusive: bool = True
    is_persistent: bool = False


def read_swapping(root: Settings, real_names: Mapping[str, str]) -> Swapping:
    """`real_names` gives the model for each name and alias."""
    routing = root.section("routing")
    router = routing.section("router")
    scheduler = routing.section("scheduler")
    scheduler.take("use")
    if scheduler.take("settings"):
        scheduler.lose("settings", "models load in the order in which they were asked for")
    holder, use = root, "matrix" if "matrix" in root else "group"
    if "groups" not in root and "matrix" not in root:
        holder, use = router.section("settings"), router.text("use") or "group"
    holder.take("groups" if use == "matrix" else "matrix")
    if use == "matrix":
        return _from_matrix(holder.section("matrix"), real_names)
    return _from_groups(holder.section("groups"), real_names)


def _from_groups(section: Settings, real_names: Mapping[str, str]) -> Swapping:
    groups, free = [], dict.fromkeys(real_names.values())
    for name in section:
        group, members = section.section(name), []
        for member in group.texts("members"):
            if member not in real_names:
                group.lose("members", f'there is no model "{member}"')
            elif real_names[member] in free:
                members.append(real_names[member])
                del free[real_names[member]]
        flags = (group.is_on(key) or key not in group for key in ("swap", "exclusive"))
        swaps, is_exclusive = flags
        groups.append(
            _Group(_unused(name, real_names), members, swaps, is_exclusive, group.is_on("persistent"))
        )
    groups.append(_Group(_unused("main", {*real_names, *(each.name for each in groups)}), [*free]))
    swapping: Swapping = {}
    for own in groups:
        others = (each for each in groups if each is not own and each.members and not each.is_persistent)
        unloads = [name for each in others for name in ([each.name] if each.swaps else each.members)]
        for member in own.members:
            swapping[member] = _settings(
                own.name if own.swaps else member, unloads if own.is_exclusive else []
            )
    return swapping


def _from_matrix(matrix: Settings, real_names: Mapping[str, str]) -> Swapping:
    variables, sets = matrix.section("vars"), matrix.section("sets")
    reader = _SetReader(sets, {name: variables.text(name) or "" for name in variables}, real_names)
    together = {each for name in sets for each in reader.named(name)}
    if matrix.take("evict_costs"):
        matrix.lose("evict_costs", "a load unloads only the models that share no set with it")
    models = [*dict.fromkeys(real_names.values())]
    beside = {name: set().union(*(each for each in together if name in each)) - {name} for name in models}
    if _allows_more(together):
        matrix.lose(
            "sets",
            "any models of which each two share a set may run together, even if no set holds them all",
            "To limit that, give each model its memory and set models.memory_budget.",
        )
    # Models with the same companions share no set, so they take turns in one group.
    alike: dict[frozenset[str], list[str]] = {}
    for name in models:
        alike.setdefault(frozenset(beside[name]), []).append(name)
    groups: dict[str, frozenset[str]] = {}
    for company, members in alike.items():
        groups[_group_name(members, company, {*real_names, *groups})] = company
    swapping: Swapping = {}
    for group, company in groups.items():
        unloads = [
            each for each, theirs in groups.items() if each != group and alike[theirs][0] not in company
        ]
        swapping |= {name: _settings(group, unloads) for name in alike[company]}
    return swapping


def _group_name(members: list[str], company: Collection[str], taken: Collection[str]) -> str:
    if company and len(members) == 1:
        return members[0]
    return _unused(members[0] if company else "alone", taken)


def _allows_more(together: Together) -> bool:
    """Gilmore's test: pairs describe the sets exactly if, for any three, one set holds all that two share."""
    trios = combinations(together, 3)
    shared = {(a & b) | (a & c) | (b & c) for a, b, c in islice(trios, _MOST_CHECKS)}
    return next(trios, None) is not None or not all(any(each <= one for one in together) for each in shared)


def _settings(group: str, unloads: list[str]) -> dict[str, Any]:
    return {"swap_group": escaped(group), "unloads": [*map(escaped, unloads)]}


def _unused(name: str, taken: Collection[str]) -> str:
    return _unused(f"{name}-group", taken) if name in taken else name


class _SetReader:
    """Expands expressions such as `(a | b) & +others`, where `&` binds tighter than `|`."""

    def __init__(self, sets: Settings, variables: dict[str, str], real_names: Mapping[str, str]) -> None:
        self._sets, self._variables, self._real_names = sets, variables, real_names
        self._read: dict[str, Together | None] = {}  # None while it is being read

    def named(self, name: str) -> Together:
        if name not in self._read:
            self._read[name] = None
            tokens = iter(re.findall(r"[&|()]|\+?[^\s&|()]+", self._sets.text(name) or ""))
            try:
                self._read[name] = self._expression(name, tokens, None)
            except (ValueError, RecursionError):
                remedy = f"Check its brackets, & and |, and that it gives at most {_MOST_SETS} combinations."
                self._sets.error(name, "this set cannot be read", remedy)
                self._read[name] = set()
        if (found := self._read[name]) is None:
            raise ValueError
        return found

    def _expression(self, name: str, tokens: Iterator[str], end: str | None) -> Together:
        choices: Together = set()
        product: Together = {frozenset()}
        while True:
            factor = self._operand(name, tokens)
            if len(choices) + len(product) * len(factor) > _MOST_SETS:
                raise ValueError
            product = {left | right for left in product for right in factor}
            if (operator := next(tokens, None)) == end:
                return choices | product
            if operator == "|":
                choices, product = choices | product, {frozenset()}
            elif operator != "&":
                raise ValueError

    def _operand(self, name: str, tokens: Iterator[str]) -> Together:
        token = next(tokens, ")")
        if token == "(":
            return self._expression(name, tokens, ")")
        if token.startswith("+") and token[1:] in self._sets:
            return self.named(token[1:])
        if token[0] in "&|)+":
            raise ValueError
        if (model := self._variables.get(token, token)) in self._real_names:
            return {frozenset([self._real_names[model]])}
        self._sets.lose(name, f'there is no model "{model}"')
        return {frozenset()}
