"""The results of resolving a config, one row per file."""

from collections.abc import Iterator, Sequence
from typing import Any

from modelyard.base.problems import UserError
from modelyard.local.assets.needs import NeededAsset
from modelyard.local.assets.resolver import Found


def result_rows(
    needs: Sequence[NeededAsset], outcomes: Sequence[list[Found] | UserError]
) -> list[dict[str, Any]]:
    rows = (row for need, outcome in zip(needs, outcomes, strict=True) for row in _rows(need, outcome))
    return [{key: value for key, value in row.items() if value is not None} for row in rows]


def _rows(need: NeededAsset, outcome: list[Found] | UserError) -> Iterator[dict[str, Any]]:
    for position, piece in enumerate(need.bundle.pieces):
        row = {"field": need.bundle.key, "filename": piece.name, "hash": piece.digest}
        if isinstance(outcome, UserError):
            yield {**row, "resolved": False, "failure": str(outcome)}
        else:
            found = outcome[position]
            yield {
                **row,
                "resolved": True,
                "source": found.source,
                "path": str(found.path),
                "verification": "sha256" if piece.digest else "none",
                "commit": piece.origin.revision if piece.origin and need.url is None else None,
            }
