"""A launch agent, on macOS."""

import plistlib
from collections.abc import Sequence
from pathlib import Path

from modelyard.base.files import write_atomically
from modelyard.cli.service.manager import call

_LABEL = "modelyard.gateway"


class Launchd:
    def __init__(self, user_id: int) -> None:
        self._domain = f"gui/{user_id}"

    def install(self, command: Sequence[str]) -> None:
        job = {
            "Label": _LABEL,
            "ProgramArguments": list(command),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ProcessType": "Interactive",  # otherwise macOS throttles the engines
        }
        self.uninstall()
        write_atomically(_job_file(), plistlib.dumps(job))
        _job_file().chmod(0o644)  # launchd refuses a file that others may write
        call("launchctl", "bootstrap", self._domain, str(_job_file()))

    def uninstall(self) -> None:
        call("launchctl", "bootout", self._domain, str(_job_file()), may_fail=True)
        _job_file().unlink(missing_ok=True)

    def advice(self) -> None:
        return None


def _job_file() -> Path:
    return Path.home() / "Library" / "LaunchAgents" / f"{_LABEL}.plist"
