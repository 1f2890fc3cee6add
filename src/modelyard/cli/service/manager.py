"""What each platform's service manager is asked to do."""

import subprocess
from collections.abc import Sequence
from typing import Protocol

from modelyard.base.problems import UserError


class ServiceManager(Protocol):
    def install(self, command: Sequence[str]) -> None:
        """Starts the command now and at each login, in place of any that was installed before."""

    def uninstall(self) -> None: ...

    def advice(self) -> str | None:
        """What else the user should know after installing."""


def call(*command: str, may_fail: bool = False) -> str:
    try:
        ended = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        if may_fail:
            return ""
        raise UserError(
            f"{command[0]} was not found. Have this system's own service manager run `modelyard serve`."
        ) from None
    if ended.returncode and not may_fail:
        raise UserError(f"`{' '.join(command)}` failed: {(ended.stderr or ended.stdout).strip()}")
    return ended.stdout
