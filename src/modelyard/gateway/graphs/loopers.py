"""`ratings`, `remom` and `fusion` as graphs, and what all loopers share."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from modelyard.config.compat.prompt_template import Template, template
from modelyard.config.schema.routing import loopers
from modelyard.gateway.graphs.flow import Flow
from modelyard.gateway.graphs.run import GraphRun, StepTarget
from modelyard.gateway.graphs.steps import AskModel, Branch, Parallel, Respond, Step, failed, in_sequence
from modelyard.gateway.graphs.transforms import ANALYSIS, Aggregate, Keep, Prompt, Recall
from modelyard.protocols.errors import GatewayError
from modelyard.routing.outcome import RoutingOutcome

NO_TOOLS: dict[str, Any] = {"tools": [], "tool_choice": None, "parallel_tool_calls": None}
# For a call whose reply the graph reads itself: the client's output settings do not apply.
OWN_FORMAT: dict[str, Any] = {**NO_TOOLS, "output_format": None, "stop": [], "max_output_tokens": None}

_CHARACTERS_PER_TOKEN = 4
_WITH_RESPONSES = "{{original}}\n\nResponses to this from other models, which may be wrong:\n\n{{responses}}"
_WITH_ANALYSIS = _WITH_RESPONSES + "{{if analysis}}\n\nA comparison of them:\n{{analysis}}{{end}}"
_SYNTHESIS = "Use what is right in them to write the best answer to the request. Do not mention them."
_COMPARE_FIRST = "Work out where they agree, where they conflict and what they miss. "
_ANALYSIS = (
    'Compare them. Reply with one JSON object whose keys are "consensus", "contradictions", '
    '"unique_insights" and "blind_spots", each a list of short sentences.'
)


@dataclass(frozen=True, slots=True)
class Panel:
    """The decision's models as they stand for one request."""

    routing: RoutingOutcome
    members: list[StepTarget]  # those that qualified, in the document's order
    contract: str

    @classmethod
    def of(cls, routing: RoutingOutcome) -> "Panel":
        assert routing.decision is not None
        members = [StepTarget(each.name, each.candidate.ref) for each in routing.options if each.candidate]
        return cls(routing, members, routing.decision.settings.output_contract)

    def named(self, name: str | None) -> StepTarget:
        """The first member stands in for no name, and for a member that did not qualify."""
        found = self.among([name] if name else [])
        return found[0] if found else self.members[0]

    def among(self, names: Sequence[str]) -> list[StepTarget]:
        members = {each.model: each for each in reversed(self.members)}
        refused = {each.name for each in self.routing.options} - members.keys()
        return [members.get(name) or StepTarget(name) for name in names if name not in refused]


def sampled(*layers: loopers.SamplingSettings) -> dict[str, Any]:
    """The changes to a request that these settings come to. The last wins."""
    changes: dict[str, Any] = {}
    for each in layers:
        if each.temperature is not None:
            changes["sampling"] = {"temperature": each.temperature}
        if each.max_completion_tokens:
            changes["max_output_tokens"] = each.max_completion_tokens
    return changes


def round_of(
    branches: Sequence[Sequence[Step]], settings: loopers.Rounds, *, needs: int = 0, most_at_once: int = 0
) -> Parallel:
    """A parallel step that ends at its quorum. It fails with fewer answers than that, or than `needs`."""
    return Parallel(
        branches,
        settings.max_concurrent or most_at_once,
        first_k=settings.min_successful_responses,
        min_success=min(needs or settings.min_successful_responses or 1, len(branches)),
        skips_failures=settings.on_error == "skip",
        timeout=settings.round_timeout_seconds or None,
    )


class _RefuseBlank(Step):
    """A reply that says nothing must not count towards a quorum."""

    async def take(self, run: GraphRun, flow: Flow) -> None:
        [result] = flow.results
        if not (result.answer.text.strip() or result.answer.reasoning.strip()):
            flow.error = GatewayError(502, "empty_response", f'Model "{result.model}" gave an empty answer.')


@dataclass(slots=True)
class _First(Step):
    count: int | None  # None is all

    async def take(self, run: GraphRun, flow: Flow) -> None:
        flow.succeed(flow.results[: self.count])


def _prompt(written: str, context: str, instruction: str) -> tuple[Template, str]:
    """A template with no placeholder is an instruction, so the results are added to it."""
    if not written:
        return template(context), instruction
    own = template(written)
    return (own, "") if own.names else (template(context), own.render({}))


def ratings(settings: loopers.RatingsSettings, panel: Panel) -> Sequence[Step]:
    branches = [[AskModel(each, NO_TOOLS, panel.contract)] for each in panel.members]
    skips = settings.on_error == "skip"
    return [Parallel(branches, settings.max_concurrent, skips_failures=skips), Aggregate("choices")]


def remom(settings: loopers.RemomSettings, panel: Panel) -> Sequence[Step]:
    is_cut = settings.compaction_strategy == "last_n_tokens"
    prompt = Prompt(
        *_prompt(settings.synthesis_template, _WITH_RESPONSES, _SYNTHESIS),
        is_afresh=True,
        shows_reasoning=settings.include_reasoning,
        last_characters=settings.compaction_tokens * _CHARACTERS_PER_TOKEN if is_cut else 0,
    )
    changes, steps, last_resort = sampled(settings), list[Step](), list[Step]()
    for number, breadth in enumerate(settings.breadth_schedule, 1):
        name, members = f"round {number}", _distribute(breadth, settings, panel.members)
        steps += [
            round_of(
                [[AskModel(each, changes | NO_TOOLS), _RefuseBlank()] for each in members], settings, needs=1
            ),
            Branch([(failed, last_resort)]),
            _First(settings.max_responses_per_round or None),
            Keep(name, settings.include_intermediate_responses),
            prompt,
        ]
        last_resort = [Recall([name]), Respond()] if settings.on_error == "skip" else []
    final = AskModel(panel.named(settings.synthesis_model), changes, panel.contract, True)
    return in_sequence([*steps, final, Branch([(failed, last_resort)])])


def _distribute(count: int, settings: loopers.RemomSettings, members: list[StepTarget]) -> list[StepTarget]:
    kind = settings.model_distribution
    if kind == "first_only":
        return members[:1] * count
    weights = [1.0 if each.ref is None or each.ref.weight is None else each.ref.weight for each in members]
    if kind != "weighted" or not any(weights):
        weights = [1.0] * len(members)
    seats, chosen = [0] * len(members), []
    for _ in range(count):
        # Sainte-Laguë: each call goes to the model that is furthest below its share.
        index = max(range(len(members)), key=lambda at: weights[at] / (2 * seats[at] + 1))
        seats[index] += 1
        chosen.append(members[index])
    if kind != "round_robin":
        random.Random(settings.shuffle_seed).shuffle(chosen)
    return chosen


def fusion(settings: loopers.FusionSettings, panel: Panel) -> Sequence[Step]:
    members = panel.among(settings.analysis_models) or panel.members
    judge = panel.named(settings.model or members[0].model)
    calls = list[list[Step]]()
    for member in members:
        own = [each for each in settings.analysis_overrides if each.model == member.model]
        calls.append([AskModel(member, sampled(settings, *own) | NO_TOOLS), _RefuseBlank()])

    async def misses_quorum(run: GraphRun, flow: Flow) -> bool:
        return flow.error is not None and (settings.on_error == "skip" or flow.error.code == "graph_timeout")

    changes, quorum = sampled(settings), settings.min_successful_responses or len(calls)
    steps: list[Step] = [round_of(calls, settings, needs=quorum)]
    if settings.quorum_fallback_target:
        stand_in = AskModel(panel.named(settings.quorum_fallback_target), changes, panel.contract, True)
        steps.append(Branch([(misses_quorum, [stand_in])]))
    steps.append(Keep("panel", settings.include_intermediate_responses))
    if settings.analysis_mode == "separate":
        keep = Keep(ANALYSIS, settings.include_analysis)
        steps += [
            Prompt(*_prompt(settings.analysis_template, _WITH_RESPONSES, _ANALYSIS), is_afresh=True),
            AskModel(judge, OWN_FORMAT | changes),
            Branch([(failed, [Recall(["panel"])] if settings.on_error == "skip" else [])], [keep]),
            Recall(["panel"]),
        ]
    instruction = _COMPARE_FIRST + _SYNTHESIS if settings.analysis_mode == "one_call" else _SYNTHESIS
    prompt = Prompt(*_prompt(settings.synthesis_template, _WITH_ANALYSIS, instruction), is_afresh=True)
    return in_sequence([*steps, prompt, AskModel(judge, changes, panel.contract, True)])
