"""Exports and resolves models on a running gateway, for the control API and for a cluster's master."""

from typing import Any

from modelyard.base.problems import UserError
from modelyard.kcpps.config import Kcpps
from modelyard.local.assets.export import Export, export_config
from modelyard.local.assets.results import result_rows
from modelyard.local.catalog import Entry
from modelyard.local.yard import Yard
from modelyard.protocols.errors import GatewayError, invalid_request


async def export_model(yard: Yard, name: str) -> Export:
    """Raises GatewayError."""
    _, config = await _named(yard, name)
    try:
        return await yard.assets.run(export_config, config, yard.assets.index)
    except UserError as error:
        raise GatewayError(400, "model_asset_export_failed", str(error)) from error


async def resolve_model(yard: Yard, name: str) -> dict[str, Any]:
    """Fetches a model's files, continuing if the caller is cancelled. Raises GatewayError."""
    entry, config = await _named(yard, name)
    outcomes = await yard.assets.resolve(entry.needs)
    await yard.refresh()
    return {"id": entry.id, "filename": config.file.name, "results": result_rows(entry.needs, outcomes)}


async def _named(yard: Yard, name: str) -> tuple[Entry, Kcpps]:
    await yard.refresh()
    if invalid := yard.catalog.invalid.get(name):
        raise invalid_request(str(invalid), "id")
    entry = yard.entry(name)
    if entry.config is None:
        raise invalid_request(f'"{entry.id}" is a declared model. Only a .kcpps file can be shared.', "id")
    return entry, entry.config
