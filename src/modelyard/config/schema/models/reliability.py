"""Timeouts, retries, endpoint health and fallback, as the document sets them. None means not set."""

from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from modelyard.base.problems import nearest
from modelyard.config.report import Report
from modelyard.config.schema.section import DURATION_PATTERN, Duration, Section, shaped

DEFAULT_BACK_OFF_BASE = 0.025
DEFAULT_FALLBACK_TOTAL_TIMEOUT = 30.0

RetryCondition = Literal[
    "5xx",
    "gateway-error",
    "reset",
    "connect-failure",
    "refused-stream",
    "retriable-status-codes",
    "retriable-4xx",
    "reset-before-request",
    "envoy-ratelimited",
]
# Envoy knows these too, but they concern gRPC, HTTP/3 or settings that the document does not have.
_IDLE_CONDITIONS = (
    *("retriable-headers", "http3-post-connect-failure"),
    *("cancelled", "deadline-exceeded", "internal", "resource-exhausted", "unavailable"),
)
_STANDALONE_ONLY = (
    *("idle_timeout", "first_byte_timeout", "stream_timeout"),
    *("retry_back_off_base", "retry_back_off_max", "retry_after_max"),
)


def split_conditions(text: str | None) -> list[str]:
    return [word.strip() for word in (text or "").split(",") if word.strip()]


def _known_conditions(text: str) -> str:
    known = get_args(RetryCondition)
    for word in split_conditions(text):
        if word not in known and word not in _IDLE_CONDITIONS:
            hint = nearest(word, known) or ", ".join(known)
            raise ValueError(f'"{word}" is not a retry condition. Use {hint}')
    return text


def _joined(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list) else value


RetryConditions = Annotated[str, BeforeValidator(_joined), AfterValidator(_known_conditions)]
Status = Annotated[int, Field(ge=100, le=599)]
_HealthPath = Annotated[str, shaped(r"^(/[!-~]*)?$", "this is not a path. Write one such as /health")]
Count = Annotated[int, Field(ge=0, lt=2**31)]  # Envoy and Kubernetes hold these in 32 bits
PositiveDuration = Annotated[
    Duration,
    Field(gt=0),
    WithJsonSchema({"type": "string", "pattern": DURATION_PATTERN, "allOf": [{"pattern": "[1-9]"}]}),
]


class CallLimits(Section):
    """The timeout and retry fields, which a provider model and a decision both have."""

    total_timeout: Duration | None = None
    """The time limit for all attempts and the whole streamed answer; `0s` is none. Default: the listener's
    `timeout`."""
    idle_timeout: Duration | None = None
    """The longest wait for more of a response that has started; `0s` is no limit. Default: the listener's
    `timeout`. With no timeout set anywhere, 300 s of silence ends a call to a provider."""
    per_try_timeout: Duration | None = None
    """The time limit for each attempt, until its response headers arrive. Default: none."""
    first_byte_timeout: Duration | None = None
    """The time limit for each attempt, until the first byte of its body. Default: none. Envoy does not
    support it."""
    stream_timeout: Duration | None = None
    """As `first_byte_timeout`, but only where the client asks for a stream, so it can be much shorter."""
    retry_count: Annotated[int, Field(ge=0, le=5)] | None = None
    """How many times a failed attempt is retried, on another replica if there is one. Default: 0."""
    retry_on: RetryConditions | None = None
    """The failures to retry, separated by commas: `5xx`, `gateway-error` (502, 503, 504, 529), `reset`,
    `connect-failure`, `reset-before-request`, `refused-stream`, `retriable-4xx` (409),
    `retriable-status-codes` and `envoy-ratelimited`. The first three include connect failures, resets and
    timeouts. Default: `connect-failure,refused-stream`."""
    retriable_status_codes: tuple[Status, ...] = ()
    """The statuses to retry, when `retry_on` has `retriable-status-codes`."""
    retry_back_off_base: PositiveDuration | None = None
    """The first retry waits a random time up to this, and the bound doubles with each further retry. Default:
    `25ms`."""
    retry_back_off_max: PositiveDuration | None = None
    """The longest back-off between retries. Default: ten times `retry_back_off_base`."""
    retry_after_max: Duration | None = None
    """Before a retry, wait 1 to 1.5 times what the backend's `Retry-After` asks for, but no longer than this.
    Unset, that header is not followed."""

    def check(self, report: Report) -> None:
        base = self.retry_back_off_base or DEFAULT_BACK_OFF_BASE
        if self.retry_back_off_max is not None and self.retry_back_off_max < base:
            report.at("retry_back_off_max").error(f"it is below retry_back_off_base ({base}s)", "Raise it.")
        for word in split_conditions(self.retry_on):
            if word in _IDLE_CONDITIONS:
                report.at("retry_on").not_built(f"The condition {word}")


class Reliability(CallLimits):
    """A provider model's block."""

    lb_policy: Literal["round_robin", "least_request", "prefix_affinity"] = "round_robin"
    """How a replica is picked. `round_robin` follows the weights. `least_request` takes the one with the
    fewest requests in flight for its weight. `prefix_affinity` keeps a conversation on the replica that has
    its prompt cached, until that one has 1.5 times the others' load plus four requests."""
    connect_timeout: PositiveDuration = 10.0
    """The time limit for opening a connection, TLS included. Running out counts as a connect failure. If one
    of a host's addresses is silent for 250 ms, the next is tried beside it."""
    retry_budget_percent: Annotated[float, Field(ge=0, le=100)] | None = None
    """Limit concurrent retries to this share of the requests in flight. Use 100 if a replica that dies must
    cost no request. Default: 20 if `retry_budget_min_concurrency` is set; with neither, three retries run at
    once."""
    retry_budget_min_concurrency: Count | None = None
    """How many retries may run at once, however few requests are in flight. Default: 3."""
    consecutive_5xx: Count | None = None
    """Eject a replica after this many failures in a row. It needs two or more replicas. Unset, none is
    ejected."""
    base_ejection_time: PositiveDuration = 30.0
    """How long a replica is ejected for. Each ejection in a row adds this much again, up to 300 s, and ten
    seconds back in rotation forgive one."""
    max_ejection_percent: Annotated[int, Field(ge=0, le=100)] = 50
    """The largest share of the replicas that may be ejected at once."""
    health_check_path: _HealthPath | None = None
    """A path to `GET` on each replica, without credentials. Anything but 200 takes the replica out, and one
    200 brings it back. Unset, there are no checks."""
    health_check_interval: PositiveDuration = 10.0
    """The time between health checks of a replica."""
    health_check_timeout: PositiveDuration = 2.0
    """A health check fails if it takes longer than this."""

    def check(self, report: Report) -> None:
        super().check(report)
        if self.retriable_status_codes and "retriable-status-codes" not in split_conditions(self.retry_on):
            report.at("retriable_status_codes").warning(
                "these statuses are not retried", "Add retriable-status-codes to retry_on."
            )
        for key in ("first_byte_timeout", "stream_timeout"):
            if getattr(self, key) and report.findings.gateway == "extproc":
                report.at(key).error(
                    "Envoy has no first-byte timeout",
                    "Use per_try_timeout, or serve with --gateway standalone.",
                )


class DecisionReliability(CallLimits):
    """A decision's block, which overrides the provider model's."""

    def check(self, report: Report) -> None:
        super().check(report)
        for key in (self.model_extra or {}).keys() & Reliability.model_fields.keys():
            report.at(key).warning(
                "this belongs to the backends, and has no effect here", "Move it to the provider model."
            )
        for key in _STANDALONE_ONLY:
            if report.findings.gateway == "extproc" and getattr(self, key) is not None:
                report.at(key).error(
                    "Envoy cannot apply this to a single request",
                    "Move it to the provider model, or serve with --gateway standalone.",
                )


class CircuitBreaker(Section):
    consecutive_failures: Annotated[int, Field(ge=1)] | None = None
    """Skip a model after this many failures in a row: a 5xx, or a 401, 402, 408 or 429 that is listed as
    retryable. Default: 3."""
    cooldown_period: Duration | None = None
    """How long the model is skipped before it is tried again. Default: `30s`."""
    half_open_probes: Annotated[int, Field(ge=1)] | None = None
    """How many trial requests may reach the model at once after the cooldown. Default: 1."""
    honor_retry_after: bool | None = None
    """Open the breaker at once when a failure has `Retry-After`, for as long as that asks. Default: false."""
    when_open: Literal["skip", "try_last"] | None = None
    """`try_last` still tries such a model once all others have failed. With `skip`, the default, it is tried
    only if every candidate's breaker is open."""


class DecisionFallback(Section):
    """A decision's or a graph step's block."""

    version: Literal[1] = 1
    """The version of this block's format. It may be left out."""
    enabled: bool | None = None
    """Try the decision's next model when one fails before its answer starts. Default: false."""
    max_attempts: Annotated[int, Field(ge=1)] | None = None
    """How many models are tried, the first included. Each has its own retries. Default: 3."""
    total_timeout: Duration | None = None
    """The time limit for all models together, until a response starts. Default: `30s`, which does not apply
    to local models."""
    per_attempt_timeout: Duration | None = None
    """The time limit for each model, until its response starts; at most `total_timeout`. Default: `10s`,
    which does not apply to local models."""
    retryable_status_codes: tuple[Status, ...] | None = None
    """The statuses that move on to the next model. No response counts as 503, a timeout as 504 and 529 as
    503. A prompt that is too long always moves on. Default: 502, 503 and 504."""

    def check(self, report: Report) -> None:
        if "circuit_breaker" in (self.model_extra or ()):
            report.at("circuit_breaker").error(
                "the circuit breaker belongs to the backends",
                "Set it in the recipe's or the global fallback.",
            )


class Fallback(DecisionFallback):
    """A recipe's block, or the global one."""

    circuit_breaker: CircuitBreaker | None = None
    """When to skip a model that keeps failing."""


def check_fallback_layers(report: Report, *layers: DecisionFallback | None) -> None:
    """Check the result of merging the layers, which are given most specific first."""
    total, per_attempt = (
        next((value for layer in layers if (value := getattr(layer, key, None)) is not None), None)
        for key in ("total_timeout", "per_attempt_timeout")
    )
    total = DEFAULT_FALLBACK_TOTAL_TIMEOUT if total is None else total
    if total and per_attempt and per_attempt > total:
        report.error(
            f"per_attempt_timeout ({per_attempt:g}s) exceeds total_timeout ({total:g}s)",
            "Raise total_timeout.",
        )
