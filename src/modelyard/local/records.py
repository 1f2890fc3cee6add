"""Each local model as `/router/v1/models` lists it."""

import asyncio
from collections.abc import Collection, Mapping
from typing import Any

from modelyard.base.task import Task
from modelyard.delivery.backend import LoadState
from modelyard.kcpps.config import LANE_OF, Kcpps
from modelyard.kcpps.unload_policy import LANES
from modelyard.local.catalog import Entry
from modelyard.local.identity import files_from_document, settings_hash
from modelyard.local.yard import Yard


async def describe_models(yard: Yard, *, with_hashes: bool = True) -> list[dict[str, Any]]:
    def describe(entry: Entry) -> dict[str, Any]:
        return (
            _describe(entry)
            | yard.assets.describe(entry.needs)
            | (_hashes(yard, entry) if with_hashes else {})
        )

    entries = list(yard.catalog.entries.values())
    records = await asyncio.to_thread(lambda: list(map(describe, entries)))
    for record, entry in zip(records, entries, strict=True):
        states = {task: yard.state_of(spec) for task, spec in entry.specs.items()}
        record |= {"state": yard.backend(entry.id).state, **describe_loaded(entry.tasks, states)}
        if failure := yard.failure_of(entry):
            record["failure"] = {"kind": failure.kind, "at": failure.at, "message": failure.message}
    return records


def identity_of(yard: Yard, entry: Entry) -> tuple[str, str | None]:
    """`config_hash`, and `model_hash` once every file is hashed. Blocks, but reads no weights."""
    files = files_from_document(entry, yard.document)
    return settings_hash(entry, yard.document), yard.assets.files_hash(entry.config, files)


def _hashes(yard: Yard, entry: Entry) -> dict[str, Any]:
    hashes = zip(("config_hash", "model_hash"), identity_of(yard, entry), strict=True)
    return {key: value for key, value in hashes if value}


def describe_log(yard: Yard, name: str, after: int) -> dict[str, Any]:
    lines = yard.log_of(name).after(after)
    return {"lines": [line for _, line in lines], "next": lines[-1][0] if lines else after}


def describe_loaded(tasks: Collection[Task], states: Mapping[Task, LoadState]) -> dict[str, bool]:
    loaded = {task for task, state in states.items() if state == "loaded"}
    return {
        "loaded": bool(loaded if set(tasks) == {"embeddings"} else loaded - {"embeddings"}),
        "embeddings_loaded": "embeddings" in loaded,
    }


def describe_capabilities(
    tasks: Collection[Task], is_multimodal: bool, context: int | None, config: Kcpps | None = None
) -> dict[str, Any]:
    lanes = {LANE_OF[task] for task in tasks}
    has: dict[str, bool] = {lane: lane in lanes for lane in LANES if lane != "text"}
    offers = {**has, "multimodal": is_multimodal}
    return {
        "has_llm": "text" in lanes,
        **{f"has_{name}": is_offered for name, is_offered in offers.items()},
        "capabilities": {
            "llm": "text" in lanes,
            "context": context or 0,
            **{name: _files_for(config, name) for name, is_offered in offers.items() if is_offered},
        },
    }


def _describe(entry: Entry) -> dict[str, Any]:
    config = entry.config
    is_multimodal = config is not None and "multimodal" in config.capabilities
    return {
        "public_id": entry.id,
        "local_id": entry.id,
        "size": entry.size,
        **describe_capabilities(entry.tasks, is_multimodal, entry.card.context_window, config),
        "backend_mode": entry.family,
        "source": "local",
        "available": bool(entry.specs),
        **(_of_the_file(config) if config else {}),
    }


def _of_the_file(config: Kcpps) -> dict[str, Any]:
    fields = {
        "filename": config.file.name,
        "created": int(config.mtime),
        "image_id": config.image_id,
        "public_image_id": config.image_id,
        "served_names": config.extra_ids,
        "vllm_task": config.vllm.task if config.vllm else None,
        "options": config.public_values(),
    }
    return {key: value for key, value in fields.items() if value}


def _files_for(config: Kcpps | None, capability: str) -> dict[str, str]:
    if config is None:
        return {}
    if capability == "multimodal":
        return {"projector": projector.name} if (projector := config.asset("mmproj")) else {}
    tasks: list[Task] = [task for task, lane in LANE_OF.items() if lane == capability]
    return {task: asset.name for task in tasks if (asset := config.model_for(task))}
