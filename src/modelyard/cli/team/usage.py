"""`modelyard usage`."""

from __future__ import annotations

import csv
import sys
from datetime import UTC, date, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from modelyard.base.problems import UserError
from modelyard.cli.control_client import ControlClient
from modelyard.cli.options import ConfigOption, JsonOption, RemoteOption, given
from modelyard.cli.output import print_json, print_table, printable, remark

if TYPE_CHECKING:
    from modelyard.stores.usage import Dimension

app = typer.Typer()

_DIMENSIONS = ("day", "team", "key", "end_user", "tag", "decision", "model")
_CHOICES = "day, key, model, team, decision, end-user or tag"
_AMOUNTS = ("cost", "dearest_cost")
_MOST_ROWS = 1_000_000
_TABLE_ROWS = 100
_COLUMNS = {"REQUESTS": "requests", "ERRORS": "errors", "INPUT": "input_tokens", "OUTPUT": "output_tokens"}


def _day_option(text: str) -> Any:
    return typer.Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help=text)


@app.command()
def usage(
    by: Annotated[
        list[str] | None, typer.Option(help=f"{_CHOICES}, or several.", show_default="key,model")
    ] = None,
    days: Annotated[
        int, typer.Option(min=1, max=36500, help="How many days to show, unless --since is given.")
    ] = 30,
    since: Annotated[datetime | None, _day_option("The first day.")] = None,
    until: Annotated[datetime | None, _day_option("The last day.")] = None,
    key: Annotated[str | None, typer.Option(help="Only the key of this name.")] = None,
    model: Annotated[str | None, typer.Option(help="Only this model.")] = None,
    team: Annotated[str | None, typer.Option(help="Only this team.")] = None,
    decision: Annotated[str | None, typer.Option(help="Only this routing decision.")] = None,
    end_user: Annotated[str | None, typer.Option(help="Only this end user.")] = None,
    tag: Annotated[str | None, typer.Option(help="Only requests with this tag.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print everything as CSV.")] = False,
    as_json: JsonOption = False,
    url: RemoteOption = None,
    config: ConfigOption = None,
) -> None:
    """Show requests, tokens and cost by key, team, model, end user, day (UTC) and more."""
    written = {
        each.strip().lower().replace("-", "_") for text in by or ["key,model"] for each in text.split(",")
    }
    written = {"end_user" if each == "user" else each for each in written}
    if unknown := written.difference(_DIMENSIONS):
        raise UserError(f'Usage is not kept by "{min(unknown)}". Give --by {_CHOICES}.')
    names = [name for name in _DIMENSIONS if name in written]
    last = (until or datetime.now(UTC)).date()
    first = since.date() if since else last - timedelta(min(days, last.toordinal()) - 1)
    client = ControlClient(url, config) if url else None
    only = given(key=key, model=model, team=team, decision=decision, end_user=end_user, tag=tag)
    report = _fetch(client, names, first, last, only, _MOST_ROWS if as_csv or as_json else _TABLE_ROWS)
    if as_json:
        print_json(report)
    elif as_csv:
        _print_csv(names, report)
    elif report["data"]:
        _print_table(names, report)
    elif report["total"]["requests"]:
        print(f"No request from {report['since']} to {report['until']} has that kind of label.")
    else:
        print(f"No usage is recorded from {report['since']} to {report['until']}.")
    if report["has_more"]:
        remedy = "Ask for fewer days." if as_csv or as_json else "--csv prints them all."
        remark(f"Only the first {len(report['data']):,} rows are shown. {remedy}")


def _fetch(
    client: ControlClient | None,
    by: list[str],
    since: date,
    until: date,
    only: dict[Any, str],
    limit: int,
) -> Any:
    if client:
        query: dict[str, Any] = {"by": by, "since": since, "until": until, "limit": limit, **only}
        return client.get("usage", **query)
    import asyncio

    from modelyard.stores.usage import UsageStore
    from modelyard.stores.usage_report import report_usage

    async def read() -> Any:
        store = UsageStore()
        try:
            return await report_usage(store, cast("list[Dimension]", by), since, until, only, limit)
        finally:
            await store.close()

    return asyncio.run(read())


def _print_table(names: list[str], report: dict[str, Any]) -> None:
    def cells(labels: list[str], row: dict[str, Any]) -> list[str]:
        counts = (f"{row[name]:,}" for name in _COLUMNS.values())
        return [*labels, *counts, _money(row["cost"]), *([_money(_saved(row))] if shows_savings else [])]

    total = report["total"]
    shows_savings = "decision" in names
    rows = [cells([row[name] or "-" for name in names], row) for row in report["data"]]
    rows.append(cells(["total", *[""] * (len(names) - 1)], total))
    print_table([*map(str.upper, names), *_COLUMNS, "COST", *(["SAVED"] if shows_savings else [])], rows)
    print(f"\nFrom {report['since']} to {report['until']}, UTC.")
    if saved := _saved(total):
        print(
            f"Routing saved about {_money(saved)}. On each decision's most expensive model, "
            f"the same tokens would have cost {_money(total['dearest_cost'])}."
        )
    if {"end_user", "tag"}.intersection(names):
        print("The total counts every request once, with or without a label.")
    if total["estimated"]:
        print(f"Tokens are estimated for {total['estimated']:,} of the requests.")


def _saved(row: dict[str, Any]) -> dict[str, float]:
    dearest, cost = row["dearest_cost"], row["cost"]
    return {currency: dearest[currency] - paid for currency, paid in cost.items() if dearest[currency] > paid}


def _money(amounts: dict[str, float]) -> str:
    return " + ".join(f"{amount:,.4f} {currency}" for currency, amount in sorted(amounts.items())) or "-"


def _print_csv(names: list[str], report: dict[str, Any]) -> None:
    """Each currency gets its own column, so that summing a column never mixes currencies."""
    numbers = [name for name in report["total"] if name not in _AMOUNTS]
    amounts = [(name, currency) for name in _AMOUNTS for currency in sorted(report["total"]["cost"])]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*names, *numbers, *(f"{name}_{currency}" for name, currency in amounts)])
    writer.writerows(
        [
            *(_as_text(row[name]) for name in names),
            *(row[name] for name in numbers),
            *(f"{row[name].get(currency, 0):.8f}" for name, currency in amounts),
        ]
        for row in report["data"]
    )


def _as_text(name: str) -> str:
    """Guards against CSV formula injection. Some spreadsheets also split cells at `;` or a tab."""
    name = printable(name).replace("\t", " ")
    return ";".join(
        f"'{part}" if part.lstrip(' "').startswith(("=", "+", "-", "@")) else part for part in name.split(";")
    )
