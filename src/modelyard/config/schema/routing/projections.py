"""`routing.projections`: signals combined into scores, and scores cut into named bands."""

from graphlib import CycleError, TopologicalSorter
from typing import Literal

from pydantic import Field

from modelyard.config.report import Report, choices
from modelyard.config.schema.routing.conditions import Bounds
from modelyard.config.schema.section import EMPTY, Section, check_unique


class Partition(Section):
    name: str
    semantics: Literal["exclusive", "softmax_exclusive"] = "exclusive"
    temperature: float = Field(default=1, ge=0)
    members: tuple[str, ...] = Field(min_length=1)
    default: str | None = None

    def check(self, report: Report) -> None:
        if self.default and self.default not in self.members:
            report.at("default").error(
                f'"{self.default}" is not a member', choices(self.default, self.members)
            )


class ScoreInput(Section):
    type: str
    name: str = ""
    weight: float
    value_source: Literal["binary", "confidence", "raw", "score"] | None = None
    match: float = 1
    miss: float = 0
    kb: str = ""
    metric: str = ""

    @property
    def reads_score(self) -> bool:
        return self.type == "projection" and self.value_source in (None, "score", "raw")


class Score(Section):
    name: str
    method: Literal["weighted_sum"] = "weighted_sum"
    inputs: tuple[ScoreInput, ...]


class Calibration(Section):
    method: Literal["sigmoid_distance"] = "sigmoid_distance"
    slope: float = Field(default=12, gt=0)


class Band(Bounds):
    name: str


class ScoreMapping(Section):
    name: str
    source: str
    method: Literal["threshold_bands", "multi_emit"] = "threshold_bands"
    calibration: Calibration = EMPTY
    outputs: tuple[Band, ...]


class Projections(Section):
    partitions: tuple[Partition, ...] = ()
    scores: tuple[Score, ...] = ()
    mappings: tuple[ScoreMapping, ...] = ()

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
