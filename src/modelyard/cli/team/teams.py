"""`modelyard teams`. It works on the document's store, or with --url on a running gateway's."""

from typing import Annotated, Any
from urllib.parse import quote

import typer

from modelyard.cli.control_client import ControlClient
from modelyard.cli.options import ConfigOption, JsonOption, RemoteOption
from modelyard.cli.output import print_json, print_table
from modelyard.cli.team import terms
from modelyard.cli.team.terms import TERMS_HEADER, given_terms, require_a_change, terms_cells, with_store

app = typer.Typer()
teams = typer.Typer(help="Give several keys one budget, limit and list of models.", no_args_is_help=True)
app.add_typer(teams, name="teams")

_Name = Annotated[str, typer.Argument(help="The team's name.")]


@teams.command()
def new(
    name: _Name,
    model: terms.ModelsOption = None,
    rpm: terms.RpmOption = None,
    tpm: terms.TpmOption = None,
    budget: terms.BudgetOption = None,
    currency: terms.CurrencyOption = None,
    period: terms.PeriodOption = None,
    private_only: terms.PrivateOption = None,
    url: RemoteOption = None,
    config: ConfigOption = None,
) -> None:
    """Make a team. Its keys share its budget and limits, and keep to its models."""
    written = given_terms(model, rpm, tpm, budget, currency, period, private_only, name=name)
    if url:
        ControlClient(url, config).post("teams", written)
    else:
        from modelyard.stores.access.teams import add_team

        with_store(config, lambda store: add_team(store, written))
    print(f"{name} is made. Give it keys with `modelyard keys new NAME --team {name}`.")


@teams.command("list")
def list_teams(as_json: JsonOption = False, url: RemoteOption = None, config: ConfigOption = None) -> None:
    """Show the teams and what they have spent."""
    from modelyard.stores.access.key_report import describe_teams

    listed = ControlClient(url, config).get("teams")["data"] if url else with_store(config, describe_teams)
    if as_json:
        print_json(listed)
    elif listed:
        _print_teams(listed)
    else:
        print("There are no teams. Make one with `modelyard teams new NAME`.")


@teams.command()
def edit(
    name: _Name,
    model: terms.ModelsOption = None,
    rpm: terms.RpmOption = None,
    tpm: terms.TpmOption = None,
    budget: terms.BudgetOption = None,
    currency: terms.CurrencyOption = None,
    period: terms.PeriodOption = None,
    private_only: terms.PrivateOption = None,
    url: RemoteOption = None,
    config: ConfigOption = None,
) -> None:
    """Change the terms that are given, for all its keys."""
    require_a_change(changes := given_terms(model, rpm, tpm, budget, currency, period, private_only))
    if url:
        _print_teams([ControlClient(url, config).patch(_path(name), changes)])
        return
    from modelyard.stores.access.key_report import describe_teams
    from modelyard.stores.access.teams import edit_team

    team = with_store(config, lambda store: edit_team(store, name, changes))
    _print_teams(with_store(config, lambda store: describe_teams(store, [team])))


@teams.command()
def delete(name: _Name, url: RemoteOption = None, config: ConfigOption = None) -> None:
    """Delete a team that has no keys. Its usage is kept."""
    if url:
        ControlClient(url, config).delete(_path(name))
    else:
        from modelyard.stores.access.teams import delete_team

        with_store(config, lambda store: delete_team(store, name))
    print(f"{name} is deleted.")


def _path(name: str) -> str:
    return f"teams/{quote(name, safe='')}"


def _print_teams(listed: list[dict[str, Any]]) -> None:
    rows = ((team["name"], len(team["keys"]), *terms_cells(team)) for team in listed)
    print_table(("NAME", "KEYS", *TERMS_HEADER), rows)
