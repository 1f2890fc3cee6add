"""`modelyard keys`. It works on the document's store, or with --url on a running gateway's."""

import time
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from modelyard.base.problems import UserError
from modelyard.cli.connect.address import ADMIN_KEY_VARIABLE
from modelyard.cli.control_client import ControlClient
from modelyard.cli.options import ConfigOption, JsonOption, RemoteOption
from modelyard.cli.output import print_json, print_table, remark
from modelyard.cli.team import terms
from modelyard.cli.team.terms import TERMS_HEADER, given_terms, require_a_change, terms_cells, with_store

app = typer.Typer()
keys = typer.Typer(help="Make, list, edit, rotate and revoke named keys.", no_args_is_help=True)
app.add_typer(keys, name="keys")

_KEEP_IT = "Keep it now: only its hash is stored. A running gateway takes it within a second."


def _complete_name(incomplete: str) -> list[str]:
    names = (key["name"] for key in _listed(None, None) if not key["revoked_at"])
    return [name for name in names if name.startswith(incomplete)]


_Name = Annotated[str, typer.Argument(help="The key's name.", autocompletion=_complete_name)]
_Team = Annotated[str | None, typer.Option(help="The team whose budget, limits and models it shares.")]
_Expires = Annotated[
    str | None, typer.Option(metavar="WHEN", help="A duration such as 30d, a date or time in UTC, or never.")
]


@keys.command()
def new(
    name: Annotated[str, typer.Argument(help="What logs and usage will call it.")],
    team: _Team = None,
    expires: _Expires = None,
    model: terms.ModelsOption = None,
    rpm: terms.RpmOption = None,
    tpm: terms.TpmOption = None,
    budget: terms.BudgetOption = None,
    currency: terms.CurrencyOption = None,
    period: terms.PeriodOption = None,
    private_only: terms.PrivateOption = None,
    admin: Annotated[bool, typer.Option("--admin", help="Also open the dashboard and control API.")] = False,
    url: RemoteOption = None,
    config: ConfigOption = None,
) -> None:
    """Make a key and print it. It is never shown again."""
    written = given_terms(model, rpm, tpm, budget, currency, period, private_only, team=team, expires=expires)
    written |= {"name": name, "admin": admin}
    if url:
        print(ControlClient(url, config).post("keys", written)["key"])
        return
    from modelyard.stores.access.keys import issue_key

    secret, _ = with_store(config, lambda store: issue_key(store, written))
    print(secret, flush=True)
    remark(_KEEP_IT)
    if admin:
        remark(f"Type it into the dashboard, and set {ADMIN_KEY_VARIABLE} to it for commands such as `ps`.")
    elif len(_listed(None, config)) == 1:
        remark(
            "From now on clients need a key, on this machine too, and the dashboard needs an admin key.",
            "If the document has none, make one with `modelyard keys new NAME --admin`.",
        )


@keys.command("list")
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


@keys.command()
def edit(
    name: _Name,
    team: _Team = None,
    no_team: Annotated[bool, typer.Option("--no-team", help="Take it out of its team.")] = False,
    expires: _Expires = None,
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
    """Change the terms that are given. The secret stays the same."""
    if no_team and team is not None:
        raise UserError("Give either --team or --no-team.")
    changes = given_terms(model, rpm, tpm, budget, currency, period, private_only, team=team, expires=expires)
    changes |= {"team": None} if no_team else {}
    require_a_change(changes)
    if url:
        _print_keys([ControlClient(url, config).patch(_path(name), changes)])
        return
    from modelyard.stores.access.key_report import describe_keys
    from modelyard.stores.access.keys import edit_key

    key = with_store(config, lambda store: edit_key(store, name, changes))
    _print_keys(with_store(config, lambda store: describe_keys(store, [key])))


@keys.command()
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
    from modelyard.stores.access.keys import USUAL_OVERLAP, rotate_key
    from modelyard.stores.access.terms import readable_time

    length = USUAL_OVERLAP if overlap is None else overlap
    if url:
        made = ControlClient(url, config).post(
            f"{_path(name)}/rotate", {"overlap": length, "expires": expires}
        )
        secret, ends = made["key"], [each["ends_at"] for each in made["former_secrets"]]
    else:
        secret, key = with_store(config, lambda store: rotate_key(store, name, length, expires))
        ends = [each.ends_at for each in key.former]
    print(secret, flush=True)
    remark(_KEEP_IT)
    if ends:
        remark(
            f"The old secret works until {readable_time(max(ends))}. If it leaked, rotate with --overlap 0."
        )
    else:
        remark("The old secret no longer works.")


@keys.command()
def revoke(name: _Name, url: RemoteOption = None, config: ConfigOption = None) -> None:
    """Refuse a key from now on. Its usage is kept."""
    if url:
        ControlClient(url, config).delete(_path(name))
    else:
        from modelyard.stores.access.keys import revoke_key

        with_store(config, lambda store: revoke_key(store, name))
    print(f"{name} is revoked.")


def _path(name: str) -> str:
    return f"keys/{quote(name, safe='')}"


def _listed(url: str | None, config: Path | None) -> list[dict[str, Any]]:
    if url:
        return list(ControlClient(url, config).get("keys")["data"])
    from modelyard.stores.access.key_report import describe_keys

    return with_store(config, describe_keys)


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
