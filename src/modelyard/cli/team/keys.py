"""`modelyard keys`. It works on the document's store, or with --url on a running gateway's."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from modelyard.base.problems import UserError
from modelyard.cli.connect.address import ADMIN_KEY_VARIABLE
from modelyard.cli.options import ConfigOption, JsonOption, RemoteOption, given
from modelyard.cli.output import print_json, print_table, remark
from modelyard.cli.team.roster_client import ask
from modelyard.cli.team.terms import TERMS_HEADER, require_a_change, takes_terms, terms_cells

app = typer.Typer(
    name="keys", help="Make, list, edit, rotate, revoke and import named keys.", no_args_is_help=True
)

_KEEP_IT = "Keep it now: only its hash is stored. A running gateway takes it within a second."


def _complete_name(incomplete: str) -> list[str]:
    names = (key["name"] for key in _listed(None, None) if not key["revoked_at"])
    return [name for name in names if name.startswith(incomplete)]


_Name = Annotated[str, typer.Argument(help="The key's name.", autocompletion=_complete_name)]
_Team = Annotated[str | None, typer.Option(help="The team whose budget, limits and models it shares.")]
_Expires = Annotated[
    str | None, typer.Option(metavar="WHEN", help="A duration such as 30d, a date or time in UTC, or never.")
]


@app.command()
@takes_terms
def new(
    name: Annotated[str, typer.Argument(help="What logs and usage will call it.")],
    team: _Team = None,
    expires: _Expires = None,
    *,
    terms: dict[str, Any],
    admin: Annotated[bool, typer.Option("--admin", help="Also open the dashboard and control API.")] = False,
    url: RemoteOption = None,
    config: ConfigOption = None,
) -> None:
    """Make a key and print it. It is never shown again."""
    made = ask(
        url, config, "POST", "keys", **terms, **given(team=team, expires=expires), name=name, admin=admin
    )
    print(made["key"], flush=True)
    if url:
        return
    remark(_KEEP_IT)
    if admin:
        remark(f"Type it into the dashboard, and set {ADMIN_KEY_VARIABLE} to it for commands such as `ps`.")
    elif len(_listed(None, config)) == 1:
        remark(
            "From now on clients need a key, on this machine too, and the dashboard needs an admin key.",
            "If the document has none, make one with `modelyard keys new NAME --admin`.",
        )


@app.command("list")
def list_keys(
    team: Annotated[str | None, typer.Option(help="Only the keys of this team.")] = None,
    as_json: JsonOption = False,
    url: RemoteOption = None,
    config: ConfigOption = None,
) -> None:
    """Show the stored keys. Those in the document are not among them."""
    listed = [key for key in _listed(url, config) if team in (None, key["team"])]
    if as_json:
        print_json(listed)
    elif listed:
        _print_keys(listed)
    elif team:
        print("That team has no keys. `modelyard teams list` shows the teams.")
    else:
        print("There are no stored keys. Make one with `modelyard keys new NAME`.")


@app.command()
@takes_terms
def edit(
    name: _Name,
    team: _Team = None,
    no_team: Annotated[bool, typer.Option("--no-team", help="Take it out of its team.")] = False,
    expires: _Expires = None,
    *,
    terms: dict[str, Any],
    url: RemoteOption = None,
    config: ConfigOption = None,
) -> None:
    """Change the terms that are given. The secret stays the same."""
    if no_team and team is not None:
        raise UserError("Give either --team or --no-team.")
    changes = terms | given(team=team, expires=expires) | ({"team": None} if no_team else {})
    require_a_change(changes)
    _print_keys([ask(url, config, "PATCH", "keys", name, **changes)])


@app.command()
def rotate(
    name: _Name,
    overlap: Annotated[
        str | None,
        typer.Option(help="How long the old secret still works. 0 for not at all.", show_default="24h"),
    ] = None,
    expires: _Expires = None,
    url: RemoteOption = None,
    config: ConfigOption = None,
) -> None:
    """Give a key a new secret and print it. Its terms and spending are kept."""
    from modelyard.stores.access.keys import USUAL_OVERLAP
    from modelyard.stores.access.terms import readable_time

    length = USUAL_OVERLAP if overlap is None else overlap
    made = ask(url, config, "POST", "keys", name, "rotate", overlap=length, expires=expires)
    print(made["key"], flush=True)
    remark(_KEEP_IT)
    if ends := [each["ends_at"] for each in made["former_secrets"]]:
        remark(
            f"The old secret works until {readable_time(max(ends))}. If it leaked, rotate with --overlap 0."
        )
    else:
        remark("The old secret no longer works.")


@app.command()
def revoke(name: _Name, url: RemoteOption = None, config: ConfigOption = None) -> None:
    """Refuse a key from now on. Its usage is kept."""
    ask(url, config, "DELETE", "keys", name)
    print(f"{name} is revoked.")


@app.command("import")
def import_(
    files: Annotated[
        list[Path], typer.Argument(help="Saved replies of LiteLLM's /team/list, /key/list and /model/info.")
    ],
    url: RemoteOption = None,
    config: ConfigOption = None,
) -> None:
    """Take over LiteLLM's keys and teams, with their limits and spending. Clients keep their secrets."""
    from modelyard.config.importing.litellm.key_export import read_export
    from modelyard.config.importing.litellm.keys import RosterConversion

    converted = RosterConversion(read_export(files))
    added = ask(url, config, "POST", "keys", "import", teams=converted.teams, keys=converted.keys)
    remark(*(f"{message}: {', '.join(names)}" for message, names in converted.notes.items()))
    for kind, wanted in (("teams", converted.teams), ("keys", converted.keys)):
        known = len(wanted) - len(added[kind])
        unchanged = f", and {known} already here and left unchanged" if known else ""
        print(f"{kind.capitalize()}: {len(added[kind])} imported{unchanged}.")


def _listed(url: str | None, config: Path | None) -> list[dict[str, Any]]:
    return list(ask(url, config, "GET", "keys")["data"])


def _print_keys(listed: list[dict[str, Any]]) -> None:
    print_table(("NAME", "KEY", "TEAM", *TERMS_HEADER, "MADE", "EXPIRES", "STATE"), map(_row, listed))


def _row(key: dict[str, Any]) -> tuple[str, ...]:
    from modelyard.stores.access.terms import readable_time

    former = (f"...{each['hint']} until {readable_time(each['ends_at'])}" for each in key["former_secrets"])
    return (
        key["name"],
        ", ".join([f"...{key['hint']}", *former]),
        key["team"] or "-",
        *terms_cells(key),
        time.strftime("%Y-%m-%d", time.localtime(key["created_at"])),
        "never" if key["expires_at"] is None else readable_time(key["expires_at"]),
        "admin" if key["admin"] and key["state"] == "active" else key["state"],
    )
