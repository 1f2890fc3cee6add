"""Whatever happens in whatever order: no two configs in one seat, no request cut, nobody starved."""

import contextlib
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from modelyard.kcpps.unload_policy import parse_unload_policy
from modelyard.local.scheduling.scheduler import QueueFull
from modelyard.local.scheduling.state import MemoryBudget
from tests.support.scheduling import LOAD_SECONDS, STOP_SECONDS, Simulation, load

LOADS = [
    load("A"),
    load("B", idle_seconds=3),
    load("C", policy=parse_unload_policy("all")),
    load("I", "image", is_pinned=True),
    load("J", "image", policy=parse_unload_policy(["text"])),
    load("P", placement="pool", policy=parse_unload_policy("image")),
    load("Q", placement="pool"),
    load("R", placement="pool"),
    load("E", "embeddings", placement="standalone_embeddings"),
    load("F", "embeddings", placement="standalone_embeddings", policy=parse_unload_policy("config:A")),
    replace(load("G"), seats=frozenset(), claims=frozenset({"group g"})),
    replace(load("H"), seats=frozenset(), claims=frozenset({"group g", "address"})),
    load("K", "image", claims=frozenset({"address"}), policy=parse_unload_policy("config:G")),
]
SIZES = dict(zip("ABCIJPQREFGHK", (4, 5, 9, 2, 4, 3, 3, 1, 1, 2, 1, 2, 3), strict=True))
SWAP_WAIT, LONGEST_REQUEST, POOL_SIZE, BUDGET = 5, 4, 2, 10
# Each other model may have one whole turn first, and running out of memory may double that.
LONGEST_WAIT = 2 * len(LOADS) * (LOAD_SECONDS + SWAP_WAIT + LONGEST_REQUEST + STOP_SECONDS)

loads, indexes = st.sampled_from(LOADS), st.integers(0, 50)
budgets = st.sampled_from([None, MemoryBudget(BUDGET)])
events = st.one_of(
    st.tuples(st.just("ask"), loads, st.sampled_from([0.1, 1, LONGEST_REQUEST])),
    st.tuples(st.just("ask"), loads, st.just(LONGEST_REQUEST)),
    st.tuples(st.just("run"), st.sampled_from([0.01, 0.3, 1, 2.1, 6])),
    st.tuples(st.sampled_from(["hang_up_one", "crash_one", "unload_one"]), indexes),
    st.tuples(st.just("break_next_load"), loads, st.sampled_from(["broken", "out of memory"])),
    st.tuples(st.just("reload_without"), loads),
    st.tuples(st.just("check_slowly"), loads, st.sampled_from([1, SWAP_WAIT + 1])),
)


class Checked(Simulation):
    def __init__(self, budget):
        super().__init__(SIZES, max_swap_wait=SWAP_WAIT, pool_size=POOL_SIZE, budget=budget, max_queued=500)

    def on_start(self, runtime):
        new, others = runtime.footprint, [each.footprint for each in self.alive]
        assert new.key not in {each.key for each in others}
        assert not any(each.claims & new.claims for each in others)
        alike = [each for each in others if each.placement == new.placement]
        if new.placement != "shared":
            assert len(alike) < (POOL_SIZE if new.placement == "pool" else 1)
        elif self.scheduler.rules.budget is None:
            assert not any(each.seats & new.seats for each in alike)
        if self.scheduler.rules.budget is not None:
            assert sum(SIZES[each.key] for each in (new, *others)) <= BUDGET

    def hang_up_one(self, index):
        if self.requests:
            self.hang_up(self.requests[-1 - index % len(self.requests)])

    def crash_one(self, index):
        for runtime in self._one_runtime(index):
            self.crash(runtime)

    def unload_one(self, index):
        for runtime in self._one_runtime(index):
            self.scheduler.retire(runtime)
            self.step()

    def break_next_load(self, load, fault):
        self.faults.setdefault(load.key, []).append(fault)

    def check_slowly(self, load, seconds):
        self.seconds_to_check[load.key] = seconds

    def reload_without(self, load):
        self.scheduler.configure(self.scheduler.rules, [each for each in LOADS if each is not load])
        self.step()

    def check_all_is_settled(self):
        self.run(LONGEST_WAIT)
        assert all(request.is_over for request in self.requests)
        assert (self.scheduler.queued, self.scheduler.batches) == (0, {})
        assert set(self.scheduler.runtimes.values()) == self.alive
        assert all(runtime.takes_work and runtime.users == 0 for runtime in self.alive)

    def _one_runtime(self, index):
        runtimes = list(self.scheduler.runtimes.values())
        return [runtimes[index % len(runtimes)]] if runtimes else []


@settings(max_examples=300, deadline=None)
@given(budgets, st.lists(events, min_size=15, max_size=60))
def test_the_rules_hold_and_nothing_gets_stuck(budget, history):
    yard = Checked(budget)
    for action, *arguments in history:
        getattr(yard, action)(*arguments)
    yard.check_all_is_settled()


@settings(max_examples=40, deadline=None)
@given(budgets, st.lists(loads, min_size=1, max_size=4, unique=True), loads)
def test_a_lone_request_is_not_starved_by_endless_traffic(budget, busy, wanted):
    yard, lone = Checked(budget), None
    while lone is None or not (lone.granted_at or lone.error):
        for each in busy:
            with contextlib.suppress(QueueFull):
                yard.ask(each, LONGEST_REQUEST)
        yard.run(1)
        if lone is None and yard.now > 7:
            lone = yard.ask(wanted)
        assert yard.now < 8 + LONGEST_WAIT
    yard.check_all_is_settled()
