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
    *("idle_timeout", "first_byte_timeout"),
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
    idle_timeout: Duration | None = None
    per_try_timeout: Duration | None = None
    first_byte_timeout: Duration | None = None
    retry_count: Annotated[int, Field(ge=0, le=5)] | None = None
    retry_on: RetryConditions | None = None
    retriable_status_codes: tuple[Status, ...] = ()
    retry_back_off_base: PositiveDuration | None = None
    retry_back_off_max: PositiveDuration | None = None
    retry_after_max: Duration | None = None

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
    connect_timeout: PositiveDuration = 10.0
    retry_budget_percent: Annotated[float, Field(ge=0, le=100)] | None = None
    retry_budget_min_concurrency: Count | None = None
    consecutive_5xx: Count | None = None
    base_ejection_time: PositiveDuration = 30.0
    max_ejection_percent: Annotated[int, Field(ge=0, le=100)] = 50
    health_check_path: _HealthPath | None = None
    health_check_interval: PositiveDuration = 10.0
    health_check_timeout: PositiveDuration = 2.0

    def check(self, report: Report) -> None:
        super().check(report)
        if self.retriable_status_codes and "retriable-status-codes" not in split_conditions(self.retry_on):
            report.at("retriable_status_codes").warning(
                "these statuses are not retried", "Add retriable-status-codes to retry_on."
            )
        if self.first_byte_timeout and report.findings.gateway == "extproc":
            report.at("first_byte_timeout").error(
                "Envoy has no first-byte timeout", "Use per_try_timeout, or serve with --gateway standalone."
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
    cooldown_period: Duration | None = None
    half_open_probes: Annotated[int, Field(ge=1)] | None = None
    honor_retry_after: bool | None = Field(
        default=None, description="A failure with Retry-After opens the breaker at once, for that long."
    )
    when_open: Literal["skip", "try_last"] | None = Field(
        default=None, description="Whether a model with an open breaker is still tried once all others fail."
    )


class DecisionFallback(Section):
    """A decision's or a graph step's block."""

    version: Literal[1] = 1
    enabled: bool | None = None
    max_attempts: Annotated[int, Field(ge=1)] | None = None
    total_timeout: Duration | None = None
    per_attempt_timeout: Duration | None = None
    retryable_status_codes: tuple[Status, ...] | None = None

    def check(self, report: Report) -> None:
        if "circuit_breaker" in (self.model_extra or ()):
            report.at("circuit_breaker").error(
                "the circuit breaker belongs to the backends",
                "Set it in the recipe's or the global fallback.",
            )


class Fallback(DecisionFallback):
    """A recipe's block, or the global one."""

    circuit_breaker: CircuitBreaker | None = None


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
