"""Calls a webhook when a key or a team has spent 80% of its budget, and again at 100%.

It reads the totals in the key store, so it costs requests nothing and misses nothing after a crash. Whoever
claims an alert in the store sends it. A claim lapses unless the webhook took the alert, and then any replica
tries again.
"""

import asyncio
import contextlib
import hashlib
import logging
import time
from collections.abc import Callable
from typing import Any

from modelyard.accounting.keyring import Keyring
from modelyard.accounting.ticker import Ticker
from modelyard.base.tls import tls_context
from modelyard.config.schema.services.webhook import Webhook
from modelyard.stores.access.key_report import Spending, describe_spending, read_spending
from modelyard.stores.access.terms import KeyTerms, Terms
from modelyard.stores.database import StoreError

log = logging.getLogger(__name__)

_PERCENTS = (80, 100)
_LOOK_SECONDS = 2.0
_SEND_SECONDS = 10.0
_CLAIM_SECONDS = 60.0  # well over the time to connect, send and be answered


class BudgetAlerts:
    def __init__(self, keyring: Keyring, webhook: Callable[[], Webhook | None]) -> None:
        self._keyring = keyring
        self._webhook = webhook
        self._next_try: dict[str, float] = {}  # by alert, to spare the store
        self._unmarked: set[str] = set()  # sent, but the store has not been told
        self._is_closing = False
        self._ticker = Ticker(self.look, _LOOK_SECONDS)

    def start(self) -> None:
        self._ticker.start()

    async def close(self) -> None:
        self._is_closing = True
        await self._ticker.stop()

    async def look(self) -> None:
        if (webhook := self._webhook()) is None:
            return
        store, keys = self._keyring.store, self._keyring.keys
        with contextlib.suppress(StoreError):  # the keyring reports it
            await self._mark_sent()
            spending = await read_spending(
                store, [*(key.terms for key in keys.in_force), *keys.teams.values()]
            )
            due = {
                alert["id"]: alert
                for terms, each in spending.items()
                for percent in _PERCENTS
                if each.spent and round(each.spent - each.limit * percent / 100, 10) >= 0
                for alert in [_alert(terms, each, percent)]
            }
            self._next_try = {name: at for name, at in self._next_try.items() if name in due}
            for name, alert in due.items():
                if self._is_closing or time.monotonic() < self._next_try.get(name, 0):
                    continue
                is_ours = await store.claim(name, _CLAIM_SECONDS)
                self._next_try[name] = time.monotonic() + _CLAIM_SECONDS
                if is_ours:
                    await self._send(webhook, alert)

    async def _send(self, webhook: Webhook, alert: dict[str, Any]) -> None:
        if failure := await asyncio.to_thread(_post, webhook, alert):
            log.warning("The budget webhook %s, and is tried again in a minute: %s", failure, alert["text"])
            return
        self._next_try[alert["id"]] = float("inf")
        self._unmarked.add(alert["id"])
        await self._mark_sent()

    async def _mark_sent(self) -> None:
        for name in list(self._unmarked):
            await self._keyring.store.mark_sent(name)
            self._unmarked.discard(name)


def _alert(terms: Terms, spending: Spending, percent: int) -> dict[str, Any]:
    """The amount is part of its ID, so a budget that was raised alerts again."""
    amounts = f"{spending.spent:.6g} of {spending.limit:.12g} {terms.budget_currency}"
    period = "in all" if terms.budget_period == "total" else f"this {terms.budget_period}"
    return {
        "id": hashlib.sha256(ascii((*spending.account, spending.limit, percent)).encode()).hexdigest()[:32],
        "event": "budget_spent" if percent == 100 else "budget_warning",
        "text": f"The {terms.kind} {terms.name} has reached {percent}% of its budget: {amounts} {period}.",
        "percent": percent,
        "key": terms.name if isinstance(terms, KeyTerms) else None,
        "team": terms.team if isinstance(terms, KeyTerms) else terms.name,
        "budget": terms.budget,
        "budget_currency": terms.budget_currency,
        "budget_period": terms.budget_period,
        **describe_spending(terms, spending),
    }


def _post(webhook: Webhook, alert: dict[str, Any]) -> str | None:
    """What went wrong, without the URL, which is often a secret. Blocks."""
    import httpx2

    url = webhook.url.get_secret_value()
    headers = {name: value.get_secret_value() for name, value in webhook.headers.items()}
    try:
        is_local = httpx2.URL(url).host in ("127.0.0.1", "localhost", "::1")
        with (
            httpx2.Client(timeout=_SEND_SECONDS, trust_env=not is_local, verify=tls_context()) as client,
            client.stream("POST", url, json=alert, headers=headers) as response,
        ):
            return None if response.is_success else f"answered {response.status_code}"
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
        return f"failed with {type(error).__name__}"
