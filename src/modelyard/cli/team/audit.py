"""`modelyard audit`."""

from typing import Annotated, Any

import typer

from modelyard.cli.options import ConfigOption, JsonOption, RemoteOption, given
from modelyard.cli.output import print_json, print_table, remark
from modelyard.cli.team.roster_client import ask

app = typer.Typer()


@app.command()
def audit(
    subject: Annotated[str | None, typer.Argument(help="Only the key or team of this name.")] = None,
    by: Annotated[str | None, typer.Option(help="Only what this admin key or system user did.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="How many entries to show.")] = 50,
    before: Annotated[
        int | None, typer.Option(min=1, max=2**62, help="Show only entries older than the one with this ID.")
    ] = None,
    as_json: JsonOption = False,
    url: RemoteOption = None,
    config: ConfigOption = None,
) -> None:
    """Show who changed which key, team or setting, newest first."""
    report = ask(url, config, "GET", "audit", **given(subject=subject, by=by, before=before, limit=limit))
    if as_json:
        print_json(report)
    elif report["data"]:
        print_table(("ID", "WHEN", "WHO", "FROM", "ACTION", "SUBJECT", "CHANGES"), map(_row, report["data"]))
    else:
        print("No change is recorded.")
    if report["has_more"]:
        remark(f"For earlier ones, add --before {report['data'][-1]['id']}.")


def _row(entry: dict[str, Any]) -> tuple[object, ...]:
    from modelyard.stores.access.terms import readable_time

    def shown(name: str, value: Any) -> str:
        if value is None:
            return "none"
        if name == "expires_at":
            return readable_time(value)
        return ",".join(value) if isinstance(value, list) else str(value)

    changes = (
        f"{name} {it}"
        if isinstance(it, str)
        else f"{name}: {shown(name, it['from'])} -> {shown(name, it['to'])}"
        for name, it in entry["changes"].items()
    )
    who = entry["by"] or "-", entry["via"]
    return (
        entry["id"],
        readable_time(entry["at"]),
        *who,
        entry["action"],
        entry["subject"],
        "; ".join(changes),
    )
