import json
from collections import Counter
from types import SimpleNamespace

import pytest

from modelyard.config.schema.models.reliability import Reliability
from modelyard.delivery.replicas.breaker import Breaker, BreakerPolicy
from modelyard.delivery.replicas.replica import Replica
from modelyard.delivery.replicas.rotation import Rotation
from modelyard.protocols.openai.chat.dialect import CHAT


def rotation(weights, **settings):
    replicas = [
        Replica(SimpleNamespace(name=name, place=name.encode()), weight) for name, weight in weights.items()
    ]
    return Rotation("model", replicas, Reliability(**settings))


def equal(names, **settings):
    return rotation(dict.fromkeys(names, 1), **settings)


def picks(rotation, count=12, now=0, tried=(), call=None):
    return "".join(rotation.pick(rotation.replicas, tried, call, now).backend.name for _ in range(count))


def conversation(*turns):
    messages = [{"role": ("user", "assistant")[n % 2], "content": turn} for n, turn in enumerate(turns)]
    body = {"model": "m", "messages": [{"role": "system", "content": "Be brief."}, *messages]}
    return CHAT.read_call("POST", "/", {}, json.dumps(body).encode())


def test_round_robin_follows_the_weights_smoothly():
    assert picks(rotation({"a": 2, "b": 1}), 6) == "abaaba"
    assert Counter(picks(rotation({"a": 5, "b": 3, "c": 2}), 100)) == {"a": 50, "b": 30, "c": 20}


def test_least_request_prefers_the_fewest_in_flight_and_shares_ties():
    pool = equal("abc", lb_policy="least_request")
    assert set(picks(pool)) == set("abc")
    for replica, busy in zip(pool.replicas, (2, 1, 3), strict=True):
        replica.in_flight = busy
    assert set(picks(pool)) == {"b"}


def test_a_retry_prefers_an_untried_replica_and_settles_for_a_tried_one():
    pool = equal("abc")
    assert set(picks(pool, tried=pool.replicas[:2])) == {"c"}
    assert set(picks(pool, tried=pool.replicas)) == set("abc")


def test_failures_in_a_row_eject_for_longer_each_time_up_to_a_cap():
    pool = equal("ab", consecutive_5xx=2, base_ejection_time="100s")
    now = 0
    for seconds in (100, 200, 300, 300):
        pool.note_failure(pool.replicas[0], now)
        assert "a" in picks(pool, now=now)
        pool.note_failure(pool.replicas[0], now)
        assert "a" not in picks(pool, now=now + seconds - 1)
        now += seconds
        assert "a" in picks(pool, now=now)


def test_time_back_in_rotation_forgives_earlier_ejections():
    pool = equal("ab", consecutive_5xx=1)
    pool.note_failure(pool.replicas[0], 0)
    pool.note_failure(pool.replicas[0], 100)
    assert pool.replicas[0].ejected_until == 130


@pytest.mark.parametrize(
    ("names", "percent", "ejected"),
    [("a", 100, 0), ("ab", 50, 1), ("abc", 50, 1), ("abcd", 50, 2), ("abcd", 10, 0)],
)
def test_only_a_share_of_replicas_can_be_out_at_once(names, percent, ejected):
    pool = equal(names, consecutive_5xx=1, max_ejection_percent=percent)
    for replica in pool.replicas:
        pool.note_failure(replica, 0)
    assert sum(not replica.is_healthy(1) for replica in pool.replicas) == ejected


def test_nothing_is_ejected_unless_that_is_set():
    pool = equal("ab")
    for _ in range(100):
        pool.note_failure(pool.replicas[0], 0)
    assert "a" in picks(pool)


@pytest.mark.parametrize(
    ("names", "failing", "used"), [("ab", 1, "b"), ("abcd", 2, "cd"), ("abc", 2, "abc"), ("a", 1, "a")]
)
def test_with_fewer_than_half_healthy_all_are_used(names, failing, used):
    pool = equal(names)
    for replica in pool.replicas[:failing]:
        replica.passes_checks = False
    assert set(picks(pool)) == set(used)


def test_prefix_affinity_keeps_a_growing_conversation_at_home_and_spreads_others():
    pool = equal("abc", lb_policy="prefix_affinity")
    homes = [picks(pool, 1, call=conversation(f"Question {n}")) for n in range(300)]
    assert homes == [picks(pool, 1, call=conversation(f"Question {n}", "Answer", "More")) for n in range(300)]
    assert min(Counter(homes)[name] for name in "abc") > 70


def test_prefix_affinity_spreads_requests_that_it_cannot_read():
    assert picks(equal("abc", lb_policy="prefix_affinity"), 3, call=conversation(7)) == "abc"


def test_prefix_affinity_moves_only_the_conversations_of_a_replica_that_left():
    pool = equal("abc", lb_policy="prefix_affinity")
    calls = [conversation(f"Question {n}") for n in range(60)]
    before = [picks(pool, 1, call=call) for call in calls]
    pool.replicas[0].passes_checks = False
    after = [picks(pool, 1, call=call) for call in calls]
    assert all(new == old or old == "a" for old, new in zip(before, after, strict=True))
    assert "a" not in after


def test_prefix_affinity_yields_only_when_home_is_much_busier():
    pool, call = equal("abc", lb_policy="prefix_affinity"), conversation("Hello")
    home = pool.pick(pool.replicas, (), call, 0)
    home.in_flight = 3
    assert pool.pick(pool.replicas, (), call, 0) is home
    home.in_flight = 20
    assert pool.pick(pool.replicas, (), call, 0) is not home


def test_the_breaker_opens_cools_down_and_admits_only_its_probes():
    breaker, policy = Breaker(), BreakerPolicy(consecutive_failures=2, cooldown_period=30, half_open_probes=2)
    breaker.note_failure(policy, 0)
    breaker.note_success()
    breaker.note_failure(policy, 0)
    assert breaker.admits(policy, 0)
    breaker.note_failure(policy, 0)
    assert not breaker.admits(policy, 29)
    for _ in range(2):
        assert breaker.admits(policy, 30)
        assert breaker.enter()
    assert not breaker.admits(policy, 30)


def test_a_failed_probe_reopens_the_breaker_and_a_good_one_closes_it():
    breaker, policy = Breaker(), BreakerPolicy()
    for _ in range(3):
        breaker.note_failure(policy, 0)
    breaker.note_failure(policy, 31)
    assert [breaker.state(now) for now in (60, 61)] == ["open", "half_open"]
    breaker.note_success()
    assert breaker.state(61) == "closed"
