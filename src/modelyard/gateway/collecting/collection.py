"""One run of collecting: what is left to ask, what that should cost, and the asking.

Prompts are taken in rounds. A round holds only as many as the cap covers at their very dearest, grading
included, so the cap holds and no prompt is left with some of its models unasked. Within a round one model
answers at a time, so that local models are seldom swapped.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

from modelyard.base.problems import UserError
from modelyard.delivery.plan import Candidate
from modelyard.gateway.collecting.asking import Asker, chat_call, takes_private
from modelyard.gateway.collecting.journal import OutcomeJournal
from modelyard.gateway.collecting.judging import LONGEST_VERDICT, question_for_judge, read_score
from modelyard.gateway.collecting.matching import gives_answer
from modelyard.gateway.collecting.prompts import PromptToCollect
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.neutral.estimate import most_usage
from modelyard.protocols.neutral.events import Usage
from modelyard.protocols.openai.chat.questions import write_question

_LARGEST_ROUND = 100
_MOST_FAILURES_IN_A_ROW = 8
_USUAL_ANSWER, _USUAL_VERDICT = 400, 150  # tokens
_USUAL_TEMPLATE, _LONGEST_TEMPLATE = 20, 128  # tokens that a backend puts around a prompt
_ABOUT_THE_PROMPT = (400, 413, 422)


@dataclass(frozen=True)
class CollectionSettings:
    models: Mapping[str, Candidate]  # by the name that outcomes are written under
    judge: Candidate | None
    always_judges: bool
    most_tokens: int
    parallel: int


@dataclass
class PromptJob:
    """A prompt, and the models that still lack a score for it."""

    prompt: PromptToCollect
    models: list[str]
    most_cost: float = 0.0


@dataclass
class CostEstimate:
    calls: int = 0
    likely_cost: float = 0.0
    most_cost: float = 0.0


@dataclass
class CollectionProgress:
    withheld: Counter[str] = field(default_factory=Counter)  # private prompts, by the model kept from them
    answers: int = 0
    withheld_from_judge: int = 0
    answers_withheld: int = 0  # from the judge, where only the answer is private
    cut_short: Counter[str] = field(default_factory=Counter)
    failures: Counter[str] = field(default_factory=Counter)
    last_failure: dict[str, str] = field(default_factory=dict)


class Collection:
    def __init__(self, asker: Asker, journal: OutcomeJournal, settings: CollectionSettings) -> None:
        self._asker, self._journal, self._settings = asker, journal, settings
        self.currency = _currency_of([*settings.models.values(), *filter(None, [settings.judge])])
        self.waiting: deque[PromptJob] = deque()
        self.answering = {name: CostEstimate() for name in settings.models}
        self.judging = CostEstimate()
        self.tally = CollectionProgress()
        self._failures_in_a_row: Counter[str] = Counter()

    async def prepare(self, prompts: Sequence[PromptToCollect]) -> None:
        """Works out what is left to ask, and its cost. It asks no candidate and no judge."""
        models, judge, journal = self._settings.models, self._settings.judge, self._journal
        earlier = {name: [each.get("cost") or 0 for each in journal.graded(name)] for name in models}
        usual_costs = {name: fmean(costs) for name, costs in earlier.items() if any(costs)}
        for prompt in prompts:
            names = [name for name in models if journal.outcome(prompt, name).get("score") is None]
            if not names:
                continue
            prompt.is_private |= journal.is_private(prompt)
            prompt.is_private = await self._asker.is_private(self._question(prompt, names[0]))
            if prompt.is_private:
                if judge and self._is_judged(prompt) and not takes_private(judge):
                    self.tally.withheld_from_judge += 1
                    continue
                self.tally.withheld.update(name for name in names if not takes_private(models[name]))
                names = [name for name in names if takes_private(models[name])]
            if names:
                most = sum(self._estimate(prompt, name, usual_costs.get(name)) for name in names)
                self.waiting.append(PromptJob(prompt, names, most))

    async def run(self, cap: float) -> None:
        """What the cap did not cover stays in `waiting`. Raises UserError if a model keeps failing."""
        while jobs := self._next_round(cap - self._asker.spent):
            for name in self._settings.models:
                await self._in_parallel(
                    [partial(self._answer, it.prompt, name) for it in jobs if name in it.models]
                )
            await self._in_parallel(
                [partial(self._grade, it.prompt, name) for it in jobs for name in it.models]
            )

    def _next_round(self, left: float) -> list[PromptJob]:
        jobs: list[PromptJob] = []
        while self.waiting and len(jobs) < _LARGEST_ROUND and self.waiting[0].most_cost <= max(left, 0):
            jobs.append(self.waiting.popleft())
            left -= jobs[-1].most_cost
        return jobs

    async def _in_parallel(self, steps: Sequence[Callable[[], Awaitable[None]]]) -> None:
        """When a model is given up, calls that are under way still finish, as they are paid for."""
        remaining, in_a_row = iter(steps), self._failures_in_a_row

        async def work() -> None:
            while max(in_a_row.values(), default=0) < _MOST_FAILURES_IN_A_ROW and (
                step := next(remaining, None)
            ):
                await step()

        await asyncio.gather(*(work() for _ in range(self._settings.parallel)))
        name, failures = (in_a_row.most_common(1) or [("", 0)])[0]
        if failures >= _MOST_FAILURES_IN_A_ROW:
            raise UserError(
                f'Stopped, as "{name}" keeps failing: {self.tally.last_failure[name]}\n'
                "Mend that, and run the command again to resume."
            )

    async def _answer(self, prompt: PromptToCollect, name: str) -> None:
        if "answer" in self._journal.outcome(prompt, name):
            return
        try:
            reply = await self._asker.ask(self._settings.models[name], self._question(prompt, name))
        except GatewayError as error:
            self._note_failure(name, error)
            return
        self._failures_in_a_row[name] = 0
        self.tally.answers += 1
        self.tally.cut_short[name] += reply.is_cut_short
        self._journal.add(prompt, name, {"cost": round(reply.cost, 12), "answer": reply.text})
        if not self._is_judged(prompt):
            await self._grade(prompt, name)

    async def _grade(self, prompt: PromptToCollect, name: str) -> None:
        outcome, judge = self._journal.outcome(prompt, name), self._settings.judge
        if "answer" not in outcome or outcome.get("score") is not None:
            return
        score: float | None
        if judge and self._is_judged(prompt) and outcome["answer"]:
            score = await self._judged(judge, prompt, outcome["answer"])
        else:
            score = int(any(gives_answer(outcome["answer"], it, prompt.text) for it in prompt.right_answers))
        if score is not None:
            self._journal.add(prompt, name, outcome | {"score": score})

    async def _judged(self, judge: Candidate, prompt: PromptToCollect, answer: str) -> float | None:
        call = _call_to_judge(judge, prompt, answer)
        if await self._asker.is_private(call):  # the answer may hold what the prompt did not
            call.make_private()
            if not takes_private(judge):
                self.tally.answers_withheld += 1
                return None
        try:
            verdict = (await self._asker.ask(judge, call)).text
            if (score := read_score(verdict)) is None:
                raise GatewayError(502, None, f"As a judge it gave no score, but said {verdict[-200:]!r}.")
        except GatewayError as error:
            self._note_failure(judge.name, error)
            return None
        self._failures_in_a_row[judge.name] = 0
        return score

    def _note_failure(self, name: str, error: GatewayError) -> None:
        """A failure is no wrong answer, so it gets no score, and is tried again by the next run."""
        self.tally.failures[name] += 1
        self.tally.last_failure[name] = error.message
        self._failures_in_a_row[name] += error.status not in _ABOUT_THE_PROMPT

    def _is_judged(self, prompt: PromptToCollect) -> bool:
        return self._settings.always_judges or not prompt.right_answers

    def _question(self, prompt: PromptToCollect, name: str) -> Call:
        question, settings = write_question(prompt.system or None, prompt.text), self._settings
        return chat_call(question, settings.models[name], settings.most_tokens, is_private=prompt.is_private)

    def _estimate(self, prompt: PromptToCollect, name: str, usual_cost: float | None) -> float:
        """Adds one answer and its grading to the estimates, and returns the most that they can cost."""
        settings, answer = self._settings, self._journal.outcome(prompt, name).get("answer")
        most, usual_tokens, most_tokens = 0.0, 0, 0
        if answer is None:
            usual_tokens, most_tokens = min(_USUAL_ANSWER, settings.most_tokens), settings.most_tokens
            call, model = self._question(prompt, name), settings.models[name]
            usual = Usage(call.input_tokens, usual_tokens)
            most += _add_call(self.answering[name], model, usual, most_usage(call, None), usual_cost)
        if settings.judge and self._is_judged(prompt):
            call = _call_to_judge(settings.judge, prompt, answer or "")
            usual = Usage(call.input_tokens + usual_tokens, _USUAL_VERDICT)
            # The judge may split an answer into more tokens than its author did.
            longest = most_usage(call, None).plus(Usage(2 * most_tokens))
            most += _add_call(self.judging, settings.judge, usual, longest)
        return most


def _call_to_judge(judge: Candidate, prompt: PromptToCollect, answer: str) -> Call:
    return chat_call(question_for_judge(prompt, answer), judge, LONGEST_VERDICT, is_private=prompt.is_private)


def _add_call(
    estimate: CostEstimate, to: Candidate, usual: Usage, longest: Usage, usual_cost: float | None = None
) -> float:
    estimate.calls += 1
    if (pricing := to.model.pricing) is None:
        return 0.0
    most = pricing.most_cost(longest.plus(Usage(_LONGEST_TEMPLATE)), to.lora or "")
    usual = usual.plus(Usage(_USUAL_TEMPLATE))
    estimate.likely_cost += min(most, usual_cost or pricing.cost(usual, to.lora or "") or 0.0)
    estimate.most_cost += most
    return most


def _currency_of(candidates: Sequence[Candidate]) -> str:
    """Raises UserError for a model whose cost the cap could not count."""
    currencies = set()
    for each in candidates:
        if (pricing := each.model.pricing) is None:
            continue
        if pricing.is_hosted and not pricing.is_known(each.lora or "", "text"):
            raise UserError(
                f'"{each.name}" has no known price, so no cap could hold it. Give it `pricing: '
                "{prompt_per_1m: ..., completion_per_1m: ...}` under providers.models."
            )
        if pricing.cost(Usage(1, 1), each.lora or ""):
            currencies.add(pricing.currency)
    if len(currencies) > 1:
        raise UserError(f"These models are priced in {' and '.join(sorted(currencies))}. Use one currency.")
    return min(currencies, default="USD")
