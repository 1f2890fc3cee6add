"""`confidence` as a graph: ask one model after another, until one is sure enough."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from modelyard.config.compat.prompt_template import template
from modelyard.config.schema.routing.loopers import ConfidenceSettings
from modelyard.delivery.model import Model
from modelyard.gateway.graphs.flow import Flow, Result
from modelyard.gateway.graphs.loopers import OWN_FORMAT, Panel
from modelyard.gateway.graphs.run import GraphRun, StepTarget
from modelyard.gateway.graphs.steps import AskModel, Branch, Parallel, Respond, Step, failed, succeeded
from modelyard.gateway.graphs.transforms import Keep, Prompt, Recall
from modelyard.protocols.openai.chat.logprobs import Token
from modelyard.routing.qualification import is_local

_THRESHOLDS = {"avg_logprob": 0, "margin": 0.5, "hybrid": 0.5, "self_verify": 0.7, "automix_entailment": 0.7}
_GRADING = template(
    "{{original}}\n\nA proposed answer:\n\n{{responses}}\n\nHow likely is it to be correct and complete? "
    'Reply with only a JSON object such as {"confidence": 0.5}, where 0 is surely wrong and 1 surely right.'
)
_GRADE = re.compile(r"(?:confidence\W{0,6}|^\W{0,6})(?<![\d.])(0?\.\d+|[01](?:\.0+)?)(?![\d%/]|\.\d)", re.I)
_ANSWER = "answer"


def confidence(settings: ConfidenceSettings, panel: Panel) -> Sequence[Step]:
    threshold = settings.threshold or _THRESHOLDS[settings.confidence_method]
    if threshold < 0:
        threshold = _from_logprob(threshold)
    grades_itself = settings.confidence_method in ("self_verify", "automix_entailment")
    skips = settings.on_error == "skip"

    async def is_sure(run: GraphRun, flow: Flow) -> bool:
        if flow.error is not None:
            return False
        result = flow.results[0]
        return (_grade(result) if grades_itself else _score(result, settings)) >= threshold

    async def has_an_answer(run: GraphRun, flow: Flow) -> bool:
        return skips and _ANSWER in flow.kept

    accept: list[Step] = [Recall([_ANSWER]), Respond()]
    *earlier, last = _in_order(settings, panel)
    steps: list[Step] = []
    for member in earlier:
        judging: list[Step] = [Keep(_ANSWER)]
        if grades_itself:
            # A branch of its own, so that the next model is asked the client's question.
            judging.append(Parallel([[Prompt(_GRADING), AskModel(member, OWN_FORMAT)]]))
        recover = [Recall([])] if skips else []
        judging.append(Branch([(is_sure, accept), (failed, recover)]))
        scored = replace(member, wants_tokens=bool(threshold) and not grades_itself)
        steps += [
            AskModel(scored, contract=panel.contract, answers=not threshold),
            Branch([(succeeded, judging)], recover),
        ]
    return [*steps, AskModel(last, contract=panel.contract, answers=True), Branch([(has_an_answer, accept)])]


def _in_order(settings: ConfidenceSettings, panel: Panel) -> list[StepTarget]:
    """Models of unknown size or price come last. A local model costs nothing."""
    models = [each.candidate.model for each in panel.routing.options if each.candidate]
    sizes = [model.card.billions_of_parameters or math.inf for model in models]
    prices = list(map(_price, models))
    keys: Sequence[float] = sizes
    if settings.escalation_order == "declared":
        return panel.members
    if settings.escalation_order == "cost":
        keys = prices
    elif settings.escalation_order == "automix":
        tradeoff = settings.cost_quality_tradeoff
        pairs = zip(_scaled(prices, 1), _scaled(sizes, 0), strict=True)
        keys = [tradeoff * price - (1 - tradeoff) * size for price, size in pairs]
    return [panel.members[at] for at in sorted(range(len(models)), key=keys.__getitem__)]


def _price(model: Model) -> float:
    if model.pricing is None or (rates := model.pricing.rates()) is None:
        return 0.0 if is_local(model) else math.inf
    return rates.prompt + rates.completion


def _scaled(values: list[float], unknown: float) -> list[float]:
    largest = max(filter(math.isfinite, values), default=0) or 1
    return [value / largest if math.isfinite(value) else unknown for value in values]


def _grade(result: Result) -> float:
    found = _GRADE.search(result.answer.text)
    return float(found[1]) if found else 0.0


def _score(result: Result, settings: ConfidenceSettings) -> float:
    """0 where the backend gave no log probabilities."""
    tokens = result.tokens
    if settings.token_filter == "tool_call_args":
        tokens = _of_arguments(result) or tokens
    if not tokens:
        return 0.0
    gaps = [token.margin for token in tokens if token.margin is not None]
    likelihood = _from_logprob(fmean([token.logprob for token in tokens]))
    margin = 1 - math.exp(-fmean(gaps) / 3) if gaps else 0.0
    if settings.confidence_method != "hybrid":
        return margin if settings.confidence_method == "margin" else likelihood
    weights = settings.hybrid_weights
    return fmean([likelihood, margin], [weights.logprob_weight, weights.margin_weight])


def _from_logprob(mean: float) -> float:
    return min(max((mean + 3) / 3, 0.0), 1.0)


def _of_arguments(result: Result) -> list[Token]:
    """The tokens that spell a tool call's arguments. JSON punctuation is left out, as it is always likely."""
    arguments = "".join(each.arguments for each in result.answer.tool_calls)
    words = ((token, token.text.strip(' \n"{}[]:,')) for token in result.tokens)
    return [token for token, word in words if word and word in arguments] if arguments else []
