"""`modelyard teams`. It works on the document's store, or with --url on a running gateway's."""

from typing import Annotated, Any

import typer

from modelyard.cli.options import ConfigOption, JsonOption, RemoteOption
from modelyard.cli.output import print_json, print_table
from modelyard.cli.team.roster_client import ask
from modelyard.cli.team.terms import TERMS_HEADER, require_a_change, takes_terms, terms_cells

app = typer.Typer(
    name="teams", help="Give several keys one budget, limit and list of models.", no_args_is_help=True
)

_Name = Annotated[str, typer.Argument(help="The team's name.")]


@app.command()
@takes_terms
def new(
    name: _Name,
    *,
    terms: dict[str, Any],
    url: RemoteOption = None,
    config: ConfigOption = None,
) -> None:
    """Make a team. Its keys share its budget and limits, and keep to its models."""
    ask(url, config, "POST", "teams", **terms, name=name)
    print(f"{name} is made. Give it keys with `modelyard keys new NAME --team {name}`.")


@app.command("list")
def list_teams(as_json: JsonOption = False, url: RemoteOption = None, config: ConfigOption = None) -> None:
    """Show the teams and what they have spent."""
    listed = ask(url, config, "GET", "teams")["data"]
    if as_json:
        print_json(listed)
    elif listed:
        _print_teams(listed)
    else:
        print("There are no teams. Make one with `modelyard teams new NAME`.")


@app.command()
@takes_terms
def edit(
    name: _Name,
    *,
    terms: dict[str, Any],
    url: RemoteOption = None,
    config: ConfigOption = None,
) -> None:
    """Change the terms that are given, for all its keys."""
    require_a_change(terms)
    _print_teams([ask(url, config, "PATCH", "teams", name, **terms)])


@app.command()
def delete(name: _Name, url: RemoteOption = None, config: ConfigOption = None) -> None:
    """Delete a team that has no keys. Its usage is kept."""
    ask(url, config, "DELETE", "teams", name)
    print(f"{name} is deleted.")


def _print_teams(listed: list[dict[str, Any]]) -> None:
    rows = ((team["name"], len(team["keys"]), *terms_cells(team)) for team in listed)
    print_table(("NAME", "KEYS", *TERMS_HEADER), rows)
