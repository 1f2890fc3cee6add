"""Where modelyard keeps its files: the platform's usual folders, or all under `MODELYARD_HOME`."""

import os
from collections.abc import Callable
from pathlib import Path

import platformdirs


def engines_folder() -> Path:
    return _folder("engines", platformdirs.user_data_path)


def models_folder() -> Path:
    """Weights that modelyard converted or fetched itself."""
    return _folder("models", platformdirs.user_data_path)


def store_folder() -> Path:
    """The user's own `.kcpps` files, which are served from any working folder."""
    return _folder("kcpps", platformdirs.user_data_path)


def state_folder() -> Path:
    """Keys, databases and whatever else must survive a restart."""
    return _folder("state", platformdirs.user_state_path)


def cache_folder() -> Path:
    """What can be deleted at the cost of time only."""
    return _folder("cache", platformdirs.user_cache_path)


def saved_document() -> Path:
    """Where edits go when no config file is named. Once it exists, it stands in for no file."""
    return state_folder() / "config.yaml"


def with_home(path: str | Path) -> Path:
    """Expands `~`. As in a shell, `~name` stays as it is if there is no such user."""
    try:
        return Path(path).expanduser()
    except (RuntimeError, ValueError):
        return Path(path)


def _folder(name: str, usual: Callable[..., Path]) -> Path:
    home = os.environ.get("MODELYARD_HOME")
    return (with_home(home).absolute() if home else usual("modelyard", appauthor=False)) / name
