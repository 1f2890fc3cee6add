"""Checks that what a recipe's conditions, projections and graphs name is declared in that recipe."""

from collections.abc import Collection, Sequence

from modelyard.config.report import Report, choices
from modelyard.config.schema.access import Listener
from modelyard.config.schema.routing.conditions import Condition
from modelyard.config.schema.routing.decisions import Decision
from modelyard.config.schema.routing.graphs import AsksModel, SignalName
from modelyard.config.schema.routing.projections import Projections, ScoreInput
from modelyard.config.schema.routing.signals import SIGNAL_LISTS, Signals
from modelyard.config.schema.section import walk


def check_references(
    signals: Signals, projections: Projections, decisions: Sequence[Decision], report: Report
) -> None:
    references = _References(signals, projections, decisions)
    for index, decision in enumerate(decisions):
        for leaf, place in decision.rules.leaves(report.at("decisions", index, "rules")):
            references.check_leaf(leaf, place)
            if leaf.type == "decision" and (decision.private_only or decision.plugin("fast_response")):
                place.not_built("The decision signal", guards=True)
        references.check_graph(decision, report.at("decisions", index, "algorithm", "graph"))
    for index, rule in enumerate(signals.rules("complexity")):
        composer = rule.composer or Condition()
        for leaf, place in composer.leaves(report.at("signals", "complexity", index, "composer")):
            if leaf.type in ("complexity", "projection"):
                place.at("type").error(f"a composer cannot read {leaf.type}", "Test it in the decision.")
            else:
                references.check_leaf(leaf, place)
    for index, score in enumerate(projections.scores):
        for number, each in enumerate(score.inputs):
            references.check_input(each, report.at("projections", "scores", index, "inputs", number))
    members = [*references.names["domain"], *references.names["embedding"]]
    for index, partition in enumerate(projections.partitions):
        for number, member in enumerate(partition.members):
            place = report.at("projections", "partitions", index, "members", number)
            _check_name("domain or embedding rule", member, members, place)


class _References:
    def __init__(self, signals: Signals, projections: Projections, decisions: Sequence[Decision]) -> None:
        self._decisions = dict.fromkeys(each.name for each in decisions)
        self._signals, self._projections = signals, projections
        self.names = {kind: dict.fromkeys(signals.names(kind)) for kind in SIGNAL_LISTS}
        self.names["projection"] = dict.fromkeys(projections.mapping_of)

    def check_leaf(self, leaf: Condition, report: Report) -> None:
        if leaf.type is None or leaf.name is None:
            return
        self._check_signal(leaf.type, leaf.name, report)
        if leaf.type == "classifier":
            rule = next((it for it in self._signals.rules(leaf.type) if it.name == leaf.name), None)
            if leaf.label is None:
                report.error(
                    "a classifier condition needs a label", "Add label, and a predicate for its score."
                )
            elif rule is not None and rule.labels:
                _check_name("label", leaf.label, rule.labels, report.at("label"))

    def check_input(self, source: ScoreInput, report: Report) -> None:
        if source.type == "kb_metric":
            if not (source.kb and source.metric):
                report.error("a kb_metric input needs kb and metric", "Add both.")
        elif source.reads_score:
            scores = [score.name for score in self._projections.scores]
            _check_name("score", source.name, scores, report.at("name"))
        elif source.type == "complexity":
            rules = [rule.name for rule in self._signals.rules("complexity")]
            _check_name("complexity rule", source.name.partition(":")[0], rules, report.at("name"))
        else:
            self._check_signal(source.type, source.name, report)

    def check_graph(self, decision: Decision, report: Report) -> None:
        for part, place in walk(decision.algorithm.graph or (), report):
            if isinstance(part, SignalName):
                self._check_declared(part.type, part.name, place)
            elif isinstance(part, AsksModel) and part.decision and part.decision not in self._decisions:
                place.at("decision").error(
                    f'this recipe has no decision "{part.decision}"', choices(part.decision, self._decisions)
                )

    def _check_declared(self, kind: str, name: str, report: Report) -> None:
        if kind in self.names:
            _check_name(f"{kind} signal", name, self.names[kind], report.at("name"))
        else:
            _check_name("signal type", kind, self.names, report.at("type"))

    def _check_signal(self, kind: str, name: str, report: Report) -> None:
        self._check_declared(kind, name, report)
        listeners = report.sections(Listener)
        if kind == "authz" and listeners and not any(each.knows_users for each in listeners):
            report.strict(
                "no listener takes a caller's identity from headers, so this never matches",
                "Set identity: {trust_headers: true} on the listener behind your authenticating proxy.",
            )


def _check_name(what: str, name: str, known: Collection[str], report: Report) -> None:
    if name not in known:
        remedy = choices(name, known) if known else "Declare it in the same recipe."
        report.error(f'there is no {what} "{name}"', remedy)
