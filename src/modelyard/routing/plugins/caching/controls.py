"""What a client may ask of the cache in a header, where the decision allows that."""

import math
from dataclasses import dataclass

from modelyard.config.schema.routing.plugins import RequestControls
from modelyard.protocols.errors import invalid_request


@dataclass(slots=True)
class Wishes:
    lifetime: float  # 0 keeps the answer out of the cache
    oldest: float = math.inf  # of an answer that will do; below 0, none will


def read_wishes(header: bytes, controls: RequestControls, lifetime: float) -> Wishes:
    """A directive that is not allowed is ignored, as in HTTP."""
    pairs = (each.partition("=") for each in header.decode(errors="replace").lower().split(","))
    asked = {name.strip(): value.strip() for name, _, value in pairs}
    if controls.allowed is not None:
        asked = {name: value for name, value in asked.items() if name in controls.allowed}
    wishes = Wishes(lifetime)
    if "ttl" in asked:
        wishes.lifetime = min(_seconds(asked["ttl"], controls), controls.max_ttl_seconds or lifetime)
    if "max-age" in asked:
        wishes.oldest = _seconds(asked["max-age"], controls)
    if "no-cache" in asked or "bypass" in asked:
        wishes.oldest = -1
    if "no-store" in asked or "bypass" in asked:
        wishes.lifetime = 0
    return wishes


def _seconds(value: str, controls: RequestControls) -> float:
    if not (value.isascii() and value.isdigit()):
        raise invalid_request(f"In {controls.header}, ttl and max-age take whole seconds, such as ttl=60.")
    return float(value)
