"""Programs that count text in UTF-16 cut emoji in two, and escape each half. msgspec refuses a lone one."""

import re

MOST_HALVES = 500_000  # each costs 100 bytes of memory to mend
_HIGH, _LOW = rb"[dD][89abAB][0-9a-fA-F]{2}", rb"[dD][c-fC-F][0-9a-fA-F]{2}"
HALF_A_PAIR = re.compile(rb"\\u(?:%b(?!\\u%b)|(?<!\\u%b\\u)%b)" % (_HIGH, _LOW, _HIGH, _LOW))
_ends_in_half = re.compile(rb'(?<!\\)\\u%b(?=")' % _HIGH).search
_starts_with_half = re.compile(rb'(?<=")\\u%b' % _LOW).search


def without_halves(document: bytes) -> bytes:
    """Each becomes U+FFFD, up to `MOST_HALVES`."""
    if b"\0" in document:  # no JSON holds one
        return document
    # With escaped backslashes out of the way, each one that remains starts an escape.
    mended = HALF_A_PAIR.sub("\ufffd".encode(), document.replace(b"\\\\", b"\0"), MOST_HALVES)
    return mended.replace(b"\0", b"\\\\")


def rejoin(held: bytes, event: bytes) -> tuple[bytes, bytes]:
    """For a cut between two events of a stream: the half to hold for the next, and this one made whole."""
    if low := _starts_with_half(event):
        event = event[: low.start()] + held + event[low.start() :]
    if high := _ends_in_half(event):
        return high[0], event[: high.start()] + event[high.end() :]
    return b"", event
