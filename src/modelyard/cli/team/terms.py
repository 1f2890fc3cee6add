"""What `keys` and `teams` share: the options for terms, their columns, and reaching the store."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from modelyard.base.problems import UserError
from modelyard.cli.options import load_document

if TYPE_CHECKING:
    from modelyard.stores.access.keys import KeyStore

T = TypeVar("T")

TERMS_HEADER = ("MODELS", "LIMITS", "SPENT")


class Period(StrEnum):
    day = "day"
    week = "week"
    month = "month"
    total = "total"


ModelsOption = Annotated[
    list[str] | None,
    typer.Option("--model", help="A name or pattern, such as 'claude-*'. Repeat it. '*' allows any."),
]
RpmOption = Annotated[int | None, typer.Option("--rpm", min=0, help="Requests a minute. 0 for no limit.")]
TpmOption = Annotated[int | None, typer.Option("--tpm", min=0, help="Tokens a minute. 0 for no limit.")]
BudgetOption = Annotated[
    str | None, typer.Option("--budget", metavar="AMOUNT", help="What it may spend in each period, or none.")
]
CurrencyOption = Annotated[str | None, typer.Option("--currency", help="The budget's. USD at first.")]
PeriodOption = Annotated[
    Period | None, typer.Option("--period", help="The budget's, in UTC. month at first.")
]
PrivateOption = Annotated[
    bool | None, typer.Option("--private-only/--no-private-only", help="Keep it to private models.")
]


def given_terms(
    models: list[str] | None,
    rpm: int | None,
    tpm: int | None,
    budget: str | None,
    currency: str | None,
    period: Period | None,
    private_only: bool | None,
    **more: object,
) -> dict[str, Any]:
    """The options that were given, as the control API names them."""
    terms = {
        "models": [each.strip() for written in models for each in written.split(",")] if models else None,
        "requests_per_minute": rpm,
        "tokens_per_minute": tpm,
        "budget_currency": currency and currency.upper(),
        "budget_period": period and period.value,
        "private_only": private_only,
        **more,
    }
    given = {name: value for name, value in terms.items() if value is not None}
    return given if budget is None else given | {"budget": _amount(budget)}


def require_a_change(changes: dict[str, Any]) -> None:
    if not changes:
        raise UserError("Say what to change, such as --budget 50. --help lists the options.")


def terms_cells(terms: dict[str, Any]) -> tuple[str, str, str]:
    limits = [
        f"{most:,} {unit}/min" for unit in ("requests", "tokens") if (most := terms[f"{unit}_per_minute"])
    ]
    limits += ["private only"] * terms["private_only"]
    spent = "-"
    if terms["budget"] is not None:
        period = "in all" if terms["budget_period"] == "total" else f"a {terms['budget_period']}"
        spent = f"{terms['spent']:.4f} of {terms['budget']:.12g} {terms['budget_currency']} {period}"
    return ", ".join(terms["models"] or ["any"]), ", ".join(limits) or "-", spent


def with_store(config: Path | None, work: Callable[[KeyStore], Awaitable[T]]) -> T:
    import asyncio

    from modelyard.stores.choice import open_keys

    document = load_document(config)

    async def run() -> T:
        store = open_keys(document)
        try:
            return await work(store)
        finally:
            await store.close()

    return asyncio.run(run())


def _amount(written: str) -> float | None:
    if written.strip().lower() == "none":
        return None
    try:
        if 0 <= (amount := float(written)) < float("inf"):
            return amount
    except ValueError:
        pass
    raise UserError(f'"{written}" is not a budget. Write an amount such as 20 or 0.5, or none.')
