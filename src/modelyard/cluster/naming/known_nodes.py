"""What each node last held, kept across the master's restarts.

A node that is away keeps its models. So their names keep their meaning, and a request for one of them
is refused instead of going to a provider whose pattern matches the name.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec

from modelyard.base.problems import UserError
from modelyard.cluster.messages import Holdings

FILE_NAME = "nodes.json"


class _Stored(msgspec.Struct):
    version: Literal[1]
    nodes: dict[str, Holdings]  # by URL


def read_known_nodes(file: Path) -> dict[str, Holdings]:
    """Raises UserError. Blocks."""
    try:
        return msgspec.json.decode(file.read_bytes(), type=_Stored).nodes
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, OSError) as error:
        remedy = "Restore it from a backup, or delete it and start the master while every node is up."
        raise UserError(f"{file} cannot be read: {error}. {remedy}") from None


def encode_known_nodes(nodes: Mapping[str, Holdings]) -> bytes:
    return msgspec.json.encode(_Stored(1, dict(nodes)))
