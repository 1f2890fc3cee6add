"""The models that this machine has, and those that the hub offers."""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from modelyard.local.library.details import NoSuchModel, describe_model, find_model
from modelyard.local.library.listing import list_models
from modelyard.local.library.removal import plan_removal
from modelyard.local.machine.hardware import detect_hardware
from modelyard.protocols.body import encode_json
from modelyard.protocols.errors import GatewayError
from modelyard.server.control.dependencies import Admin, RunningGateway
from modelyard.server.control.models.pulls import RunningPulls
from modelyard.stores.access.audit import entry_for

router = APIRouter(tags=["local models"])


@router.get("/library")
def library(gateway: RunningGateway) -> Response:
    """Local, declared and hosted models, as `modelyard list` shows them."""
    return Response(
        encode_json({"data": list_models(gateway.snapshot.config)}), media_type="application/json"
    )


@router.get("/library/{name:path}")
def show_model(gateway: RunningGateway, name: str) -> dict[str, Any]:
    """One model's size, context, files and settings."""
    with _as_not_found():
        return describe_model(gateway.snapshot.config, name)


@router.delete("/library/{name:path}")
async def remove_model(
    gateway: RunningGateway,
    pulls: RunningPulls,
    admin: Admin,
    name: str,
    keep_weights: bool = False,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Unload a local model, and delete its .kcpps and the downloads that only it used."""
    from modelyard.cluster.files.lacking import needed_elsewhere

    config = gateway.snapshot.config
    with _as_not_found():
        model = await asyncio.to_thread(find_model, config, name)
    removal = await asyncio.to_thread(
        plan_removal, config, model, needed_elsewhere, keeps_weights=keep_weights
    )
    freed = sum(removal.sizes.values())
    if not dry_run:
        if model.id in gateway.yard.catalog.entries:
            await gateway.yard.unload(name=model.id)
        freed = await asyncio.to_thread(removal.carry_out)
        await gateway.yard.refresh()
        await pulls.forget(model.id)
        await gateway.keyring.store.note(entry_for(admin, "model.remove", model.id, {"freed": freed}))
    files = list(map(str, [removal.config_file, *removal.sizes]))
    return {"id": model.id, "files": files, "freed": freed, "note": removal.note}


@router.get("/hub/models")
def search_models(
    search: Annotated[str, Query(min_length=1, max_length=200)],
    limit: Annotated[int, Query(ge=1, le=50)] = 10,
) -> dict[str, Any]:
    """GGUF models on Hugging Face, the most downloaded first. Each `reference` can be given to `pulls`.

    Each has the best quant for `machine`, whose memory is in bytes.
    """
    from modelyard.local.weights.getting.search import search_hub

    machine = detect_hardware()
    return {
        "data": list(map(asdict, search_hub(search, limit, machine))),
        "machine": {"ram": machine.ram_total, "vram": machine.vram_total},
    }


@contextlib.contextmanager
def _as_not_found() -> Iterator[None]:
    try:
        yield
    except NoSuchModel as error:
        raise GatewayError(404, "model_not_found", str(error)) from None
