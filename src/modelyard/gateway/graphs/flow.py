"""What passes from one step to the next."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from modelyard.protocols.errors import GatewayError
from modelyard.protocols.neutral.answer import Answer
from modelyard.protocols.neutral.request import Message, Request, Text
from modelyard.protocols.openai.chat.logprobs import Token


@dataclass(slots=True)
class Result:
    model: str
    answer: Answer
    tokens: Sequence[Token] = ()  # only if they were asked for, and the backend has them


@dataclass(slots=True)
class Flow:
    """Each parallel branch has its own. Steps replace its values, and change none in place."""

    request: Request
    results: Sequence[Result] = ()  # of the latest step that gave any
    error: GatewayError | None = None  # why the latest step gave none
    kept: dict[str, Sequence[Result]] = field(default_factory=dict)  # results set aside, by name
    are_choices: bool = False  # the results are alternatives, all of which the client gets

    def fork(self) -> "Flow":
        return Flow(self.request, self.results, None, dict(self.kept))

    def succeed(self, results: Sequence[Result]) -> None:
        self.results, self.error, self.are_choices = results, None, False


def with_messages(request: Request, messages: list[Message]) -> Request:
    return replace(request, messages=messages, is_raw_prompt=False)


def with_prompt(request: Request, text: str, *, replaces: bool = True) -> Request:
    """The request with `text` as the user's last turn. History, pictures and tool results stay."""
    earlier, parts = request.messages, []
    if earlier and earlier[-1].role == "user":
        parts = [part for part in earlier[-1].parts if not (replaces and type(part) is Text)]
        earlier = earlier[:-1]
    return with_messages(request, [*earlier, Message("user", [*parts, Text(text)])])
