"""`routing.projections`: signals combined into scores, and scores cut into named bands."""

from graphlib import CycleError, TopologicalSorter
from typing import Literal

from pydantic import Field

from modelyard.config.report import Report, choices
from modelyard.config.schema.routing.conditions import Bounds
from modelyard.config.schema.section import EMPTY, Section, check_unique


class Partition(Section):
    name: str
    """A label that tells this partition from the others."""
    semantics: Literal["exclusive", "softmax_exclusive"] = "exclusive"
    """`softmax_exclusive` also replaces the winner's confidence with its softmax share among the members that
    matched."""
    temperature: float = Field(default=1, ge=0)
    """For `softmax_exclusive`, the softmax temperature; 0 counts as 1."""
    members: tuple[str, ...] = Field(min_length=1)
    """Names of domain or embedding rules. Of those that match, only the most confident stays matched."""
    default: str | None = None
    """The member that matches when none does."""

    def check(self, report: Report) -> None:
        if self.default and self.default not in self.members:
            report.at("default").error(
                f'"{self.default}" is not a member', choices(self.default, self.members)
            )


class ScoreInput(Section):
    type: str
    """The kind of signal, as in a condition. `projection` reads another score, and `kb_metric` a knowledge
    base's metric."""
    name: str = ""
    """The signal rule, or the other score, to read."""
    weight: float
    """What the value is multiplied by. It may be negative."""
    value_source: Literal["binary", "confidence", "raw", "score"] | None = None
    """`binary`, the default for a signal, gives `match` or `miss`. `confidence` gives the confidence of a
    match, else 0. `raw` and `score` give the measured value."""
    match: float = 1
    """For `binary`, the value when the rule matches; 0 counts as 1."""
    miss: float = 0
    """For `binary`, the value when the rule does not match."""
    kb: str = ""
    """For `kb_metric`, the name of the knowledge base."""
    metric: str = ""
    """For `kb_metric`, one of the knowledge base's `metrics`, or `best_score` or `best_matched_score`."""

    @property
    def reads_score(self) -> bool:
        return self.type == "projection" and self.value_source in (None, "score", "raw")


class Score(Section):
    name: str
    """The name by which mappings and other scores read this one."""
    method: Literal["weighted_sum"] = "weighted_sum"
    """How the inputs are combined."""
    inputs: tuple[ScoreInput, ...]
    """The signals to add up, each with its weight."""


class Calibration(Section):
    method: Literal["sigmoid_distance"] = "sigmoid_distance"
    """The confidence is a sigmoid of the score's distance from the band's nearest bound."""
    slope: float = Field(default=12, gt=0)
    """How quickly the confidence rises with that distance."""


class Band(Bounds):
    name: str
    """The name that a condition of type `projection` tests. It must be unique across mappings."""


class ScoreMapping(Section):
    name: str
    """A label that tells this mapping from the others."""
    source: str
    """The name of the score to divide into bands."""
    method: Literal["threshold_bands", "multi_emit"] = "threshold_bands"
    """`threshold_bands` emits the first output whose bounds hold. `multi_emit` emits all of them."""
    calibration: Calibration = EMPTY
    """How an output's confidence is computed."""
    outputs: tuple[Band, ...]
    """The named bands, each with bounds on the score."""


class Projections(Section):
    partitions: tuple[Partition, ...] = ()
    """Sets of rules of which only one may match at a time."""
    scores: tuple[Score, ...] = ()
    """Weighted sums of signals."""
    mappings: tuple[ScoreMapping, ...] = ()
    """Named ranges of a score, which conditions can test."""

    @property
    def mapping_of(self) -> dict[str, ScoreMapping]:
        """By the name of each output."""
        return {band.name: mapping for mapping in self.mappings for band in mapping.outputs}

    def check(self, report: Report) -> None:
        scores, mapping_of = [score.name for score in self.scores], self.mapping_of
        check_unique(scores, report.at("scores"))
        for index, mapping in enumerate(self.mappings):
            place = report.at("mappings", index)
            if mapping.source not in scores:
                place.at("source").error(
                    f'there is no score "{mapping.source}"', choices(mapping.source, scores)
                )
            check_unique([band.name for band in mapping.outputs], place.at("outputs"))
            for band in mapping.outputs:
                if mapping_of[band.name] is not mapping:
                    place.at("outputs").error(f'another mapping also emits "{band.name}"', "Rename one.")
        sources = {name: mapping.source for name, mapping in mapping_of.items()}
        reads = {
            score.name: [
                each.name if each.reads_score else sources.get(each.name, "")
                for each in score.inputs
                if each.type == "projection"
            ]
            for score in self.scores
        }
        try:
            TopologicalSorter(reads).prepare()
        except CycleError as cycle:
            report.at("scores").error(
                f"scores read each other: {' > '.join(cycle.args[1])}", "Break the cycle."
            )
