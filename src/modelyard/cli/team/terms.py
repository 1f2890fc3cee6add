"""What `keys` and `teams` share: the options for terms, and their columns."""

from collections.abc import Callable
from enum import StrEnum
from functools import update_wrapper
from inspect import Signature, signature
from typing import Annotated, Any

import typer

from modelyard.base.problems import UserError
from modelyard.cli.options import given

TERMS_HEADER = ("MODELS", "LIMITS", "SPENT")


class Period(StrEnum):
    day = "day"
    week = "week"
    month = "month"
    total = "total"


def _given_terms(
    model: Annotated[
        list[str] | None,
        typer.Option(help="A name or pattern, such as 'claude-*'. Repeat it. '*' allows any."),
    ] = None,
    rpm: Annotated[int | None, typer.Option(min=0, help="Requests a minute. 0 for no limit.")] = None,
    tpm: Annotated[int | None, typer.Option(min=0, help="Tokens a minute. 0 for no limit.")] = None,
    budget: Annotated[
        str | None, typer.Option(metavar="AMOUNT", help="What it may spend in each period, or none.")
    ] = None,
    currency: Annotated[str | None, typer.Option(help="The budget's currency. USD for a new budget.")] = None,
    period: Annotated[
        Period | None, typer.Option(help="The budget's period, in UTC. month for a new budget.")
    ] = None,
    private_only: Annotated[
        bool | None, typer.Option(help="Send its requests to private models only.")
    ] = None,
) -> dict[str, Any]:
    """The options that were given, as the control API names them."""
    terms = given(
        models=[each.strip() for written in model for each in written.split(",")] if model else None,
        requests_per_minute=rpm,
        tokens_per_minute=tpm,
        budget_currency=currency and currency.upper(),
        budget_period=period and period.value,
        private_only=private_only,
    )
    return terms if budget is None else terms | {"budget": _amount(budget)}


def takes_terms(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options of `_given_terms` in place of its `terms`. Typer cannot share options."""
    shared = signature(_given_terms).parameters

    def run(**options: Any) -> None:
        terms = _given_terms(**{name: options.pop(name) for name in shared})
        command(terms=terms, **options)

    own = signature(command).parameters.values()
    listed = [it for each in own for it in (shared.values() if each.name == "terms" else [each])]
    vars(run)["__signature__"] = Signature([each.replace(kind=each.KEYWORD_ONLY) for each in listed])
    return update_wrapper(run, command)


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


def _amount(written: str) -> float | None:
    if written.strip().lower() == "none":
        return None
    try:
        if 0 <= (amount := float(written)) < float("inf"):
            return amount
    except ValueError:
        pass
    raise UserError(f'"{written}" is not a budget. Write an amount such as 20 or 0.5, or none.')
