"""One line of a check-up. Unless it is `ok`, its text ends in the remedy."""

from typing import Literal

Finding = tuple[Literal["ok", "warning", "error"], str]
