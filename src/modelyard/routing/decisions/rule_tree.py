"""Rule trees in three-valued logic, over two integers.

Each distinct leaf of a recipe has one bit. A request's state is the bits known to be true and the bits
known to be false; a bit in neither is open, because its signal is unread or has failed. An operator
tests all of its leaves with a few masks, so a hundred decisions cost microseconds.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from modelyard.config.schema.routing.conditions import Condition
from modelyard.config.schema.routing.projections import ScoreInput
from modelyard.config.schema.routing.recipes import RecipeRouting


@dataclass(frozen=True, slots=True)
class RuleNode:
    """An AND, perhaps negated. OR is the negated AND of its negated children."""

    holding: int = 0  # leaves that must be true
    failing: int = 0  # leaves that must be false
    children: tuple["RuleNode", ...] = ()
    is_negated: bool = False

    def truth(self, true: int, false: int) -> bool | None:
        if false & self.holding or true & self.failing:
            return self.is_negated
        is_settled = true & self.holding == self.holding and false & self.failing == self.failing
        for child in self.children:
            truth = child.truth(true, false)
            if truth is False:
                return self.is_negated
            is_settled = is_settled and truth is True
        return (not self.is_negated) if is_settled else None

    def open_leaves(self, true: int, false: int) -> int:
        """The leaves that could still change the outcome."""
        if self.truth(true, false) is not None:
            return 0
        leaves = (self.holding | self.failing) & ~(true | false)
        for child in self.children:
            leaves |= child.open_leaves(true, false)
        return leaves

    def reasons(self, true: int, false: int) -> int:
        """The leaves to which a settled node owes its outcome."""
        all_hold = self.truth(true, false) is not self.is_negated
        leaves = self.holding | self.failing if all_hold else false & self.holding | true & self.failing
        for child in self.children:
            if child.truth(true, false) is all_hold:
                leaves |= child.reasons(true, false)
        return leaves

    def negated(self) -> "RuleNode":
        if self.holding.bit_count() + self.failing.bit_count() == 1 and not (
            self.children or self.is_negated
        ):
            return RuleNode(self.failing, self.holding)
        return RuleNode(self.holding, self.failing, self.children, not self.is_negated)


def _all_of(nodes: Iterable[RuleNode]) -> RuleNode:
    holding = failing = 0
    children: list[RuleNode] = []
    for node in nodes:
        if node.is_negated:
            children.append(node)
        else:
            holding |= node.holding
            failing |= node.failing
            children += node.children
    return RuleNode(holding, failing, tuple(children))


@dataclass(frozen=True, slots=True)
class Leaf:
    type: str
    name: str
    condition: Condition
    needs: frozenset[str]  # the types of signal that it depends on

    def __str__(self) -> str:
        return ":".join(filter(None, (self.type, self.name, self.condition.label)))


def each_bit(mask: int) -> Iterator[int]:
    while mask:
        bit = mask & -mask
        yield bit
        mask ^= bit


class RuleBook:
    """Compiles one recipe's trees, and notes which signals they use."""

    def __init__(self, routing: RecipeRouting) -> None:
        self.projections = routing.projections
        self.scores = {score.name: score for score in routing.projections.scores}
        self.mapping_of = routing.projections.mapping_of
        self.declared = {kind: frozenset(routing.signals.names(kind)) for kind in ("domain", "embedding")}
        self.leaves: dict[int, Leaf] = {}
        self.used: dict[str, set[str]] = defaultdict(set)
        self.measured: set[tuple[str, str]] = set()  # by type and name, those whose scores are read
        # Leaves that only ask whether a name matched, by type and name; and all the others.
        self.plain: dict[str, dict[str, int]] = defaultdict(dict)
        self.plain_of_type: dict[str, int] = defaultdict(int)
        self.derived = 0
        self.with_on_error = 0
        self.matching_on_error = 0
        self._bits: dict[object, int] = {}
        self._composers = {rule.name: rule.composer for rule in routing.signals.complexity if rule.composer}
        self._composed: dict[str, RuleNode] = {}
        self._matches: dict[tuple[str, str], RuleNode] = {}
        self._needs_of_score: dict[str, frozenset[str]] = {}

    @property
    def used_scores(self) -> Iterable[str]:
        return self._needs_of_score

    @property
    def used_outputs(self) -> list[str]:
        return [name for name, mapping in self.mapping_of.items() if mapping.source in self._needs_of_score]

    def tree(self, condition: Condition) -> RuleNode:
        if condition.type is not None and condition.name is not None:
            leaf = RuleNode(self._bit(condition.type, condition.name, condition))
            rule = condition.name.partition(":")[0]
            if condition.type != "complexity" or rule not in self._composers:
                return leaf
            self._composed[rule] = self.tree(self._composers[rule])
            return _all_of([leaf, self._composed[rule]])
        children = [self.tree(child) for child in condition.conditions]
        if condition.operator == "AND" or not (condition.operator or children):
            return _all_of(children)
        if condition.operator == "NOT":
            return children[0].negated()
        return _all_of(child.negated() for child in children).negated()

    def match_of(self, kind: str, name: str) -> RuleNode:
        """The tree that says whether a score's input matched."""
        if (kind, name) not in self._matches:
            self._matches[kind, name] = self.tree(Condition(type=kind, name=name))
        return self._matches[kind, name]

    def composes(self, level: str, true: int, false: int) -> bool:
        """Whether a complexity rule's composer, if it has one, lets `NAME:level` stand."""
        return self._composed.get(level.partition(":")[0], RuleNode()).truth(true, false) is True

    def _bit(self, kind: str, name: str, condition: Condition) -> int:
        predicate = condition.predicate and condition.predicate.model_dump_json()
        key = kind, name, condition.label, predicate, condition.on_error
        if key in self._bits:
            return self._bits[key]
        bit = self._bits[key] = 1 << len(self._bits)
        if kind == "projection":
            needs = self._score_needs(self.mapping_of[name].source)
        else:
            needs = frozenset([kind])
            # A partition's other members decide whether this one stays.
            rivals = (each.members for each in self.projections.partitions if name in each.members)
            self.used[kind].update([name], *(rivals if kind in self.declared else ()))
        self.leaves[bit] = Leaf(kind, name, condition, needs)
        if kind == "projection" or condition.label or condition.predicate:
            self.derived |= bit
            self.measured.add((kind, name))
        else:
            self.plain[kind][name] = self.plain[kind].get(name, 0) | bit
            self.plain_of_type[kind] |= bit
        if condition.on_error:
            self.with_on_error |= bit
        if condition.on_error == "match":
            self.matching_on_error |= bit
        return bit

    def _score_needs(self, name: str) -> frozenset[str]:
        if name not in self._needs_of_score:
            self._needs_of_score[name] = frozenset().union(*map(self._input_needs, self.scores[name].inputs))
        return self._needs_of_score[name]

    def _input_needs(self, source: ScoreInput) -> frozenset[str]:
        if source.type == "kb_metric":
            self.used["kb_metric"].add(source.kb)
            self.used.setdefault("kb", set())
            return frozenset(["kb"])
        if source.reads_score:
            return self._score_needs(source.name)
        if source.value_source not in (None, "binary"):
            self.measured.add((source.type, source.name))
        leaves = self.match_of(source.type, source.name).open_leaves(0, 0)
        return frozenset().union(*(self.leaves[bit].needs for bit in each_bit(leaves)))
