"""What `modelyard list` prints. It imports no argument parser, so that a plain `list` can skip that."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from modelyard.base.problems import UserError
from modelyard.base.sizes import readable_size
from modelyard.cli.connect.master import own_master
from modelyard.cli.output import print_json, print_table, remark
from modelyard.local.library.listing import LibraryEntry, list_models_of

if TYPE_CHECKING:
    from modelyard.cli.control_client import ControlClient

_KIND_OF_FLAG = {
    "llm": "chat",
    "embeddings": "embedding",
    "image": "image",
    "voice": "voice",
    "music": "music",
}
_UNITS = (("year", 365 * 86400), ("month", 30 * 86400), ("day", 86400), ("hour", 3600), ("minute", 60))


def print_models(
    config: Path | None = None,
    models_dir: Path | None = None,
    url: str | None = None,
    *,
    as_json: bool = False,
) -> None:
    if url:
        from modelyard.cli.control_client import ControlClient

        client = ControlClient(url, config)
        models = msgspec.convert(client.get("library")["data"], list[LibraryEntry])
        master = client if client.get("nodes")["role"] == "master" else None
    else:
        models, master = list_models_of(config, models_dir), own_master(config, models_dir)
    placed = _with_nodes(models, master) if master else [(model, "") for model in models]
    if as_json:
        print_json(
            [msgspec.structs.asdict(model) | ({"node": node} if node else {}) for model, node in placed]
        )
    elif placed:
        header = ("NAME", "KIND", "SIZE", "MODIFIED", "NODE" if any(node for _, node in placed) else "", "")
        print_table(header, (_row(*each) for each in placed))
    else:
        remark("There are no models yet. Find one with `modelyard search WORDS`, and get it with `pull`.")


def _with_nodes(own: list[LibraryEntry], master: "ControlClient") -> list[tuple[LibraryEntry, str]]:
    """Every machine's models under their public IDs, each with its machine."""
    try:
        records, home = master.get("models", brief=True)["data"], master.get("nodes")["data"][0]["node_id"]
    except (UserError, IndexError):
        remark(f"The nodes' models are not listed, since their master does not answer at {master.url}.")
        return [(model, "") for model in own]
    at_home = {it["local_id"]: it for it in records if it.get("node_id") == home}
    placed = [
        (it, "") if it.kind == "hosted" else (_on_master(it, at_home.get(it.id, {})), home) for it in own
    ]
    placed += ((_on_node(it), it["node_id"]) for it in records if it["source"] == "slave")
    return sorted(placed, key=lambda each: each[0].id.casefold())


def _on_master(model: LibraryEntry, record: dict[str, Any]) -> LibraryEntry:
    name, problem = record.get("public_id") or model.id, model.problem or record.get("problem")
    return msgspec.structs.replace(model, id=name, problem=problem)


def _on_node(record: dict[str, Any]) -> LibraryEntry:
    return LibraryEntry(
        record.get("public_id") or record["local_id"],
        ", ".join(kind for flag, kind in _KIND_OF_FLAG.items() if record[f"has_{flag}"]) or "invalid",
        record.get("filename", ""),
        record["size"] or None,
        record["created"] or None,
        record.get("problem") or (None if record["available"] else "unavailable"),
    )


def _row(model: LibraryEntry, node: str) -> tuple[str, ...]:
    size = readable_size(model.size) if model.size else "-"
    kind = f"hosted by {model.source}" if model.kind == "hosted" else model.kind
    return model.id, kind, size, ago(model.modified) if model.modified else "-", node, model.problem or ""


def ago(moment: float) -> str:
    seconds = time.time() - moment
    for unit, length in _UNITS:
        if (count := int(seconds // length)) > 0:
            return f"{count} {unit}{'s' * (count > 1)} ago"
    return "just now"
