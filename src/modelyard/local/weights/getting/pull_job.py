"""Runs one pull as a child process. It takes a JSON argument, and reports progress as JSON lines."""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

from modelyard.base.problems import UserError
from modelyard.base.progress import Progress
from modelyard.config.load import load_config
from modelyard.local.install.installer import Installer
from modelyard.local.install.needed import missing_engine
from modelyard.local.weights.configs import ConfigFolder
from modelyard.local.weights.getting.pull import pull_model

_SECONDS_BETWEEN_REPORTS = 0.1


def _report(**facts: object) -> None:
    try:
        os.write(sys.stdout.fileno(), json.dumps(facts).encode() + b"\n")
    except OSError:  # the gateway has gone
        os._exit(1)


def _pull(order: dict[str, Any], progress: Progress) -> str | None:
    """Returns the engine to install for it, if any."""
    document = load_config(order["file"] and Path(order["file"]), models_dir=Path(order["folder"])).document
    added = ConfigFolder.of(document).add(pull_model(order["reference"], progress).named(order["name"]))
    _report(model=added.id, kind=added.kind, notes=added.notes)
    return missing_engine(added, document) if order["install_engine"] else None


def _run(order: dict[str, Any]) -> None:
    reported_at: dict[str, float] = {}

    def progress(step: str, done: int, total: int | None) -> None:
        if done == total or time.monotonic() - reported_at.get(step, 0.0) > _SECONDS_BETWEEN_REPORTS:
            reported_at[step] = time.monotonic()
            _report(step=step, done=done, total=total)

    if engine := order["engine"] or _pull(order, progress):
        _report(step=f"Installing {engine}", engine=engine, done=0, total=None)
        Installer(engine, progress).install_fastest()


def _end_with_the_gateway() -> None:
    """Exits once the gateway is gone, so that a stalled download releases its lock.

    It polls by writing, because waiting on standard input hangs the import of NumPy on Windows.
    """
    while True:
        time.sleep(1)
        _report()


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_gateway, daemon=True).start()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _run(json.loads(sys.argv[1]))
    except (UserError, OSError) as error:
        _report(error=str(error)[:4000])
    except KeyboardInterrupt:
        _report(error="The pull was interrupted.")
