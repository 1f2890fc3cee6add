"""How many tokens the text of a reply is likely to be, in any dialect."""

import re

from stringzilla import count

BYTES_PER_TOKEN = 4
_SAMPLE_BYTES = 2048  # a sample runs on to the end of its last event
_LARGEST_SAMPLE = 16 * 1024

# A quote inside a JSON string is escaped, so these match members only. A sample may end inside a string.
_STRING = rb'":\s*"((?:[^"\\]++|\\.)*+)'
_TEXT = re.compile(
    rb'"(?:content|text|refusal|reasoning|reasoning_content|thinking|arguments|partial_json|response|token)'
    + _STRING
)
_RESPONSES_DELTA = re.compile(rb'"delta' + _STRING)  # its other events repeat the text
_ESCAPE = re.compile(rb"\\(u....|.)")


class TextMeter:
    """How much text a stream has carried. Reading every event would slow the relay, so it keeps samples.

    Each sample stands for the stream up to the next. They are read only if the backend reports no usage.
    """

    __slots__ = ("_next_sample_at", "_samples", "events", "size")

    def __init__(self) -> None:
        self.events = self.size = self._next_sample_at = 0
        self._samples: list[tuple[int, bytes]] = []

    def add(self, events: bytes) -> None:
        size = self.size + len(events)
        if size > self._next_sample_at:
            self._sample(events)
        self.events += count(events, b"}\n")
        self.size = size

    def _sample(self, events: bytes) -> None:
        start = 0
        while start < len(events):
            end = events.find(b"\n\n", start + _SAMPLE_BYTES) + 1 or len(events)
            if (reached := self.size + end) > self._next_sample_at:
                self._samples.append((self.size + start, events[start : min(end, start + _LARGEST_SAMPLE)]))
                self._next_sample_at = reached + reached // 8
            start = end

    def tokens(self) -> int:
        """Engines send a token an event; some providers send a sentence."""
        ends = [*(start for start, _ in self._samples[1:]), self.size]
        spans = zip(self._samples, ends, strict=False)
        text = sum(_text_size(sample) / len(sample) * (end - start) for (start, sample), end in spans)
        return max(self.events, round(text / BYTES_PER_TOKEN))


def tokens_in_reply(reply: bytes) -> int:
    """Of a whole reply in any dialect."""
    return max(_text_size(reply) // BYTES_PER_TOKEN, 1) if reply else 0


def _text_size(data: bytes) -> int:
    pattern = _RESPONSES_DELTA if b'"type":"response.' in data or b"event: response." in data else _TEXT
    text = b"".join(pattern.findall(data))
    return len(_ESCAPE.sub(lambda escape: b"..." if len(escape[1]) > 1 else b".", text))
