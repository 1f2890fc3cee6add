"""Where `keys`, `teams` and `audit` send their requests: to a gateway, or to the document's own store."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from modelyard.cli.control_client import ControlClient
from modelyard.cli.options import load_document

if TYPE_CHECKING:
    from modelyard.stores.access.keys import KeyStore


def ask(url: str | None, config: Path | None, method: str, *path: str, **fields: Any) -> Any:
    """A request of the control API. `fields` are the query of a GET, and the body of any other."""
    if url:
        content = {"params" if method == "GET" else "json": fields} if fields else {}
        return ControlClient(url, config).call(method, "/".join(quote(it, safe="") for it in path), **content)
    import asyncio

    from modelyard.stores.choice import open_keys

    document = load_document(config)

    async def run() -> Any:
        store = open_keys(document)
        try:
            return await _answer(store, (method, *path), fields)
        finally:
            await store.close()

    return asyncio.run(run())


async def _answer(store: KeyStore, request: tuple[str, ...], fields: dict[str, Any]) -> Any:
    """As much of the control API's reply as the commands read."""
    from modelyard.stores.access import importing, keys, teams
    from modelyard.stores.access.audit import report_audit
    from modelyard.stores.access.key_report import describe_keys, describe_teams

    match request:
        case "GET", "keys":
            return {"data": await describe_keys(store)}
        case "POST", "keys":
            return {"key": (await keys.issue_key(store, fields))[0]}
        case "POST", "keys", "import":
            return await importing.import_roster(store, fields)
        case "PATCH", "keys", name:
            return (await describe_keys(store, [await keys.edit_key(store, name, fields)]))[0]
        case "POST", "keys", name, "rotate":
            secret, key = await keys.rotate_key(store, name, fields["overlap"], fields["expires"])
            return {"key": secret, "former_secrets": [{"ends_at": each.ends_at} for each in key.former]}
        case "DELETE", "keys", name:
            return await keys.revoke_key(store, name)
        case "GET", "teams":
            return {"data": await describe_teams(store)}
        case "POST", "teams":
            return await teams.add_team(store, fields)
        case "PATCH", "teams", name:
            return (await describe_teams(store, [await teams.edit_team(store, name, fields)]))[0]
        case "DELETE", "teams", name:
            return await teams.delete_team(store, name)
        case "GET", "audit":
            return await report_audit(
                store, fields.get("subject"), fields.get("by"), fields.get("before"), fields["limit"]
            )
    raise AssertionError(f"no command asks for {request}")
