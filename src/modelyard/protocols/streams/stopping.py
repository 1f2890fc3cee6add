"""Stop sequences that are applied here, for backends that take few of them or none."""

from collections.abc import Sequence

from msgspec.structs import replace

from modelyard.protocols.errors import invalid_request
from modelyard.protocols.neutral.events import Event, Failed, Finished, StillWorking, TextDelta
from modelyard.protocols.streams.text_meter import BYTES_PER_TOKEN
from modelyard.protocols.streams.writer import HELD_DELTAS_PER_KEEP_ALIVE

_MOST_STOPS = 256
_LONGEST_STOP = 256
# An answer that ends this soon after the stop is read to its end, which has the provider's own counts.
_MOST_TOKENS_WITHHELD = 256


class Stopper:
    """Passes an answer's events on as far as the first stop sequence. Its end and its usage follow."""

    def __init__(self, stops: Sequence[str]) -> None:
        if len(stops) > _MOST_STOPS or max(map(len, stops)) > _LONGEST_STOP:
            raise invalid_request(f"Send at most {_MOST_STOPS} stop sequences of {_LONGEST_STOP} characters.")
        self._stops = [stop for stop in stops if stop]
        self._openings = {stop[0] for stop in self._stops}
        self._longest = max(map(len, stops))
        self._held = ""  # may turn out to begin a stop sequence
        self._stopped_by: str | None = None
        self._withheld = 0  # events
        self._size = self._size_withheld = 0

    @property
    def tokens_written(self) -> int:
        return self._size // BYTES_PER_TOKEN

    @property
    def withheld_tokens(self) -> int:
        return self._size_withheld // BYTES_PER_TOKEN

    @property
    def is_overrun(self) -> bool:
        """The model has written so much since the stop that it is better hung up on than paid."""
        return self.withheld_tokens > _MOST_TOKENS_WITHHELD

    def cut(self, events: list[Event]) -> list[Event]:
        passed: list[Event] = []
        for event in events:
            size = len(getattr(event, "text", "").encode())
            self._size += size
            if isinstance(event, Failed | StillWorking):
                passed.append(event)
            elif self._stopped_by is not None:
                self._size_withheld += size
                passed += self._after_the_stop(event)
            else:
                is_text = type(event) is TextDelta
                text = self._safe_text(event.text) if type(event) is TextDelta else self._take_held()
                passed += [TextDelta(text)] * bool(text) + [event] * (not is_text)
        return passed

    def _after_the_stop(self, event: Event) -> list[Event]:
        if type(event) is Finished:
            return [replace(event, reason="stop_sequence", stop_sequence=self._stopped_by)]
        self._withheld += 1
        return [] if self._withheld % HELD_DELTAS_PER_KEEP_ALIVE else [StillWorking()]

    def _take_held(self) -> str:
        held, self._held = self._held, ""
        return held

    def _safe_text(self, text: str) -> str:
        text = self._take_held() + text
        if found := _first_stop(text, self._stops):
            self._stopped_by = found[1]
            return text[: found[0]]
        tail = range(max(len(text) - self._longest + 1, 0), len(text))
        safe = next((at for at in tail if text[at] in self._openings), len(text))
        self._held = text[safe:]
        return text[:safe]


def _first_stop(text: str, stops: Sequence[str]) -> tuple[int, str] | None:
    """The position and text of the stop sequence that ends first, which a stream would meet first."""
    found = [(at + len(stop), at, stop) for stop in stops if (at := text.find(stop)) >= 0]
    return min(found)[1:] if found else None
