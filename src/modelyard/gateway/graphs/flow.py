"""What passes from one step to the next."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from modelyard.protocols.errors import GatewayError
from modelyard.protocols.neutral.answer import Answer
from modelyard.protocols.neutral.request import Media, Message, Part, Request, Text, ToolCall
from modelyard.protocols.openai.chat.logprobs import Token


@dataclass(slots=True)
class Result:
    model: str
    answer: Answer
    tokens: Sequence[Token] = ()  # only if they were asked for, and the backend has them

    @property
    def is_blank(self) -> bool:
        return not (self.answer.text.strip() or self.answer.tool_calls)


@dataclass(slots=True)
class Flow:
    """Each parallel branch has its own. Steps replace its values, and change none in place."""

    request: Request
    results: Sequence[Result] = ()  # of the latest step that gave any
    error: GatewayError | None = None  # why the latest step gave none
    kept: dict[str, Sequence[Result]] = field(default_factory=dict)  # results set aside, by name
    are_choices: bool = False  # the results are alternatives, all of which the client gets
    appended: Message | None = None  # the latest message made of results, which no prompt replaces

    def fork(self) -> "Flow":
        return Flow(self.request, self.results, None, dict(self.kept), appended=self.appended)

    def succeed(self, results: Sequence[Result]) -> None:
        self.results, self.error, self.are_choices = results, None, False


def without_blanks(results: Sequence[Result]) -> Sequence[Result]:
    """Blanks stay only if there is nothing else."""
    return [each for each in results if not each.is_blank] or results


def joined(results: Sequence[Result], text: str, request: Request) -> Answer:
    """One answer with this text and the results' tool calls. What several models call is called once."""
    calls: list[ToolCall] = []
    for result in results:
        made = {(each.name, each.arguments) for each in calls}
        for call in result.answer.tool_calls:
            if (call.name, call.arguments) not in made:
                is_taken = any(call.id == each.id for each in calls)
                calls.append(replace(call, id=f"call_{secrets.token_hex(12)}") if is_taken else call)
    if request.parallel_tool_calls is False:
        del calls[1:]
    answer = Answer([Text(text), *calls] if text or not calls else [*calls])
    if any(each.answer.reason == "length" for each in results):
        answer.reason = "length"
    elif calls:
        answer.reason = next(each.answer.reason for each in results if each.answer.tool_calls)
    return answer


def last_turn(request: Request) -> list[Text | Media]:
    """What the user said and showed last. Tool results, and pictures that come with them, are no turn."""
    for message in reversed(request.messages):
        own = [part for part in message.parts if isinstance(part, Text | Media)]
        has_text = any(type(part) is Text and part.text for part in own)
        if message.role == "user" and (has_text or len(own) == len(message.parts)):
            return own
    return []


def has_media(parts: Sequence[object]) -> bool:
    return any(type(part) is Media for part in parts)


def with_messages(request: Request, messages: list[Message]) -> Request:
    return replace(request, messages=messages, is_raw_prompt=False)


def with_prompt(request: Request, text: str, *, replaces: bool = True) -> Request:
    """The request with `text` as the user's last turn. History, pictures and tool results stay."""
    earlier, parts = request.messages, list[Part]()
    if earlier and earlier[-1].role == "user":
        parts = [part for part in earlier[-1].parts if not (replaces and type(part) is Text)]
        earlier = earlier[:-1]
    return with_messages(
        request, [*earlier, Message("user", [*parts, Text(text)] if text.strip() or not parts else parts)]
    )


def with_turn(request: Request, parts: Sequence[Text | Media]) -> Request:
    """The request with these in place of the text and pictures of its last message."""
    *earlier, last = request.messages
    kept = [part for part in last.parts if not isinstance(part, Text | Media)]
    return with_messages(request, [*earlier, Message("user", [*kept, *parts])])
