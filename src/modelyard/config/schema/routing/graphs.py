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
    name: str


class Test(Section):
    """A condition on the latest results, or on the request's signals."""

    succeeded: bool | None = None
    content_matches: str | None = None
    signal: SignalName | None = None
    logprob_at_least: Annotated[float, Field(le=0)] | None = None
    all: tuple[Test, ...] | None = None
    any: tuple[Test, ...] | None = None
    not_: Test | None = Field(default=None, alias="not")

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
    decision: str | None = None  # whose plugins edit the call, in place of the graph's own decision's
    fields: dict[str, Any] = Field(default_factory=dict)
    fallback: DecisionFallback | None = None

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
    model: str

    def check(self, report: Report) -> None:
        super().check(report)
        report.at("model").check_model_name(self.model)


class RespondStep(AsksModel):
    type: Literal["respond"]
    final: str | None = None

    def check(self, report: Report) -> None:
        super().check(report)
        if self.final is not None:
            report.at("final").check_model_name(self.final)
        elif self.decision or self.fields or self.fallback:
            report.error("without final, this step calls no model", "Add final: MODEL, or remove the rest.")


class ParallelStep(Section):
    type: Literal["parallel"]
    branches: tuple[tuple[Step, ...], ...] = Field(min_length=1)
    max_concurrency: PositiveInt | None = None
    first_k: PositiveInt | None = None
    min_success: PositiveInt = 1
    on_error: Literal["fail", "skip"] = "fail"
    timeout: Duration | None = None

    def check(self, report: Report) -> None:
        if max(self.min_success, self.first_k or 0) > len(self.branches):
            report.error(f"it has only {len(self.branches)} branches", "Lower min_success or first_k.")
        elif self.first_k and self.first_k < self.min_success:
            report.at("first_k").error("this is below min_success", "Raise it.")


class AggregateOptions(Section):
    separator: str = "\n\n"


class AggregateStep(Section):
    type: Literal["aggregate"]
    strategy: Literal["first", "vote", "concat", "choices"] = "first"
    options: AggregateOptions = EMPTY


class Case(Section):
    when: Test
    then: tuple[Step, ...]


class BranchStep(Section):
    type: Literal["branch"]
    cases: tuple[Case, ...] = Field(min_length=1)
    else_: tuple[Step, ...] = Field(default=(), alias="else")


class LoopStep(Section):
    type: Literal["loop"]
    body: tuple[Step, ...] = Field(min_length=1)
    until: Test | None = None
    max_rounds: int = Field(default=3, ge=1, le=MOST_CALLS)


class TransformOptions(Section):
    content: str = ""
    mode: Literal["insert", "replace"] = "insert"
    role: Literal["assistant", "user", "system"] = "assistant"
    template: TemplateText = ""


class TransformStep(Section):
    type: Literal["transform"]
    transformer: Literal["system_prompt", "append_results", "prompt"]
    options: TransformOptions = EMPTY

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
    name: str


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
    subgraphs: dict[str, tuple[Step, ...]] = Field(default_factory=dict)
    timeout: Duration | None = None
    max_calls: int = Field(default=32, ge=1, le=MOST_CALLS)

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
