"""The steps that reshape the request or the results, and call no model."""

import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from modelyard.config.compat.prompt_template import Template
from modelyard.gateway.graphs.flow import (
    Flow,
    Result,
    has_media,
    joined,
    last_turn,
    with_messages,
    with_prompt,
    with_turn,
    without_blanks,
)
from modelyard.gateway.graphs.run import GraphRun
from modelyard.gateway.graphs.steps import Step
from modelyard.protocols.neutral.answer import Answer
from modelyard.protocols.neutral.request import Media, Message, Request, Role, Text

ANALYSIS = "analysis"  # the name under which `{{analysis}}` is kept
_BLANK = "(The answer was empty.)"  # providers refuse a message with no text


@dataclass(slots=True)
class Aggregate(Step):
    strategy: str
    separator: str = "\n\n"

    async def take(self, run: GraphRun, flow: Flow) -> None:
        results = without_blanks(flow.results)
        if self.strategy == "choices":
            flow.are_choices = True
        elif self.strategy == "first" or len(results) < 2:
            flow.succeed(results[:1])
        elif self.strategy == "vote":
            ballots = [_ballot(each.answer) for each in results]
            flow.succeed([results[ballots.index(Counter(ballots).most_common(1)[0][0])]])
        else:
            text = self.separator.join(each.answer.text for each in results if each.answer.text.strip())
            flow.succeed([Result(results[0].model, joined(results, text, run.call.request))])


def _said(answer: Answer) -> str:
    """Tool calls are put in words, since a history may not hold one that has no result."""
    calls = (f"Calls {each.name}({each.arguments})" for each in answer.tool_calls)
    return "\n".join(filter(None, (answer.text, *calls)))


def _said_or_thought(answer: Answer) -> str:
    """A model that ran out of tokens while it thought has nothing but its reasoning to show."""
    said = _said(answer)
    return said if said.strip() else answer.reasoning


def _ballot(answer: Answer) -> tuple[object, ...]:
    calls = [(each.name, "".join(each.arguments.split())) for each in answer.tool_calls]
    return (*calls,) or (" ".join(answer.text.casefold().split()).rstrip(".!"),)


@dataclass(slots=True)
class SetSystemPrompt(Step):
    content: str
    replaces: bool

    async def take(self, run: GraphRun, flow: Flow) -> None:
        kept = [
            each for each in flow.request.messages if not self.replaces or each.role in ("user", "assistant")
        ]
        flow.request = with_messages(flow.request, [Message("system", [Text(self.content)]), *kept])


@dataclass(slots=True)
class AppendResults(Step):
    role: Role

    async def take(self, run: GraphRun, flow: Flow) -> None:
        if flow.results:
            texts = (_said_or_thought(each.answer) for each in flow.results)
            added = Message(self.role, [Text("\n\n".join(filter(str.strip, texts)) or _BLANK)])
            flow.request = with_messages(flow.request, [*flow.request.messages, added])
            flow.appended = added


@dataclass(slots=True)
class Prompt(Step):
    template: Template
    instruction: str = ""  # follows the template as it is, since a model may have written it
    is_afresh: bool = False  # start from the client's request, not from what earlier steps made of it
    shows_reasoning: bool = False
    last_characters: int = 0  # of each result; 0 is all

    async def take(self, run: GraphRun, flow: Flow) -> None:
        references = [
            {
                "Model": each.model,
                "Content": self._content(each.answer)[-self.last_characters :],
                "Reasoning": each.answer.reasoning[-self.last_characters :] if self.shows_reasoning else "",
            }
            for each in flow.results
        ]
        values = {
            "references": references,
            "responses": "\n\n".join(_numbered(at, each) for at, each in enumerate(references, 1)),
            "analysis": "".join(each.answer.text for each in flow.kept.get(ANALYSIS, ())),
        }

        def render(original: str) -> str:
            written = self.template.render({**values, "original": original})
            text = "\n\n".join(filter(None, (written, self.instruction)))
            return text if text.strip() or not references else _BLANK

        request, turn = run.call.request if self.is_afresh else flow.request, last_turn(run.call.request)
        if request.messages and request.messages[-1] is flow.appended:
            request = with_messages(request, [*request.messages, Message("user", [])])
        original = run.routing.evaluation.view.text
        if has_media(turn):
            original = "\n".join(map(_in_words, turn))
            shown = {id(part) for part in request.messages[-1].parts}
            if all(id(part) in shown for part in turn if type(part) is Media):
                # The turn goes whole where the template first names it, so captions stay by their pictures.
                mark = secrets.token_hex(16)
                before, found, after = render(mark).partition(mark)
                if found:
                    parts = [*_unless_blank(before), *turn, *_unless_blank(after.replace(mark, original))]
                    flow.request = with_turn(request, parts)
                    return
        elif not any(type(part) is Text and part.text for part in turn) and _has_user(run.call.request):
            original = ""  # signals look further back, at a question that has been answered
        flow.request = with_prompt(request, render(original))

    def _content(self, answer: Answer) -> str:
        return _said(answer) if self.shows_reasoning else _said_or_thought(answer)


def _in_words(part: Text | Media) -> str:
    """A picture that the conversation holds already is pointed to, and not paid for twice."""
    return part.text if isinstance(part, Text) else f"[{part.kind} above]"


def _has_user(request: Request) -> bool:
    return any(message.role == "user" for message in request.messages)


def _unless_blank(text: str) -> list[Text]:
    return [Text(text)] if text.strip() else []


def _numbered(number: int, reference: dict[str, str]) -> str:
    thought = f"Reasoning: {reference['Reasoning']}\nAnswer: " if reference["Reasoning"] else ""
    content = reference["Content"] if reference["Content"].strip() else _BLANK
    return f"Response {number} ({reference['Model']}):\n{thought}{content}"


@dataclass(slots=True)
class Keep(Step):
    """Sets the results aside."""

    name: str
    is_shown: bool = False  # to the client, as reasoning

    async def take(self, run: GraphRun, flow: Flow) -> None:
        flow.kept[self.name] = flow.results
        if self.is_shown:
            run.client.asides += [f"[{self.name}: {it.model}]\n{_said(it.answer)}\n\n" for it in flow.results]


@dataclass(slots=True)
class Recall(Step):
    names: Sequence[str]

    async def take(self, run: GraphRun, flow: Flow) -> None:
        flow.succeed([result for name in self.names for result in flow.kept.get(name, ())])
