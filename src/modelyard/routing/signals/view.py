"""A request as signals see it. Each part is worked out on first use, and once."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from modelyard.protocols.call import Call, Caller
from modelyard.protocols.errors import invalid_request
from modelyard.protocols.neutral.request import Media, Message, Part, Reasoning, Text, ToolCall, ToolResult
from modelyard.protocols.wire_text import OtherContent, embedding_inputs, prompts_in, read_other_content
from modelyard.routing.signals.follow_ups import is_follow_up
from modelyard.routing.signals.wrappers import written_by_person

_MOST_TASK_TURNS = 16

T = TypeVar("T")


class _Once(Generic[T]):
    """Python 3.11's `cached_property` has one lock for all views, so a thread would stall the event loop."""

    def __init__(self, compute: Callable[["View"], T]) -> None:
        self._compute = compute

    def __get__(self, view: "View", owner: object = None) -> T:
        value = view.__dict__[self._compute.__name__] = self._compute(view)
        return value


class View:
    is_everything = False  # its `texts` are all that would be forwarded, not the latest turn
    may_be_private = False  # a private decision has not been ruled out, so signals must act as if it matched

    def __init__(self, call: Call, *, is_preview: bool = False) -> None:
        self.call = call
        self.is_preview = is_preview  # then no candidate, store or collector may be contacted

    @property
    def caller(self) -> Caller:
        """On whose behalf a signal or selector asks a model."""
        return self.call.caller.as_private() if self.may_be_private else self.call.caller

    def saying(self, texts: Sequence[str], *, is_everything: bool = False) -> "View":
        """The same request, with these texts in place of the latest turn."""
        view = View(self.call, is_preview=self.is_preview)
        view.may_be_private, view.is_everything = self.may_be_private, is_everything
        known = vars(view)
        known.update(texts=tuple(texts), _prompts=[], follows_assistant=self.follows_assistant)
        if is_everything:
            known.update(forwarded=self.forwarded, _other=self._other)
            known.update(written_text=self.written_text, ranking_text=self.ranking_text)
        else:
            known.update(text=texts[0], ranking_text=texts[0], forwarded=[*texts], has_unreadable_media=False)
        return view

    @_Once
    def user_turns(self) -> list[str]:
        """What the user said, oldest first. A message that holds only tool results is not a turn."""
        return [
            text for each in self.call.request.messages if each.role == "user" and (text := text_of(each))
        ]

    @_Once
    def text(self) -> str:
        """The last user turn, whole; failing that, the other messages, or whatever else the body says."""
        messages, prompts = self.call.request.messages, self._prompts
        if len(prompts) > 1:
            return "\n".join([each for each in prompts if isinstance(each, str)])
        for message in reversed(messages):
            if message.role == "user" and (text := text_of(message)):
                return text
        return " ".join(filter(None, map(text_of, messages)) if messages else self.forwarded)

    @_Once
    def _prompts(self) -> list[Any]:
        return prompts_in(self.call.body)

    def require_readable(self) -> None:
        """Raises GatewayError for a request that a guard would pass only because it cannot read it."""
        request = self.call.request
        is_prompt = request.is_raw_prompt or not request.messages
        if is_prompt and not all(isinstance(each, str) for each in self._prompts):
            raise invalid_request("This route has a guard, so the prompt must be text.", "prompt")

    @_Once
    def written_turns(self) -> list[str]:
        """The user turns without the blocks that an agent adds, and without those that it wrote alone."""
        return [text for turn in self.user_turns if (text := written_by_person(turn))]

    @_Once
    def texts(self) -> tuple[str, ...]:
        """What the person wrote for the task in hand, latest first: any follow-ups, and what they follow."""
        turns = self.written_turns
        if not turns or len(self._prompts) > 1:
            return (self.text,)
        task: dict[str, None] = {}
        for turn in reversed(turns):
            task[turn] = None
            if not (self.follows_assistant and is_follow_up(turn)):
                break
        found = tuple(task)
        return found if len(found) <= _MOST_TASK_TURNS else (*found[: _MOST_TASK_TURNS - 1], found[-1])

    @_Once
    def written_text(self) -> str:
        """What the person wrote last."""
        return self.texts[0]

    @_Once
    def ranking_text(self) -> str:
        """The turn that set the task, so that "go on" is routed like what it follows."""
        texts = self.texts
        return max(texts, key=len) if len(texts) > 1 and is_follow_up(texts[-1]) else texts[-1]

    @_Once
    def forwarded(self) -> list[str]:
        """Every text that a backend would be sent: the conversation, then the rest of the body."""
        return list(filter(None, [*self._said, *self._other.texts]))

    @_Once
    def has_unreadable_media(self) -> bool:
        """Whether a backend would also be sent something that is no text, or be told where to fetch it."""
        call = self.call
        if call.body is None:
            return bool(call.raw)  # an upload
        if call.dialect.task == "embeddings" and (inputs := embedding_inputs(call.body)) is not None:
            return not all(type(each) is str for each in inputs) or self._other.has_binary  # token IDs
        return self._other.has_binary or any(
            part.kind != "file" or not part.data or part.media_type == "application/pdf"
            for message in call.request.messages
            for part in _flat(message.parts)
            if type(part) is Media
        )

    @_Once
    def _said(self) -> list[str]:
        request = self.call.request
        texts = [text for message in request.messages for text in _texts(message.parts)]
        return texts + [tool.description or "" for tool in request.tools]

    @_Once
    def _other(self) -> OtherContent:
        return read_other_content(self.call.body, set(self._said))

    @_Once
    def follows_assistant(self) -> bool:
        return "assistant" in [message.role for message in self.call.request.messages]

    @_Once
    def parts_by_kind(self) -> Counter[str]:
        """Counts `text`, `tool_call`, `tool_result` and each kind of media, inside tool results too."""
        return Counter([kind for message in self.call.request.messages for kind in _kinds(message.parts)])

    @_Once
    def input_tokens(self) -> int:
        return self.call.input_tokens


def text_of(message: Message) -> str:
    return "\n".join([part.text for part in message.parts if type(part) is Text])


def _kinds(parts: Iterable[Part]) -> Iterator[str]:
    for part in parts:
        if type(part) is Text:
            yield "text"
        elif type(part) is Media:
            yield part.kind
        elif type(part) is ToolCall:
            yield "tool_call"
        elif type(part) is ToolResult:
            yield "tool_result"
            yield from _kinds(part.parts)


def _flat(parts: Iterable[Part]) -> Iterator[Part]:
    for part in parts:
        yield from part.parts if type(part) is ToolResult else (part,)


def _texts(parts: Iterable[Part]) -> Iterator[str]:
    for part in _flat(parts):
        if isinstance(part, Text | Reasoning):
            yield part.text
        elif isinstance(part, ToolCall):
            yield part.arguments
