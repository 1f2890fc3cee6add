"""A task that starts at this user's login, on Windows."""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from xml.sax.saxutils import escape

from modelyard.base.problems import UserError
from modelyard.cli.service.manager import call

# By default a task is ended after three days or on battery, and runs at a low priority.
_TASK = """\
<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <Triggers><LogonTrigger><UserId>{user}</UserId></LogonTrigger></Triggers>
  <Principals>
    <Principal id="Author"><UserId>{user}</UserId><LogonType>InteractiveToken</LogonType></Principal>
  </Principals>
  <Settings>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <Priority>4</Priority>
    <RestartOnFailure><Interval>PT1M</Interval><Count>255</Count></RestartOnFailure>
  </Settings>
  <Actions Context="Author">
    <Exec><Command>{program}</Command><Arguments>{arguments}</Arguments></Exec>
  </Actions>
</Task>
"""


class TaskScheduler:
    def __init__(self, user: str) -> None:
        self._user = user
        self._name = "modelyard for " + user.rpartition("\\")[2]  # all users' tasks are in one list

    def install(self, command: Sequence[str]) -> None:
        program, arguments = command[0], subprocess.list2cmdline(command[1:])
        if variable := re.search(r"%[^%\\]+%", f"{program}\\{arguments}"):
            raise UserError(
                f"The task scheduler would take {variable[0]} in a path for a variable, and has no way to "
                "escape it. Install modelyard, and set MODELYARD_HOME, in folders without such a name."
            )
        task = _TASK.format(
            user=escape(self._user), program=escape(f'"{program}"'), arguments=escape(arguments)
        )
        call("schtasks", "/End", "/TN", self._name, may_fail=True)
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "task.xml")
            file.write_text(task, encoding="utf-16")
            call("schtasks", "/Create", "/TN", self._name, "/XML", str(file), "/F")
        call("schtasks", "/Run", "/TN", self._name)

    def uninstall(self) -> None:
        call("schtasks", "/End", "/TN", self._name, may_fail=True)
        call("schtasks", "/Delete", "/TN", self._name, "/F", may_fail=True)

    def advice(self) -> None:
        return None
