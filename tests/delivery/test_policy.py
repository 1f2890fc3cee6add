import random
from types import SimpleNamespace

import pytest

from modelyard.config.schema.models.reliability import (
    DecisionFallback,
    DecisionReliability,
    Fallback,
    Reliability,
)
from modelyard.delivery.failure import AttemptFailed, Cause
from modelyard.delivery.plan import merge_fallback
from modelyard.delivery.policy import merge_policy, retry_slots
from modelyard.delivery.timing.deadlines import AttemptProgress, Deadline, Timeouts
from modelyard.protocols.errors import GatewayError

NO_RESPONSE = {Cause.CONNECT, Cause.RESET_BEFORE_REQUEST, Cause.RESET, Cause.TRY_TIMEOUT}
STATUSES = (400, 404, 408, 409, 429, 500, 501, 502, 503, 504, 529)


def policy(decision=None, **model):
    return merge_policy(Reliability(**model), None if decision is None else DecisionReliability(**decision))


def failure(what, headers=None):
    if isinstance(what, Cause):
        return AttemptFailed(what, GatewayError(503, None, ""))
    return AttemptFailed(Cause.STATUS, GatewayError(what, None, ""), headers)


def retried(policy):
    causes = [cause for cause in Cause if cause is not Cause.STATUS]
    return {what for what in (*causes, *STATUSES) if policy.retries(failure(what))}


@pytest.mark.parametrize(
    ("retry_on", "expected"),
    [
        (None, {Cause.CONNECT}),
        ("5xx", NO_RESPONSE | {500, 501, 502, 503, 504, 529}),
        ("gateway-error", NO_RESPONSE | {502, 503, 504, 529}),
        ("reset", NO_RESPONSE),
        ("connect-failure", {Cause.CONNECT}),
        ("reset-before-request", {Cause.CONNECT, Cause.RESET_BEFORE_REQUEST}),
        ("refused-stream", set()),
        ("retriable-4xx", {409}),
        ("retriable-status-codes", {429}),
        ("retriable-4xx, retriable-status-codes", {409, 429}),
    ],
)
def test_each_condition_retries_what_envoy_would(retry_on, expected):
    assert retried(policy(retry_on=retry_on, retriable_status_codes=[429])) == expected


def test_a_reply_that_envoy_rate_limited_needs_its_own_condition():
    limited = failure(503, {b"x-envoy-ratelimited": b"true"})
    assert not policy(retry_on="5xx").retries(limited)
    assert policy(retry_on="envoy-ratelimited").retries(limited)


def test_the_defaults():
    settings, merged = Reliability(), policy()
    assert (merged.connect_timeout, merged.retry_count, merged.retry_after_max) == (10, 0, None)
    assert (merged.per_try_timeout, merged.first_byte_timeout) == (None, None)
    assert (settings.lb_policy, settings.consecutive_5xx, settings.health_check_path) == (
        "round_robin",
        None,
        None,
    )
    assert (settings.base_ejection_time, settings.max_ejection_percent) == (30, 50)
    assert (settings.health_check_interval, settings.health_check_timeout) == (10, 2)


@pytest.mark.parametrize(
    ("settings", "bounds"),
    [
        ({}, [0.025, 0.05, 0.1, 0.2, 0.25]),
        ({"retry_back_off_base": "1s"}, [1, 2, 4, 8, 10]),
        ({"retry_back_off_base": "1s", "retry_back_off_max": "3s"}, [1, 2, 3, 3, 3]),
    ],
)
def test_back_off_is_random_and_doubles_up_to_its_bound(settings, bounds):
    chance, merged = random.Random(1), policy(**settings)
    for retry, bound in enumerate(bounds, 1):
        waits = [merged.wait_before(retry, failure(503), chance) for _ in range(300)]
        assert min(waits) < 0.1 * bound
        assert 0.9 * bound < max(waits) <= bound


@pytest.mark.parametrize(
    ("bound", "asked", "least", "most"),
    [("10s", b"2", 2, 3), ("10s", b"60", 10, 10), (None, b"2", 0, 0.025), ("10s", b"Fri, 1 Jan", 0, 0.025)],
)
def test_retry_after_is_waited_up_to_its_bound(bound, asked, least, most):
    merged, chance = policy(retry_after_max=bound), random.Random(1)
    assert all(
        least <= merged.wait_before(1, failure(429, {b"retry-after": asked}), chance) <= most
        for _ in range(50)
    )


@pytest.mark.parametrize(
    ("settings", "in_flight", "slots"),
    [
        ({}, 1000, 3),
        ({"retry_budget_percent": 50}, 100, 50),
        ({"retry_budget_percent": 50}, 2, 3),
        ({"retry_budget_min_concurrency": 1}, 100, 20),
        ({"retry_budget_min_concurrency": 8}, 10, 8),
    ],
)
def test_a_budget_replaces_the_three_retries_at_once(settings, in_flight, slots):
    assert retry_slots(Reliability(**settings), in_flight) == slots


@pytest.mark.parametrize(
    "key",
    [
        *("total_timeout", "per_try_timeout", "idle_timeout", "first_byte_timeout"),
        "retry_after_max",
    ],
)
def test_a_decisions_durations_replace_the_models_and_zero_turns_one_off(key):
    assert getattr(policy({}, **{key: "5s"}), key) == 5
    assert getattr(policy({key: "9s"}, **{key: "5s"}), key) == 9
    assert getattr(policy({key: "0s"}, **{key: "5s"}), key) == 0


def test_a_decision_replaces_the_count_and_back_off_and_adds_conditions():
    merged = policy(
        {"retry_count": 0, "retry_on": "retriable-4xx", "retriable_status_codes": [529]}
        | {"retry_back_off_base": "2s", "retry_back_off_max": "7s"},
        retry_count=3,
        retry_on="retriable-status-codes",
        retriable_status_codes=[429],
        retry_back_off_base="1s",
    )
    assert (merged.retry_count, merged.back_off_base, merged.back_off_max) == (0, 2, 7)
    assert retried(merged) == {409, 429, 529}


def test_retries_on_a_model_that_has_none_use_the_default_conditions_unless_the_decision_names_its_own():
    assert retried(policy({"retry_count": 1})) == {Cause.CONNECT}
    assert retried(policy({"retry_count": 1, "retry_on": "retriable-4xx"})) == {409}
    assert retried(policy({"retry_on": "retriable-4xx"}, retry_count=1)) == {409, Cause.CONNECT}


WAITING = AttemptProgress(began=0)
SENT = AttemptProgress(began=0, silent_since=5)
FLOWING = AttemptProgress(began=0, silent_since=50, has_headers=True, has_body=True)
LOCAL = SimpleNamespace(is_local=True, longest_silence=1800)
REMOTE = SimpleNamespace(is_local=False, longest_silence=0)


@pytest.mark.parametrize(
    ("settings", "listener", "backend", "progress", "expected"),
    [
        ({}, None, None, SENT, (300, "total_timeout")),
        ({}, 60, None, SENT, (60, "total_timeout")),
        ({"total_timeout": "0s"}, 60, None, FLOWING, (110, "idle_timeout")),
        ({"total_timeout": "0s", "idle_timeout": "0s"}, 60, None, FLOWING, (float("inf"), "")),
        ({"idle_timeout": "1s"}, None, None, SENT, (300, "total_timeout")),
        ({"per_try_timeout": "7s"}, None, None, SENT, (7, "per_try_timeout")),
        ({"per_try_timeout": "7s"}, None, None, FLOWING, (350, "idle_timeout")),
        (
            {"first_byte_timeout": "7s"},
            None,
            None,
            FLOWING._replace(has_body=False),
            (7, "first_byte_timeout"),
        ),
        ({"first_byte_timeout": "7s"}, None, None, FLOWING, (350, "idle_timeout")),
        ({}, 60, None, FLOWING, (60, "total_timeout")),
        ({}, None, LOCAL, WAITING, (float("inf"), "")),
        ({}, None, LOCAL, SENT, (1805, "limits.silence_timeout")),
        ({}, None, LOCAL, FLOWING, (1850, "limits.silence_timeout")),
        ({}, 60, LOCAL, WAITING, (60, "total_timeout")),
        ({"per_try_timeout": "7s"}, None, LOCAL, WAITING, (7, "per_try_timeout")),
    ],
)
def test_which_timeout_runs_out_first(settings, listener, backend, progress, expected):
    timeouts = Timeouts(policy(**settings), listener, began=0)
    assert timeouts.next_deadline(progress, backend or REMOTE)[:2] == expected


def test_fallbacks_timeouts_spare_a_flowing_stream_and_by_default_a_local_model():
    timeouts = Timeouts(policy(), None, began=0, to_respond=Deadline(10, "fallback"))
    assert timeouts.next_deadline(SENT, REMOTE).name == "fallback"
    assert timeouts.next_deadline(FLOWING, REMOTE).name == "idle_timeout"
    assert timeouts.next_deadline(SENT, LOCAL).name == "limits.silence_timeout"


def test_fallback_is_off_until_a_layer_turns_it_on():
    assert merge_fallback(None, None) is None
    assert merge_fallback(DecisionFallback(max_attempts=2), Fallback()) is None
    assert merge_fallback(DecisionFallback(enabled=False), Fallback(enabled=True)) is None
    merged = merge_fallback(DecisionFallback(enabled=True), Fallback(enabled=False))
    assert (merged.max_attempts, merged.total_timeout, merged.per_attempt_timeout) == (3, 30, 10)
    assert merged.retryable_status_codes == (502, 503, 504)
    breaker = merged.breaker
    assert (breaker.consecutive_failures, breaker.cooldown_period, breaker.half_open_probes) == (3, 30, 1)


def test_the_four_fallback_layers_merge_field_by_field():
    merged = merge_fallback(
        DecisionFallback(max_attempts=5),
        DecisionFallback(max_attempts=4, retryable_status_codes=[429]),
        Fallback(retryable_status_codes=[500], total_timeout="50s", circuit_breaker={"half_open_probes": 2}),
        Fallback(
            enabled=True,
            total_timeout="40s",
            per_attempt_timeout="20s",
            circuit_breaker={"half_open_probes": 9, "cooldown_period": "5s"},
        ),
    )
    assert (merged.max_attempts, merged.retryable_status_codes) == (5, (429,))
    assert (merged.total_timeout, merged.per_attempt_timeout) == (50, 20)
    assert (merged.breaker.half_open_probes, merged.breaker.cooldown_period) == (2, 5)
