"""Holds each key to its budget.

Spending is counted here at once and settled with the store twice a second, which also brings in what other
processes have spent. A running request holds its likely cost, so that many at once cannot all slip under.
"""

import asyncio
import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from modelyard.accounting.prices import Prices
from modelyard.accounting.ticker import Ticker
from modelyard.base.limits import Budget
from modelyard.delivery.large_bodies import read_ahead
from modelyard.delivery.plan import Candidate, Inner, Plan, Stage
from modelyard.delivery.replies.sink import Sink
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.neutral.estimate import input_tokens_of
from modelyard.protocols.neutral.events import Usage
from modelyard.stores.database import StoreError
from modelyard.stores.keys import Account, KeyStore, account_of

log = logging.getLogger(__name__)

_FRESH_SECONDS = 1.0
_LIKELY_OUTPUT_TOKENS = 2000


@dataclass(slots=True)
class _Balance:
    settled: float = 0.0  # as the store last said
    unsettled: float = 0.0
    held: float = 0.0
    running: int = 0
    settled_at: float = float("-inf")

    @property
    def is_stale(self) -> bool:
        return time.monotonic() - self.settled_at > _FRESH_SECONDS


class Budgets:
    def __init__(self, store: KeyStore, prices: Prices) -> None:
        self._store = store
        self._fails_open = False
        self._prices = prices
        self._balances: dict[Account, _Balance] = {}
        self._settling = asyncio.Lock()
        self._is_failing = False
        self._ticker = Ticker(self.settle)

    def adopt(self, store: KeyStore, *, fails_open: bool) -> None:
        """With `fails_open`, this process's own counts apply while the store cannot be reached."""
        self._store, self._fails_open = store, fails_open

    async def check(self, call: Call, budget: Budget) -> None:
        """Before routing, which may itself cost something. Raises GatewayError."""
        await read_ahead(call)
        self._ticker.start()
        account = account_of(call.caller.key_name, budget)
        balance = self._balances.setdefault(account, _Balance())
        if balance.is_stale and not await asyncio.shield(self._settle(account)) and not self._fails_open:
            raise GatewayError(503, "store_unavailable", "This key's budget cannot be checked now.")
        if balance.settled + balance.unsettled >= budget.amount:
            later = "" if budget.period == "total" else f", or wait for the next {budget.period} (UTC)"
            message = f"This key has spent its budget of {_amount(budget)}. Ask for a larger one{later}."
            raise GatewayError(429, "insufficient_quota", message, headers=[(b"x-should-retry", b"false")])

    def stage(self, budget: Budget) -> Stage:
        return partial(self._charge, budget)

    def spend(self, call: Call, budget: Budget) -> None:
        balance = self._balances.setdefault(account_of(call.caller.key_name, budget), _Balance())
        balance.unsettled += (self._prices.of_call(call.trace) or {}).get(budget.currency, 0.0)

    async def settle(self) -> None:
        await asyncio.shield(self._settle(None))

    async def _settle(self, wanted: Account | None) -> bool:
        """False if the store cannot be reached. What was not settled is kept for the next time.

        Shield it: cancelled after the store has added an amount, it would have that added again.
        """
        async with self._settling:
            if wanted and not self._balances[wanted].is_stale:
                return True
            due = {key: it.unsettled for key, it in self._balances.items() if it.unsettled or key == wanted}
            try:
                totals = await self._store.spend(due) if due else {}
            except StoreError as error:
                if not self._is_failing:
                    fate = "go by what is known here" if self._fails_open else "are refused"
                    log.error("Keys with a budget %s until their spending can be stored. %s", fate, error)
                self._is_failing = True
                return False
            self._is_failing &= not due
            for account, total in totals.items():
                balance = self._balances[account]
                balance.settled, balance.settled_at = total, time.monotonic()
                balance.unsettled -= due[account]
            return True

    async def close(self) -> None:
        await self._ticker.stop()
        await self.settle()

    async def _charge(self, budget: Budget, call: Call, plan: Plan, sink: Sink, inner: Inner) -> None:
        balance = self._balances.setdefault(account_of(call.caller.key_name, budget), _Balance())
        if balance.settled + balance.unsettled + balance.held >= budget.amount:
            message = f"Running requests may use up this key's budget of {_amount(budget)}. Wait for them."
            raise GatewayError(429, "rate_limit_exceeded", message, headers=[(b"retry-after", b"1")])
        held = self._likely_cost(call, plan)
        balance.running += 1
        balance.held += held
        try:
            await inner(sink)
        finally:
            balance.running -= 1
            balance.held = balance.held - held if balance.running else 0.0
            self.spend(call, budget)

    def _likely_cost(self, call: Call, plan: Plan) -> float:
        priced = [each.model for each in plan.candidates if each.model.pricing is not None]
        if not priced:
            return 0.0
        usage = Usage(input_tokens_of(call), _LIKELY_OUTPUT_TOKENS if call.dialect.task == "text" else 0)
        return max(model.cost(usage) or 0.0 for model in priced)


def check_currency(candidates: Iterable[Candidate], budget: Budget) -> None:
    """Spending in another currency would go uncounted."""
    for model in (each.model for each in candidates):
        if model.pricing is not None and model.pricing.currency != budget.currency:
            message = (
                f'"{model.name}" is priced in {model.pricing.currency}, and this key\'s budget is in '
                f"{budget.currency}. Price it in {budget.currency}, or use another key."
            )
            raise GatewayError(403, "model_not_allowed", message, param="model")


def _amount(budget: Budget) -> str:
    return f"{budget.amount:.12g} {budget.currency}"
