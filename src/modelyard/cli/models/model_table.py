"""What `modelyard list` prints. It imports no argument parser, so that a plain `list` can skip that."""

import time
from pathlib import Path

import msgspec

from modelyard.base.sizes import readable_size
from modelyard.cli.output import print_json, print_table, remark
from modelyard.local.library.listing import LibraryEntry, list_models_of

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

        models = msgspec.convert(ControlClient(url, config).get("library")["data"], list[LibraryEntry])
    else:
        models = list_models_of(config, models_dir)
    if as_json:
        print_json(list(map(msgspec.structs.asdict, models)))
    elif models:
        print_table(("NAME", "KIND", "SIZE", "MODIFIED", ""), map(_row, models))
    else:
        remark("There are no models yet. Find one with `modelyard search WORDS`, and get it with `pull`.")


def _row(model: LibraryEntry) -> tuple[str, ...]:
    size = readable_size(model.size) if model.size else "-"
    kind = f"hosted by {model.source}" if model.kind == "hosted" else model.kind
    return model.id, kind, size, ago(model.modified) if model.modified else "-", model.problem or ""


def ago(moment: float) -> str:
    seconds = time.time() - moment
    for unit, length in _UNITS:
        if (count := int(seconds // length)) > 0:
            return f"{count} {unit}{'s' * (count > 1)} ago"
    return "just now"
