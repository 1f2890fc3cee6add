"""`evaluation`: benchmark measurements, and the indices that are worked out from them."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from modelyard.config.schema.section import EMPTY, Fraction, Section


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError("the first bound must be below the second. Write them as [low, high]")
    return bounds


Bounds = Annotated[tuple[float, float], AfterValidator(_ascending)]


class Point(Section):
    input: float
    output: float


class Normalization(Section):
    """How a measurement becomes a share from 0 to 1."""

    type: Literal["identity", "one_minus", "linear_clamp", "piecewise_linear", "logistic"]
    min: float = 0
    max: float = 1
    points: tuple[Point, ...] = ()
    k: float = 1
    x0: float = 0

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.min >= self.max:
            raise ValueError("min must be below max. Correct one")
        if self.type == "piecewise_linear" and len({point.input for point in self.points}) < 2:
            raise ValueError("piecewise_linear needs two points or more. List them as {input, output}")
        return self


class Metric(Section):
    id: str
    unit: str = ""
    direction: Literal["higher_is_better", "lower_is_better"] = "higher_is_better"
    range: Bounds = (0, 1)
    normalization: Normalization | None = None


class Described(Section):
    id: str
    display_name: str = ""
    description: str = ""


class Benchmark(Described):
    domain: str = ""
    source: str = ""
    default_profile: str = ""
    profiles: tuple[str | Described, ...] = ()
    metrics: tuple[Metric, ...]


class Component(Section):
    benchmark: str | None = None
    metric: str | None = None
    benchmark_profile: str | None = None
    benchmark_profiles: tuple[str, ...] = ()  # the first that was measured counts
    index: str | None = None
    weight: Annotated[float, Field(gt=0)] = 1
    normalization: Normalization | None = None


class MissingScores(Section):
    policy: Literal["require_all", "require_coverage", "reported_only"] = "require_all"
    minimum: Fraction = 1


class Index(Described):
    aggregation: Literal["weighted_mean"] = "weighted_mean"
    scale: Bounds = (0, 100)
    missing: MissingScores = EMPTY
    components: tuple[Component, ...]


class EvaluationRecord(Section):
    model: str
    benchmark: str
    metrics: dict[str, float]
    benchmark_profile: str | None = None
    reasoning_effort: str = ""
    source: str = ""
    measured_at: str = ""
    metadata: dict[str, Any] = Field(default_factory=dict)


class EvaluationSettings(Section):
    records: tuple[EvaluationRecord, ...] = ()
    benchmarks: tuple[Benchmark, ...] = ()
    indices: tuple[Index, ...] = ()
