"""How much a caller may spend."""

from typing import NamedTuple


class Budget(NamedTuple):
    amount: float
    currency: str
    period: str  # day, week, month or total
