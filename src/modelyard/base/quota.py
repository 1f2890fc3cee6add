"""How much a caller may ask for."""

from typing import NamedTuple


class Quota(NamedTuple):
    """Counted under its name, which refusals show. 0 is no limit."""

    name: str
    requests: int
    tokens: int
    seconds: int
