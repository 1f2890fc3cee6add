"""Lone surrogates, which msgspec refuses. Programs that cut text in UTF-16 units leave them in JSON."""

import re

MOST_LONE_SURROGATES = 500_000  # each costs 100 bytes of memory to mend
_HIGH, _LOW = rb"[dD][89abAB][0-9a-fA-F]{2}", rb"[dD][c-fC-F][0-9a-fA-F]{2}"
LONE_SURROGATE = re.compile(rb"\\u(?:%b(?!\\u%b)|(?<!\\u%b\\u)%b)" % (_HIGH, _LOW, _HIGH, _LOW))
_ends_in_high = re.compile(rb'(?<!\\)\\u%b(?=")' % _HIGH).search
_starts_with_low = re.compile(rb'(?<=")\\u%b' % _LOW).search


def replace_lone_surrogates(document: bytes) -> bytes:
    """Each becomes U+FFFD, up to `MOST_LONE_SURROGATES`."""
    if b"\0" in document:  # no JSON holds one
        return document
    # With escaped backslashes out of the way, each one that remains starts an escape.
    mended = LONE_SURROGATE.sub("\ufffd".encode(), document.replace(b"\\\\", b"\0"), MOST_LONE_SURROGATES)
    return mended.replace(b"\0", b"\\\\")


def rejoin(held: bytes, event: bytes) -> tuple[bytes, bytes]:
    """For a pair split across events: the high surrogate to hold for the next, and this event repaired."""
    if low := _starts_with_low(event):
        event = event[: low.start()] + held + event[low.start() :]
    if high := _ends_in_high(event):
        return high[0], event[: high.start()] + event[high.end() :]
    return b"", event
