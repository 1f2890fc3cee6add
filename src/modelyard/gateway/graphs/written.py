"""Compiles a graph that is written out in a document."""

from collections.abc import Sequence
from statistics import fmean

import re2

from modelyard.config.compat.prompt_template import template
from modelyard.config.schema.routing import graphs
from modelyard.gateway.graphs.flow import Flow
from modelyard.gateway.graphs.run import GraphRun, StepTarget
from modelyard.gateway.graphs.steps import (
    AskModel,
    Branch,
    FlowTest,
    Loop,
    Parallel,
    Respond,
    Step,
    in_sequence,
)
from modelyard.gateway.graphs.transforms import Aggregate, AppendResults, Prompt, SetSystemPrompt
from modelyard.protocols.errors import GatewayError
from modelyard.routing.decisions.recipe import CompiledDecision, CompiledRecipe
from modelyard.routing.signals.words import linear_options


class Compiler:
    def __init__(self, graph: graphs.Graph, recipe: CompiledRecipe, decision: CompiledDecision) -> None:
        self._graph = graph
        self._recipe = recipe
        self._decision = decision
        self._scores = any(test.logprob_at_least is not None for test in graph.tests())
        self._has_final = any(isinstance(it, graphs.RespondStep) and it.final for it in graph.every_step())
        self._subgraphs: dict[tuple[str, bool], Step] = {}

    def sequence(self, written: Sequence[graphs.Step], is_last: bool) -> Sequence[Step]:
        """`is_last` says that whatever these steps come to is the answer, so that it can stream."""
        steps = []
        for step, following in zip(written, [*written[1:], None], strict=False):
            is_passed_on = isinstance(following, graphs.RespondStep) and following.final is None
            steps.append(self._step(step, is_passed_on or (is_last and following is None)))
        return in_sequence(steps)

    def _step(self, step: graphs.Step, is_last: bool) -> Step:
        match step:
            case graphs.CallStep():
                return self._ask(step, step.model, is_last)
            case graphs.RespondStep():
                return self._ask(step, step.final, True) if step.final else Respond()
            case graphs.ParallelStep():
                return Parallel(
                    [self.sequence(each, False) for each in step.branches],
                    step.max_concurrency or 0,
                    step.first_k or 0,
                    step.min_success,
                    step.on_error == "skip",
                    step.timeout or None,
                )
            case graphs.AggregateStep():
                return Aggregate(step.strategy, step.options.separator)
            case graphs.BranchStep():
                cases = [(self._condition(it.when), self.sequence(it.then, is_last)) for it in step.cases]
                return Branch(cases, self.sequence(step.else_, is_last))
            case graphs.LoopStep():
                until = self._condition(step.until) if step.until else None
                return Loop(self.sequence(step.body, False), until, step.max_rounds)
            case graphs.SubgraphStep(name=name):
                if (name, is_last) not in self._subgraphs:
                    self._subgraphs[name, is_last] = Loop(self.sequence(self._graph.subgraphs[name], is_last))
                return self._subgraphs[name, is_last]
            case graphs.TransformStep(transformer="system_prompt"):
                return SetSystemPrompt(step.options.content, step.options.mode == "replace")
            case graphs.TransformStep(transformer="append_results"):
                return AppendResults(step.options.role)
        return Prompt(template(step.options.template))

    def _ask(self, step: graphs.AsksModel, model: str, answers: bool) -> AskModel:
        ref = next((each for each in self._decision.refs if each.model == model), None)
        named = next((each for each in self._recipe.decisions if each.settings.name == step.decision), None)
        target = StepTarget(model, ref, named, step.fallback, self._scores and not answers)
        contract = self._decision.settings.output_contract if answers or not self._has_final else ""
        return AskModel(target, graphs.read_fields(step.fields) if step.fields else {}, contract, answers)

    def _condition(self, test: graphs.Test) -> FlowTest:
        parts = [self._condition(it) for it in test.all or test.any or filter(None, [test.not_])]
        pattern = test.content_matches and re2.compile(test.content_matches, linear_options())

        async def holds(run: GraphRun, flow: Flow) -> bool:
            results = () if flow.error else flow.results
            if test.succeeded is not None:
                return bool(results) == test.succeeded
            if test.content_matches is not None:
                return any(not pattern or pattern.search(each.answer.text) for each in results)
            if (least := test.logprob_at_least) is not None:
                scored = [each.tokens for each in results if each.tokens]
                return any(fmean(token.logprob for token in tokens) >= least for tokens in scored)
            if test.signal is not None:
                return await _signal_matches(test.signal, run)
            truths = [await part(run, flow) for part in parts]
            return not truths[0] if test.not_ else all(truths) if test.all is not None else any(truths)

        return holds


async def _signal_matches(signal: graphs.SignalName, run: GraphRun) -> bool:
    """A signal that failed does not match. If it is a guard, the request is refused instead."""
    evaluation = run.routing.evaluation
    tree = evaluation.book.match_of(signal.type, signal.name)
    truth = await evaluation.settle(tree)
    unknown = tree.open_leaves(evaluation.true, evaluation.false)
    for kind, reason in evaluation.failures(unknown, of_guards=True).items():
        raise GatewayError(503, "decision_unresolved", f"The graph's {kind} signal failed: {reason}")
    return truth is True
