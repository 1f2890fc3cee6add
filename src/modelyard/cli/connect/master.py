"""Lets the commands that read this machine's files see the nodes too, where this machine is a master."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from modelyard.cli.control_client import ControlClient


def own_master(config: Path | None, models_dir: Path | None = None) -> "ControlClient | None":
    """A client for the master that this user last served, unless the command names other models."""
    from modelyard.cluster.documents import noted_document

    file = None if models_dir else noted_document("master")
    if file is None or (config is not None and config.resolve() != file):
        return None
    from modelyard.base.problems import UserError
    from modelyard.cli.control_client import ControlClient
    from modelyard.cli.options import load_document

    try:
        return ControlClient(None, file) if load_document(file).cluster.role == "master" else None
    except UserError:  # `serve` and `doctor` say what is wrong with it
        return None
