"""`keep_alive`: how long a model stays loaded after a request."""

import math
import re

from modelyard.protocols.call import Call
from modelyard.protocols.errors import invalid_request
from modelyard.protocols.model_field import member

_SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"\d+(?:\.\d*)?|\.\d+"
_PART = re.compile(rf"({_NUMBER})({'|'.join(_SECONDS_IN)})")
_DURATION = re.compile(rf"[-+]?(?:(?:{_PART.pattern})+|{_NUMBER})")
_LONGEST_TEXT = 64
_AS_GOOD_AS_FOREVER = 10**9


def keep_alive_seconds(call: Call) -> float | None:
    """From seconds, or a Go duration such as `1h30m`. A negative one is for ever. None if it is not given."""
    written = member(call.body, "keep_alive") if call.body is not None else None
    if written is None or written == "":
        return None
    if type(written) in (int, float):
        seconds = written
    elif type(written) is str and len(written) <= _LONGEST_TEXT and _DURATION.fullmatch(written):
        parts = [float(number) * _SECONDS_IN[unit] for number, unit in _PART.findall(written)]
        seconds = sum(parts) * (-1 if written.startswith("-") else 1) if parts else float(written)
    else:
        raise invalid_request('keep_alive must be seconds or a duration such as "10m".', "keep_alive")
    return float(seconds) if 0 <= seconds < _AS_GOOD_AS_FOREVER else math.inf
