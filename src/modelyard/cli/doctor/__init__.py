"""`modelyard doctor`: checks that this machine can serve a config."""

from typing import Literal

# One line of the report. Unless it is `ok`, its text ends with the remedy.
Finding = tuple[Literal["ok", "warning", "error"], str]
