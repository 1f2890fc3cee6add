import asyncio
import threading

import pytest

from modelyard.classifiers.inference.batching import BatchQueue
from modelyard.classifiers.interfaces import ModelFailed
from modelyard.config.schema.services.model_catalog import Admission


class Gated:
    """A model that answers only once it is let go."""

    def __init__(self, **limits):
        self.gate = threading.Event()
        self.seen = []
        self.queue = BatchQueue("model", self._compute, Admission(**{"max_concurrency": 1, **limits}))

    def _compute(self, text):
        assert self.gate.wait(60)
        self.seen.append(text)
        if text == "bad":
            raise RuntimeError("broken")
        return text.upper()

    async def start(self, *calls):
        tasks = [asyncio.create_task(self.queue.run(texts)) for texts in calls]
        await asyncio.sleep(0)
        return tasks


@pytest.mark.parametrize("threads", [1, 3])
async def test_a_text_is_computed_once(threads):
    model = Gated(max_concurrency=threads)
    tasks = await model.start(["a", "a"], ["a", "b"], ["b"])
    model.gate.set()
    assert await asyncio.gather(*tasks) == [["A", "A"], ["A", "B"], ["B"]]
    assert await model.queue.run(["b", "a"]) == ["B", "A"]
    assert sorted(model.seen) == ["a", "b"]


async def test_a_long_call_does_not_hold_up_a_short_one():
    model = Gated()
    tasks = await model.start([str(number) for number in range(500)], ["short"])
    model.gate.set()
    await asyncio.gather(*tasks)
    assert model.seen.index("short") < 40


async def test_a_full_queue_refuses_at_once_and_recovers():
    model = Gated(max_queue=1)
    tasks = await model.start(["a"], ["b"])
    with pytest.raises(ModelFailed, match="overloaded"):
        await model.queue.run(["c"])
    model.gate.set()
    await asyncio.gather(*tasks)
    assert await model.queue.run(["c"]) == ["C"]


async def test_a_call_that_waited_too_long_is_refused():
    model = Gated(queue_timeout_ms=500)
    first, second = await model.start(["a"], ["b"])
    await asyncio.sleep(0.51)
    model.gate.set()
    assert await first == ["A"]
    with pytest.raises(ModelFailed, match="overloaded"):
        await second


async def test_a_cancelled_call_costs_nothing_more_and_harms_no_other():
    model = Gated()
    running, sharing, waiting = await model.start(["a"], ["a"], ["b"])
    running.cancel()
    waiting.cancel()
    model.gate.set()
    assert await sharing == ["A"]
    assert await model.queue.run(["c"]) == ["C"]
    assert model.seen == ["a", "c"]


async def test_a_text_that_breaks_the_model_fails_only_its_own_call():
    model = Gated()
    _, bad, good = await model.start(["a"], ["bad"], ["b"])
    model.gate.set()
    with pytest.raises(ModelFailed, match="broken"):
        await bad
    assert await good == ["B"]
