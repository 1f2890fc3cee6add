"""`algorithm.graph`: steps that make several model calls for one answer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PositiveInt

from modelyard.config.compat.prompt_template import template
from modelyard.config.report import Report, choices
from modelyard.config.schema.models.reliability import DecisionFallback
from modelyard.config.schema.routing.signals import check_pattern
from modelyard.config.schema.section import EMPTY, Duration, Section
from modelyard.protocols.body import encode_json
from modelyard.protocols.errors import GatewayError

MOST_CALLS = 256
_RESERVED_FIELDS = ("model", "messages", "stream", "n", "logprobs", "top_logprobs")
_NEUTRAL_NAMES = {
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "response_format": "output_format",
    "reasoning_effort": "thinking",
    **{name: name for name in ("stop", "tools", "tool_choice", "parallel_tool_calls", "metadata")},
}


def _parsed(text: str) -> str:
    template(text)
    return text


TemplateText = Annotated[str, AfterValidator(_parsed)]


def read_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Chat Completions members, as changes to a neutral request. Raises GatewayError."""
    from modelyard.protocols.openai.chat.dialect import CHAT

    request = CHAT.read_call("POST", "", {}, encode_json(fields)).request
    names = ["sampling", *(_NEUTRAL_NAMES[key] for key in fields if key in _NEUTRAL_NAMES)]
    return {name: getattr(request, name) for name in names}


class SignalName(Section):
    type: str
    """The kind of signal, as in a decision's condition, such as `keyword`."""
    name: str
    """The name of one of the recipe's rules of that kind."""


class Test(Section):
    """A condition on the latest results, or on the request's signals."""

    succeeded: bool | None = None
    """With true, holds if the latest step gave a result; with false, if it failed."""
    content_matches: str | None = None
    """Holds if a result's text contains a match of this RE2 pattern."""
    signal: SignalName | None = None
    """Holds if this signal matched the client's request."""
    logprob_at_least: Annotated[float, Field(le=0)] | None = None
    """Holds if a result's mean log probability reaches this. Only Chat Completions backends report one;
    without it, the test is false."""
    all: tuple[Test, ...] | None = None
    """Holds if every one of these conditions does."""
    any: tuple[Test, ...] | None = None
    """Holds if at least one of these conditions does."""
    not_: Test | None = Field(default=None, alias="not")
    """Holds if this condition does not."""

    def walk(self) -> Iterator[Test]:
        yield self
        for child in (*(self.all or ()), *(self.any or ()), *filter(None, [self.not_])):
            yield from child.walk()

    def check(self, report: Report) -> None:
        if sum(getattr(self, name) is not None for name in Test.model_fields) != 1:
            report.error(
                "a condition tests exactly one thing",
                "Write one of succeeded, content_matches, signal, logprob_at_least, all, any or not.",
            )
        elif self.content_matches is not None:
            check_pattern(self.content_matches, report.at("content_matches"))


class AsksModel(Section):
    decision: str | None = None
    """Another decision of the recipe, whose request plugins edit this call in place of the graph's own. Its
    `private_only` holds too."""
    fields: dict[str, Any] = Field(default_factory=dict)
    """Chat Completions parameters to set for this call, whatever API the backend speaks. `tools: []` removes
    the client's tools."""
    fallback: DecisionFallback | None = None
    """Fallback for this call, over the decision's models. Keys that are unset come from the decision's
    `fallback`."""

    def check(self, report: Report) -> None:
        for key in _RESERVED_FIELDS:
            if key in self.fields:
                report.at("fields", key).error("the graph sets this itself", "Remove it.")
        try:
            read_fields(self.fields)
        except GatewayError as error:
            report.at("fields").error(error.message.rstrip("."), "Write Chat Completions parameters.")


class CallStep(AsksModel):
    type: Literal["call"]
    """Asks one model. Its answer becomes the latest result."""
    model: str
    """The provider model or `.kcpps` ID to ask."""

    def check(self, report: Report) -> None:
        super().check(report)
        report.at("model").check_model_name(self.model)


class RespondStep(AsksModel):
    type: Literal["respond"]
    """Ends the graph, and answers the client."""
    final: str | None = None
    """A model to ask for the answer. Unset, the latest results are the answer."""

    def check(self, report: Report) -> None:
        super().check(report)
        if self.final is not None:
            report.at("final").check_model_name(self.final)
        elif self.decision or self.fields or self.fallback:
            report.error("without final, this step calls no model", "Add final: MODEL, or remove the rest.")


class ParallelStep(Section):
    type: Literal["parallel"]
    """Runs several lists of steps at once."""
    branches: tuple[tuple[Step, ...], ...] = Field(min_length=1)
    """The lists of steps, each run on its own copy of the request. Results keep this order."""
    max_concurrency: PositiveInt | None = None
    """How many branches run at once. Default: all."""
    first_k: PositiveInt | None = None
    """Cancel the other branches once this many have an answer that is not blank. Unset, all are awaited."""
    min_success: PositiveInt = 1
    """The step fails if fewer branches than this succeed."""
    on_error: Literal["fail", "skip"] = "fail"
    """When a branch fails, `fail` fails the step and `skip` goes on without it."""
    timeout: Duration | None = None
    """How long to wait for the branches. Default: no limit of its own."""

    def check(self, report: Report) -> None:
        if max(self.min_success, self.first_k or 0) > len(self.branches):
            report.error(f"it has only {len(self.branches)} branches", "Lower min_success or first_k.")
        elif self.first_k and self.first_k < self.min_success:
            report.at("first_k").error("this is below min_success", "Raise it.")


class AggregateOptions(Section):
    separator: str = "\n\n"
    """For `concat`, the text put between results."""


class AggregateStep(Section):
    type: Literal["aggregate"]
    """Combines the latest results."""
    strategy: Literal["first", "vote", "concat", "choices"] = "first"
    """`first` keeps the first result that is not blank. `vote` keeps the commonest, ignoring case,
    spacing and a final full stop. `concat` joins the texts and distinct tool calls. `choices` returns one
    choice each, or one text under headings if the client's API has no choices."""
    options: AggregateOptions = EMPTY
    """Settings of the strategy."""


class Case(Section):
    when: Test
    """The condition to test. With several results, one that passes is enough."""
    then: tuple[Step, ...]
    """The steps to run if it holds."""


class BranchStep(Section):
    type: Literal["branch"]
    """Chooses steps by a condition. It also catches a failure of the step before it."""
    cases: tuple[Case, ...] = Field(min_length=1)
    """Conditions with their steps. The first that holds is taken."""
    else_: tuple[Step, ...] = Field(default=(), alias="else")
    """The steps to run if no case holds."""


class LoopStep(Section):
    type: Literal["loop"]
    """Repeats a list of steps."""
    body: tuple[Step, ...] = Field(min_length=1)
    """The steps of each round."""
    until: Test | None = None
    """The condition that ends the loop, tested after each round. Unset, all rounds run."""
    max_rounds: int = Field(default=3, ge=1, le=MOST_CALLS)
    """The loop ends after this many rounds, whether or not `until` holds."""


class TransformOptions(Section):
    content: str = ""
    """For `system_prompt`, the text of the system prompt."""
    mode: Literal["insert", "replace"] = "insert"
    """For `system_prompt`, whether it goes before the existing instructions or replaces them."""
    role: Literal["assistant", "user", "system"] = "assistant"
    """For `append_results`, the role that the results are added under."""
    template: TemplateText = ""
    """For `prompt`, the new text. `{{original}}` is the user's last turn, and `{{responses}}` the latest
    results."""


class TransformStep(Section):
    type: Literal["transform"]
    """Edits the request for the steps that follow."""
    transformer: Literal["system_prompt", "append_results", "prompt"]
    """`system_prompt` sets the instructions. `append_results` adds the latest results to the conversation.
    `prompt` replaces the text of the last message if that is the user's own, and otherwise adds a message."""
    options: TransformOptions = EMPTY
    """Settings of the transformer."""

    def check(self, report: Report) -> None:
        read = {"system_prompt": ("content", "mode"), "append_results": ("role",), "prompt": ("template",)}
        own = read[self.transformer]
        if not getattr(self.options, own[0]):
            report.error(f"{self.transformer} needs options.{own[0]}", "Add it.")
        for key in TransformOptions.model_fields:
            if key in self.options.model_fields_set and key not in own:
                report.at("options", key).warning(f"{self.transformer} does not read this", "Remove it.")


class SubgraphStep(Section):
    type: Literal["subgraph"]
    """Runs a named list of steps."""
    name: str
    """The key of those steps under `subgraphs`."""


Step = Annotated[
    CallStep
    | RespondStep
    | ParallelStep
    | AggregateStep
    | BranchStep
    | LoopStep
    | TransformStep
    | SubgraphStep,
    Field(discriminator="type"),
]


def walk(steps: Iterable[Step]) -> Iterator[Step]:
    """The steps and those inside them, without entering subgraphs."""
    for step in steps:
        yield step
        if isinstance(step, ParallelStep):
            yield from walk(each for branch in step.branches for each in branch)
        elif isinstance(step, BranchStep):
            yield from walk([*(each for case in step.cases for each in case.then), *step.else_])
        elif isinstance(step, LoopStep):
            yield from walk(step.body)


class Graph(Section):
    steps: tuple[Step, ...] = Field(min_length=1)
    """The steps to run in order. The graph ends at a `respond` step, or after the last step with the first
    result."""
    subgraphs: dict[str, tuple[Step, ...]] = Field(default_factory=dict)
    """Named lists of steps, for `subgraph` steps to run."""
    timeout: Duration | None = None
    """The time limit until the answer starts to flow; past it, 504. Default:
    `global.integrations.looper.timeout_seconds`, else the listener's `timeout`."""
    max_calls: int = Field(default=32, ge=1, le=MOST_CALLS)
    """The most model calls for one request. Past it, the client gets 500 `graph_call_limit`."""

    def every_step(self) -> list[Step]:
        return list(walk([*self.steps, *(step for steps in self.subgraphs.values() for step in steps)]))

    def tests(self) -> list[Test]:
        steps = self.every_step()
        roots = [case.when for step in steps if isinstance(step, BranchStep) for case in step.cases]
        roots += [step.until for step in steps if isinstance(step, LoopStep) and step.until]
        return [test for root in roots for test in root.walk()]

    def named_models(self) -> list[str | None]:
        steps = [each for each in self.every_step() if isinstance(each, CallStep | RespondStep)]
        return [each.model if isinstance(each, CallStep) else each.final for each in steps]

    def check(self, report: Report) -> None:
        if not any(self.named_models()):
            report.error("it calls no model", "Add a call step, or a respond step with final.")
        for step in self.every_step():
            if isinstance(step, SubgraphStep) and step.name not in self.subgraphs:
                remedy = choices(step.name, self.subgraphs) if self.subgraphs else "Add it under subgraphs."
                report.error(f'there is no subgraph "{step.name}"', remedy)
            elif isinstance(step, ParallelStep) and any(it.type == "respond" for it in self._reach([step])):
                report.error("a parallel branch cannot respond", "Respond after the parallel step.")
        for name, steps in self.subgraphs.items():
            if any(isinstance(each, SubgraphStep) and each.name == name for each in self._reach(steps)):
                report.at("subgraphs", name).error("it leads back to itself", "Repeat with a loop step.")

    def _reach(self, steps: Iterable[Step]) -> list[Step]:
        reached, entered = list(walk(steps)), set()
        for step in reached:
            if isinstance(step, SubgraphStep) and step.name not in entered:
                entered.add(step.name)
                reached += walk(self.subgraphs.get(step.name, ()))
        return reached
