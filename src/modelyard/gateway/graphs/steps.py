"""The steps that call models and steer a graph.

A step that fails leaves its error on the flow. A branch or a loop's condition may look at that; any
other step ends the graph with it.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from modelyard.gateway.graphs.flow import Flow, with_prompt, without_blanks
from modelyard.gateway.graphs.run import GraphRun, OutOfCalls, StepTarget
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.neutral.request import Request

FlowTest = Callable[[GraphRun, Flow], Awaitable[bool]]


class Step(ABC):
    @abstractmethod
    async def take(self, run: GraphRun, flow: Flow) -> None: ...


async def follow(steps: Sequence[Step], run: GraphRun, flow: Flow) -> None:
    for step in steps:
        if run.client.is_answered:
            return
        if flow.error is not None and type(step) is not Branch:
            return
        await step.take(run, flow)


@dataclass(slots=True)
class AskModel(Step):
    target: StepTarget
    changes: Mapping[str, Any] = field(default_factory=dict)  # to the neutral request; sampling is merged
    contract: str = ""  # how the answer must look
    answers: bool = False  # its answer is the client's, and streams
    key: Hashable | None = None  # under which a resumed graph finds the result

    async def take(self, run: GraphRun, flow: Flow) -> None:
        if self.key in run.finished:
            flow.succeed([run.finished[self.key]])
            return
        try:
            result = await run.ask(self.target, self._request(flow.request, run.call), answers=self.answers)
        except OutOfCalls:
            raise
        except GatewayError as error:
            flow.error = error
            return
        if result is None:
            return
        flow.succeed([result])
        if self.answers:
            await run.client.reply(flow.results)
        elif self.key is not None and not result.answer.tool_calls:
            run.finished[self.key] = result

    def _request(self, request: Request, client: Call) -> Request:
        changes = dict(self.changes)
        if "sampling" in changes:
            changes["sampling"] = request.sampling | changes["sampling"]
        if self.answers and (allowed := client.request.max_output_tokens):
            changes["max_output_tokens"] = min(allowed, changes.get("max_output_tokens") or allowed)
        request = replace(request, **changes)
        return with_prompt(request, self.contract, replaces=False) if self.contract else request


class Respond(Step):
    async def take(self, run: GraphRun, flow: Flow) -> None:
        if not flow.results:
            raise GatewayError(500, "graph_no_answer", "The graph ended with no model's answer to give.")
        await run.client.reply(flow.results if flow.are_choices else without_blanks(flow.results)[:1])


@dataclass(slots=True)
class Branch(Step):
    cases: Sequence[tuple[FlowTest, Sequence[Step]]]
    otherwise: Sequence[Step] = ()

    async def take(self, run: GraphRun, flow: Flow) -> None:
        chosen = self.otherwise
        for holds, steps in self.cases:
            if await holds(run, flow):
                chosen = steps
                break
        if chosen:
            error, flow.error = flow.error, None
            if error is not None and not flow.results and type(chosen[0]) is Respond:
                raise error
            await follow(chosen, run, flow)


@dataclass(slots=True)
class Loop(Step):
    """Repeats its body until a test passes. A subgraph compiles to one round with no test."""

    body: Sequence[Step]
    until: FlowTest | None = None
    max_rounds: int = 1

    async def take(self, run: GraphRun, flow: Flow) -> None:
        for _ in range(self.max_rounds):
            flow.error = None
            await follow(self.body, run, flow)
            if run.client.is_answered or (await self.until(run, flow) if self.until else flow.error):
                return


@dataclass(slots=True)
class Parallel(Step):
    branches: Sequence[Sequence[Step]]
    max_concurrency: int = 0
    first_k: int = 0
    min_success: int = 1
    skips_failures: bool = False
    timeout: float | None = None
    next_model: str | None = None  # the one that the graph calls after this step

    async def take(self, run: GraphRun, flow: Flow) -> None:
        done: dict[int, Flow] = {}
        errors: list[GatewayError] = []
        waiting = self._order(run)
        settled = asyncio.get_running_loop().create_future()

        async def work() -> None:
            try:
                while waiting and not settled.done():
                    index, own = waiting.pop(), flow.fork()
                    await follow(self.branches[index], run, own)
                    if settled.done():
                        return
                    if own.error is None:
                        done[index] = own
                    else:
                        errors.append(own.error)
                    if self._is_settled(done.values(), len(errors)):
                        settled.set_result(None)
            except Exception as error:
                if not settled.done():
                    settled.set_exception(error)

        count = min(self.max_concurrency or len(waiting), len(waiting))
        workers = [asyncio.create_task(work()) for _ in range(count)]
        try:
            async with asyncio.timeout(self.timeout):
                await settled
        except TimeoutError:
            message = f"Parallel calls were not done within their timeout ({self.timeout:g}s)."
            errors.append(GatewayError(504, "graph_timeout", message))
        finally:
            if busy := [worker for worker in workers if worker.cancel()]:
                await asyncio.wait(busy)
        if len(done) < self.min_success or (errors and not self.skips_failures):
            flow.error = errors[0]
        else:
            flow.succeed([result for index in sorted(done) for result in done[index].results])

    def _is_settled(self, done: Collection[Flow], failed: int) -> bool:
        if failed and (not self.skips_failures or len(self.branches) - failed < self.min_success):
            return True
        # A blank comes soonest, and must not cancel the answers.
        answered = sum(not all(it.is_blank for it in each.results) for each in done) if self.first_k else -1
        return answered == self.first_k or len(done) + failed == len(self.branches)

    def _order(self, run: GraphRun) -> list[int]:
        """The branches' indexes as a stack, so the one to start first comes last.

        Local models that do not fit together then load once each: what is loaded goes first, one model's
        calls go together, and the model that is needed next goes last and so stays.
        """
        models = [first_model(branch) for branch in self.branches]
        ranks = {
            name: (name is not None and not run.is_loaded(name), name == self.next_model, place)
            for place, name in enumerate(dict.fromkeys(models))
        }
        return sorted(range(len(models)), key=lambda index: ranks[models[index]])[::-1]


def first_model(steps: Sequence[Step]) -> str | None:
    """The model that these steps are sure to call first, if there is one."""
    for step in steps:
        if isinstance(step, AskModel):
            return step.target.model
        if isinstance(step, Loop):
            return first_model(step.body)
        if isinstance(step, Parallel):
            return None
    return None


def in_sequence(steps: Sequence[Step]) -> Sequence[Step]:
    """Tells each parallel step what follows it."""
    for place, step in enumerate(steps):
        if isinstance(step, Parallel):
            step.next_model = first_model(steps[place + 1 :])
    return steps


async def succeeded(run: GraphRun, flow: Flow) -> bool:
    return flow.error is None


async def failed(run: GraphRun, flow: Flow) -> bool:
    return flow.error is not None
