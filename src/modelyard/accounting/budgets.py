"""Holds each caller to its budgets. A budget is passed by one request at most.

- A running request holds the most that it can cost. Another starts only while what is spent and held is
  under every budget, so only the one that started last can pass it. The others wait for holds to end.
- Spending is counted here at once, and settled with the store twice a second.
- Processes that share budgets publish their holds. A hold is published before the spending is read, and
  spending is stored before its hold is withdrawn, so no process sees too little.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from modelyard.accounting.prices import cost_of, most_cost_of
from modelyard.accounting.ticker import Ticker
from modelyard.base.limits import Budget
from modelyard.delivery.plan import Inner, Plan, Stage
from modelyard.delivery.preparing.large_bodies import read_ahead
from modelyard.delivery.replies.sink import Sink
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError
from modelyard.stores.access.holds import SharedHolds
from modelyard.stores.access.keys import Account, KeyStore, account_of
from modelyard.stores.database import StoreError

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 20.0  # how long a request waits for others' holds to end
_POLL_SECONDS = 0.25  # since other processes do not say when theirs end
_FRESH_SECONDS = 1.0
_SHARE_SET_ASIDE = 0.05  # of what is left, so that most requests need not ask the other processes


@dataclass(slots=True, eq=False)
class _Balance:
    account: Account
    settled: float = 0.0  # as the store last said
    unsettled: float = 0.0
    settled_at: float = float("-inf")
    held: float = 0.0
    running: int = 0
    latest: object = None  # the request that started last
    held_elsewhere: float = 0.0
    published: float = 0.0
    set_aside: float = 0.0  # published beyond what is held, and within the budget

    @property
    def spent(self) -> float:
        return self.settled + self.unsettled

    @property
    def committed(self) -> float:
        return self.settled + self.unsettled + self.held + self.held_elsewhere

    @property
    def is_stale(self) -> bool:
        return time.monotonic() - self.settled_at > _FRESH_SECONDS


_Balances = Sequence[tuple[Budget, _Balance]]


class Budgets:
    def __init__(self, store: KeyStore) -> None:
        self.shared: SharedHolds | None = None  # set at start-up, if other processes spend these budgets
        self._store = store
        self._fails_open = False
        self._balances: dict[Account, _Balance] = {}
        self._minute = 0.0
        self._by_caller: dict[tuple[str, tuple[Budget, ...]], _Balances] = {}
        self._settling = asyncio.Lock()
        self._hold_ended = asyncio.Event()
        self._is_failing = False
        self._ticker = Ticker(self.settle)

    def adopt(self, store: KeyStore, *, fails_open: bool) -> None:
        """With `fails_open`, this process's own counts apply while the store cannot be reached."""
        self._store, self._fails_open = store, fails_open

    async def check(self, call: Call) -> None:
        """Before routing, which may itself cost something. Raises GatewayError."""
        await read_ahead(call)
        self._ticker.start()
        balances = self._balances_of(call)
        if stale := [balance for _, balance in balances if balance.is_stale]:
            self._require(await asyncio.shield(self._refresh(stale)))
        _refuse_if_spent(balances)

    def stage(self) -> Stage:
        """The stage that holds and charges one request's cost. A graph runs each of its steps in it."""
        return partial(self._charge, object())

    def spend(self, call: Call) -> None:
        self._add_cost(call, self._balances_of(call))

    async def settle(self) -> None:
        await asyncio.shield(self._settle_all())

    async def close(self) -> None:
        await self._ticker.stop()
        await self.settle()
        if self.shared:
            await self.shared.close()

    def _balances_of(self, call: Call) -> _Balances:
        """Remembered for the rest of the minute, since naming a period is slow."""
        if (minute := time.time() // 60) != self._minute:
            self._minute, self._by_caller = minute, {}
        name, budgets = caller = call.caller.key_name, call.caller.budgets
        if (balances := self._by_caller.get(caller)) is None:
            accounts = ((budget, account_of(budget.account or name, budget)) for budget in budgets)
            balances = [(budget, self._balances.setdefault(it, _Balance(it))) for budget, it in accounts]
            self._by_caller[caller] = balances
        return balances

    def _add_cost(self, call: Call, balances: _Balances) -> float:
        """A caller's budgets are all in the currency of the call, or it would have been refused."""
        cost = cost_of(call.trace)
        for budget, balance in balances:
            balance.unsettled += cost.get(budget.currency, 0.0)
        return sum(cost.values())

    async def _charge(self, request: object, call: Call, plan: Plan, sink: Sink, inner: Inner) -> None:
        balances, most = self._balances_of(call), most_cost_of(call, plan)
        if most:
            await self._hold(request, balances, most)
        else:
            _refuse_if_spent(_full(request, balances))
        try:
            await inner(sink)
        finally:
            cost = self._add_cost(call, balances)
            if most:
                self._release(balances, most)
            if self.shared and cost > most:  # more than the other processes have been told of
                await self.settle()

    async def _hold(self, request: object, balances: _Balances, amount: float) -> None:
        """Raises GatewayError if a budget is spent, or stays held by other requests."""
        give_up_at = time.monotonic() + PATIENCE_SECONDS
        while True:
            if self.shared and not _is_set_aside(balances, amount):
                async with self._settling:
                    full = await self._make_room(request, balances, amount)
            else:
                full = _full(request, balances)
            if not full:
                break
            _refuse_if_spent(full)
            if time.monotonic() >= give_up_at:
                message = f"Running requests may use up {_describe(full[0][0])}. Wait for them."
                raise GatewayError(429, "rate_limit_exceeded", message, headers=[(b"retry-after", b"1")])
            self._hold_ended.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._hold_ended.wait()
        for _, balance in balances:
            balance.running += 1
            balance.held += amount
            balance.set_aside = max(balance.set_aside - amount, 0.0)
            balance.latest = request

    def _release(self, balances: _Balances, amount: float) -> None:
        for _, balance in balances:
            balance.running -= 1
            balance.held = balance.held - amount if balance.running else 0.0
        self._hold_ended.set()

    async def _make_room(self, request: object, balances: _Balances, amount: float) -> _Balances:
        """Tells the other processes of a hold that is about to be taken. Returns the budgets with no room."""
        if _is_set_aside(balances, amount):
            return _full(request, balances)
        wanted = {
            balance: amount + max(budget.amount - balance.committed, 0.0) * _SHARE_SET_ASIDE
            for budget, balance in balances
        }
        self._require(await self._publish(wanted) and await self._read(wanted))
        if full := _full(request, balances):
            await self._publish(dict.fromkeys(wanted, 0.0))
        else:
            for budget, balance in balances:
                balance.set_aside = min(wanted[balance], budget.amount - balance.committed)
        return full

    async def _publish(self, beyond_held: dict[_Balance, float]) -> bool:
        assert self.shared is not None
        for balance, more in beyond_held.items():
            balance.set_aside, balance.published = 0.0, balance.held + balance.unsettled + more
        try:
            others = await self.shared.publish({each.account: each.published for each in beyond_held})
        except StoreError as error:
            self._note_failure(error)
            others = {}
        for balance in beyond_held:
            balance.held_elsewhere = others.get(balance.account, 0.0)
        return bool(others)

    async def _refresh(self, balances: list[_Balance]) -> bool:
        async with self._settling:
            stale = [balance for balance in balances if balance.is_stale]
            return not stale or await self._read(stale)

    async def _read(self, balances: Iterable[_Balance]) -> bool:
        """Needs no write, so budgets hold on a full disk: what could not be stored is counted here."""
        return await self._exchange(dict.fromkeys(balances, 0.0))

    async def _settle_all(self) -> None:
        """Shield it: cancelled after the store has added an amount, it would have that added again."""
        async with self._settling:
            balances = self._balances.values()
            due = {each: each.unsettled for each in balances if each.unsettled}
            if due and await self._exchange(due):
                self._is_failing = False
            if self.shared and (holding := [each for each in balances if each.published or each.held]):
                await self._publish(dict.fromkeys(holding, 0.0))

    async def _exchange(self, due: dict[_Balance, float]) -> bool:
        """False if the store cannot be reached. What was not settled is kept for the next time."""
        try:
            totals = await self._store.spend({balance.account: amount for balance, amount in due.items()})
        except StoreError as error:
            self._note_failure(error)
            return False
        for balance, amount in due.items():
            balance.settled, balance.settled_at = totals[balance.account], time.monotonic()
            balance.unsettled -= amount
        return True

    def _note_failure(self, error: StoreError) -> None:
        if not self._is_failing:
            log.error("Spending is counted in memory until it can be stored. %s", error)
        self._is_failing = True

    def _require(self, was_reached: bool) -> None:
        if not was_reached and not self._fails_open:
            raise GatewayError(503, "store_unavailable", "This key's budget cannot be checked now.")


def _refuse_if_spent(balances: _Balances) -> None:
    for budget, balance in balances:
        if balance.spent >= budget.amount:
            later = "" if budget.period == "total" else f", or wait for the next {budget.period} (UTC)"
            holder = budget.holder[0].upper() + budget.holder[1:]
            message = f"{holder} has spent its budget of {_amount(budget)}. Ask for a larger one{later}."
            raise GatewayError(429, "insufficient_quota", message, headers=[(b"x-should-retry", b"false")])


def _full(request: object, balances: _Balances) -> _Balances:
    """The request that started last is the one that may pass a budget, so its graph goes on."""
    return [
        (budget, it) for budget, it in balances if it.committed >= budget.amount and it.latest is not request
    ]


def _is_set_aside(balances: _Balances, amount: float) -> bool:
    return all(balance.set_aside >= amount for _, balance in balances)


def _describe(budget: Budget) -> str:
    return f"the budget of {_amount(budget)} that {budget.holder} has"


def _amount(budget: Budget) -> str:
    return f"{budget.amount:.12g} {budget.currency}"
