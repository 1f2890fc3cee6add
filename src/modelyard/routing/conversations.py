"""Remembers which model a conversation is on. A switch costs the prompt cache, and changes the style."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from modelyard.config.schema.routing.recipes import Protection
from modelyard.delivery.plan import Stage
from modelyard.protocols.trace import Trace
from modelyard.routing.signals.view import View, text_of
from modelyard.routing.signals.wrappers import written_by_person

_MOST_REMEMBERED = 20_000

ConversationKey = tuple[object, ...]


class ConversationState(NamedTuple):
    """The model that a conversation is on, and how it came there."""

    model: str
    decision: str  # the one that put it there; empty for the default model


class Memory:
    """Holds hashes, never text."""

    def __init__(self) -> None:
        # A trace is filled in by delivery, so it names the model that answered after any fallback.
        self._last: OrderedDict[int, tuple[Trace, str, float]] = OrderedDict()

    def recall(self, identity: ConversationKey) -> tuple[ConversationState | None, float]:
        trace, decision, at = self._last.get(hash(identity), (None, "", 0.0))
        model = None if trace is None else model_to_keep(trace)
        return ConversationState(model, decision) if model else None, at

    def remember(self, identity: ConversationKey, trace: Trace, decision: str, now: float) -> Stage | None:
        """A memory that cannot keep the trace itself returns a stage, which sees the call end."""
        key = hash(identity)
        self._last[key] = trace, decision, now
        self._last.move_to_end(key)
        if len(self._last) > _MOST_REMEMBERED:
            self._last.popitem(last=False)
        return None


def model_to_keep(trace: Trace) -> str | None:
    has_failed = any(each.model == trace.model for each in trace.failed_attempts) and not trace.usage
    return None if trace.error or has_failed else trace.model


class Conversations:
    def __init__(self, settings: Protection, memory: Memory) -> None:
        names = [settings.identity.headers.conversation, settings.identity.headers.session]
        if settings.scope == "session":
            names.reverse()
        self._header, self._other_header = (name.lower().encode() for name in names)
        self._longest_idle = settings.tuning.idle_timeout_seconds
        self._memory = memory

    def place_of(self, recipe: str, view: View, now: float) -> ConversationState | None:
        if not (view.follows_assistant or self._declared_id(view)):
            return None
        turns = view.written_turns if is_mid_turn(view) else view.written_turns[:-1]
        place, at = self._memory.recall(self._identity(recipe, view, turns))
        return place if now - at <= self._longest_idle else None

    def note(self, recipe: str, view: View, now: float, decision: str) -> Stage | None:
        identity = self._identity(recipe, view, view.written_turns)
        return self._memory.remember(identity, view.call.trace, decision, now)

    def _declared_id(self, view: View) -> bytes | None:
        headers = view.call.headers
        return headers.get(self._header) or headers.get(self._other_header)

    def _identity(self, recipe: str, view: View, turns: Sequence[str]) -> ConversationKey:
        """Without an ID, the turns so far tell one conversation from another."""
        which = self._declared_id(view) or (len(turns), *(turns or view.user_turns)[:1], *turns[-1:])
        return recipe, view.caller.key_id, view.caller.user, which


def is_mid_turn(view: View) -> bool:
    """Whether the assistant has already spoken since the last user turn, as in a tool loop."""
    for message in reversed(view.call.request.messages):
        if message.role == "assistant":
            return True
        if message.role == "user" and written_by_person(text_of(message)):
            break
    return False
