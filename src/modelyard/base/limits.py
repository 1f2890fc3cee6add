"""The limits on a caller: a rate limit and a spending budget."""

from typing import NamedTuple


class Quota(NamedTuple):
    """At most this many requests and tokens in each window of `seconds`. 0 means no limit."""

    name: str  # identifies its counters, and appears in refusals
    requests: int
    tokens: int
    seconds: int


class Budget(NamedTuple):
    amount: float
    currency: str
    period: str  # day, week, month or total
    account: str = ""  # the name under which its spending is stored, if that is not the key's
    holder: str = "this key"  # whose it is, as refusals say it
