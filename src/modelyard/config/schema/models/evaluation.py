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
    """A measured value."""
    output: float
    """The score, from 0 to 1, that this value maps to."""


class Normalization(Section):
    """How a measurement becomes a share from 0 to 1."""

    type: Literal["identity", "one_minus", "linear_clamp", "piecewise_linear", "logistic"]
    """The mapping: the value itself, 1 minus it, a line from `min` to `max`, lines through `points`, or a
    logistic curve. The result is clamped to the range 0 to 1."""
    min: float = 0
    """For `linear_clamp`, the value that scores 0."""
    max: float = 1
    """For `linear_clamp`, the value that scores 1."""
    points: tuple[Point, ...] = ()
    """For `piecewise_linear`, two or more points to interpolate between."""
    k: float = 1
    """For `logistic`, the steepness of the curve."""
    x0: float = 0
    """For `logistic`, the value that scores 0.5."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.min >= self.max:
            raise ValueError("min must be below max. Correct one")
        if self.type == "piecewise_linear" and len({point.input for point in self.points}) < 2:
            raise ValueError("piecewise_linear needs two points or more. List them as {input, output}")
        return self


class Metric(Section):
    id: str
    """The name that records and index components use for this metric."""
    unit: str = ""
    """What the value is measured in. For reference only."""
    direction: Literal["higher_is_better", "lower_is_better"] = "higher_is_better"
    """Which end of `range` is best. It is ignored when there is a normalization."""
    range: Bounds = (0, 1)
    """The lowest and highest possible value, as `[low, high]`. A record outside it is refused."""
    normalization: Normalization | None = None
    """How a value becomes a score from 0 to 1. Default: its position in `range`."""


class Described(Section):
    id: str
    """The name that other entries refer to, such as `acme/support@1.0.0`."""
    display_name: str = ""
    """A readable name. For reference only."""
    description: str = ""
    """A note for people who read the config."""


class Benchmark(Described):
    domain: str = ""
    """The subject that the benchmark tests. For reference only."""
    source: str = ""
    """Where the benchmark is published. For reference only."""
    default_profile: str = ""
    """The profile of records and index components that name none."""
    profiles: tuple[str | Described, ...] = ()
    """The ways in which the benchmark can be run, such as with or without tools. For reference only."""
    metrics: tuple[Metric, ...]
    """The values that a run of the benchmark measures."""


class Component(Section):
    benchmark: str | None = None
    """The ID of the benchmark to read. Set this and `metric`, or else `index`."""
    metric: str | None = None
    """Which of the benchmark's metrics to read."""
    benchmark_profile: str | None = None
    """The profile whose measurement counts. Default: the benchmark's `default_profile`."""
    benchmark_profiles: tuple[str, ...] = ()
    """Several profiles in place of `benchmark_profile`. The first that was measured counts."""
    index: str | None = None
    """The ID of another index to read, in place of a benchmark."""
    weight: Annotated[float, Field(gt=0)] = 1
    """This component's weight in the mean, relative to the others."""
    normalization: Normalization | None = None
    """How the value becomes a score from 0 to 1. Default: as the metric says."""


class MissingScores(Section):
    policy: Literal["require_all", "require_coverage", "reported_only"] = "require_all"
    """A model gets the index only if it has all the components, at least `minimum` of their weight
    (`require_coverage`), or any of them (`reported_only`)."""
    minimum: Fraction = 1
    """For `require_coverage`, the share of the components' total weight that must be measured."""


class Index(Described):
    aggregation: Literal["weighted_mean"] = "weighted_mean"
    """How the components are combined."""
    scale: Bounds = (0, 100)
    """The index of the worst and of the best possible model, as `[low, high]`."""
    missing: MissingScores = EMPTY
    """What happens when a model lacks a measurement for some component."""
    components: tuple[Component, ...]
    """The benchmarks and other indices that are averaged."""


class EvaluationRecord(Section):
    model: str
    """The name of the card of the model that was measured."""
    benchmark: str
    """The ID of a built-in benchmark or one under `evaluation.benchmarks`. For your own rating, use
    `vllm-sr/operator-rating@1.0.0` with a `score` from 0 to 1."""
    metrics: dict[str, float]
    """The measured values, by metric ID."""
    benchmark_profile: str | None = None
    """The way in which the benchmark was run. Default: its `default_profile`."""
    reasoning_effort: str = ""
    """The reasoning effort of the run. The record counts only when the model is used at that effort."""
    source: str = ""
    """Where the measurement comes from. For reference only."""
    measured_at: str = ""
    """When the measurement was made. For reference only."""
    metadata: dict[str, Any] = Field(default_factory=dict)
    """Any further details of the run. For reference only."""


class EvaluationSettings(Section):
    records: tuple[EvaluationRecord, ...] = ()
    """Benchmark results for your models, added to those in the catalog."""
    benchmarks: tuple[Benchmark, ...] = ()
    """Your own benchmarks, which records and indices can name."""
    indices: tuple[Index, ...] = ()
    """Your own quality scores, each a weighted mean of benchmarks. `multi_factor` can rank by one."""
