import pytest

from modelyard.local.machine.hardware import MemoryUse
from modelyard.local.scheduling.scheduler import QueueFull, ShutOut
from modelyard.local.scheduling.state import MemoryBudget
from tests.support.scheduling import LOAD_SECONDS, STOP_SECONDS, Simulation, load

A, B, C = map(load, "ABC")
IMAGE = load("I", "image")


def test_a_mixed_queue_costs_one_load_for_each_model():
    yard = Simulation()
    requests = [yard.ask(each) for each in (A, B, A, A, C, A, B, C)]
    yard.run(60)
    assert yard.loads == ["A", "B", "C"]
    assert all(request.granted_at for request in requests)


@pytest.mark.parametrize(("seconds", "loads"), [(5, ["I", "A", "B"]), (100, ["I", "B", "A"])])
def test_a_batch_keeps_its_place_while_it_is_checked_but_not_for_ever(seconds, loads):
    yard = Simulation(max_swap_wait=10)
    yard.seconds_to_check["A"] = seconds
    for each in (A, B, IMAGE):
        yard.ask(each)
    yard.run(200)
    assert yard.loads == loads


def test_a_long_request_ends_before_the_swap():
    yard = Simulation()
    long, other = yard.ask(A, seconds=500), yard.ask(B)
    yard.run(600)
    assert other.granted_at == pytest.approx(long.granted_at + 500 + STOP_SECONDS + LOAD_SECONDS)


def test_overlapping_requests_hold_a_model_only_for_the_swap_wait():
    yard = Simulation(max_swap_wait=10)
    yard.use(A)
    yard.ask(A, seconds=3)
    waiting = yard.ask(B)
    for _ in range(40):
        yard.run(1)
        yard.ask(A, seconds=3)
    assert waiting.granted_at - waiting.arrived_at == pytest.approx(9 + 3 + STOP_SECONDS + LOAD_SECONDS)
    assert yard.loads == ["A", "B", "A"]


def test_a_draining_model_reopens_when_those_who_waited_leave():
    yard = Simulation(max_swap_wait=1)
    yard.ask(A, seconds=100)
    waiting = yard.ask(B)
    yard.run(10)
    behind = yard.ask(A)
    assert behind.granted_at is None
    yard.hang_up(waiting)
    assert (behind.granted_at, yard.loads) == (10, ["A"])


def test_an_agent_that_asks_again_at_once_is_not_swapped_out_between_turns():
    yard = Simulation()
    yard.use(A)
    yard.ask(A, seconds=1)
    yard.ask(B)
    for _ in range(5):
        yard.run(1.05)
        assert yard.ask(A, seconds=1).granted_at == yard.now


def test_a_load_goes_on_without_its_client_unless_it_is_in_the_way():
    yard = Simulation()
    first = yard.ask(A)
    yard.run(0.1)
    yard.hang_up(first)
    yard.run(10)
    assert yard.loaded == {"A"}

    second = yard.ask(B)
    yard.run(1)
    yard.hang_up(second)
    third = yard.ask(C)
    yard.run(10)
    assert third.granted_at - third.arrived_at == pytest.approx(0.01 + STOP_SECONDS + LOAD_SECONDS)


def test_an_image_load_overtakes_a_text_swap_that_waits():
    yard = Simulation()
    yard.ask(A, seconds=100)
    yard.ask(B)
    image = yard.ask(IMAGE)
    yard.run(5)
    assert image.granted_at is not None


def test_the_queue_is_bounded():
    yard = Simulation(max_queued=2)
    first, _ = yard.ask(A), yard.ask(B)
    with pytest.raises(QueueFull):
        yard.ask(A)
    yard.hang_up(first)
    assert yard.ask(A).ticket


def test_idle_time_counts_from_the_end_of_the_last_request():
    yard = Simulation()
    yard.ask(load("A", idle_seconds=5), seconds=20)
    yard.run(26.9)
    assert yard.loaded == {"A"}
    yard.run(1)
    assert yard.loaded == set()


@pytest.mark.parametrize(
    ("asked", "is_pinned", "gone_after"), [(0, False, 0), (2, False, 2), (30, False, 30), (0, True, 5)]
)
def test_a_request_may_set_the_idle_time_but_not_shorten_a_pinned_models(asked, is_pinned, gone_after):
    yard = Simulation()
    request = yard.ask(load("A", idle_seconds=5, is_pinned=is_pinned), seconds=20)
    yard.run(3)
    request.runtime.asked_idle_seconds = asked
    yard.run(19 + gone_after)
    assert yard.loaded == {"A"}
    yard.run(1)
    assert yard.loaded == set()


def test_a_budget_keeps_what_fits_and_evicts_the_least_recently_used():
    yard = Simulation({"A": 4, "B": 4, "C": 4}, budget=MemoryBudget(10))
    yard.use(A, B, A, C)
    assert (yard.loaded, yard.loads) == ({"A", "C"}, ["A", "B", "C"])


def test_a_pinned_model_stays_and_may_shut_a_large_one_out():
    yard = Simulation({"P": 4, "A": 4, "B": 4, "C": 7}, budget=MemoryBudget(10))
    yard.use(load("P", is_pinned=True), A, B, C)
    assert yard.loaded == {"P", "B"}
    assert isinstance(yard.requests[-1].error, ShutOut)


def test_a_model_larger_than_the_budget_runs_alone():
    yard = Simulation({"A": 1, "B": 50}, budget=MemoryBudget(10))
    yard.use(A, B)
    assert yard.loaded == {"B"}


def test_only_models_that_hold_the_scarce_memory_are_evicted():
    sizes = {"A": MemoryUse(5, 0), "B": MemoryUse(0, 6), "C": MemoryUse(0, 6)}
    yard = Simulation(sizes, budget=MemoryBudget(20, ram=10, vram=10))
    yard.use(A, B, C)
    assert yard.loaded == {"A", "C"}


@pytest.mark.parametrize(("faults", "is_served"), [(1, True), (2, False)])
def test_running_out_of_memory_evicts_and_tries_once_more(faults, is_served):
    yard = Simulation()
    yard.faults["A"] = ["out of memory"] * faults
    yard.use(IMAGE, A)
    assert yard.loads == ["I", "A", "A"]
    assert yard.loaded == ({"A"} if is_served else set())
    assert (yard.requests[-1].error is None) == is_served
