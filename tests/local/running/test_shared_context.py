"""Requests that do not fit llama-server's context together take turns."""

import asyncio
import json

import openai
import pytest

from modelyard.local.engines.llama.shared_context import ContextClaim, SharedContext
from modelyard.local.running.engine_client import EngineClient
from modelyard.protocols.body import Body
from tests.support.gateway import eventually
from tests.support.stand_ins import write_kcpps
from tests.support.tiny_ggufs import write_tiny_gguf


class Engine(EngineClient):
    """A character is a token."""

    def __init__(self):
        self.counted = 0

    async def ask(self, method, target, body=b""):
        if target == "/props":
            return {"default_generation_settings": {"n_ctx": 4096}}
        self.counted += 1
        return {"tokens": list(json.loads(body)["content"])}


def turn(**members):
    return ContextClaim(Body.parse(json.dumps(members).encode()))


PICTURE = [{"content": [{"image_url": {"url": "data:image/png;base64," + "A" * 50_000}}]}]


@pytest.mark.parametrize(
    ("members", "fits"),
    [
        ({"prompt": "hi"}, True),
        ({"prompt": "hi", "stream": True}, False),
        ({"prompt": "hi", "stream": True, "max_tokens": 9}, False),  # the other has no cap
        ({"prompt": "語" * 2000, "max_tokens": 9}, True),
        ({"messages": PICTURE, "max_tokens": 9}, True),
        ({"prompt": "7" * 3500, "max_tokens": 9}, False),
        ({"prompt": "hi", "max_completion_tokens": 3500}, False),
        ({"prompt": "hi", "max_tokens": 900, "n": 4}, False),
        ({"prompt": ["a", "b", "c", "d"], "n_predict": 900}, False),
        ({"prompt": "hi", "n_predict": -1, "ignore_eos": True}, False),
    ],
)
def test_what_fits_beside_a_small_request(members, fits):
    context, turns = SharedContext(Engine(), 0), [turn(prompt="hi"), turn(**members)]
    asyncio.run(context._measure(turns))
    assert context._fit(turns) == fits


async def test_streams_with_no_cap_share_a_large_context():
    context, turns = SharedContext(Engine(), 32_768), [turn(prompt="hi", stream=True) for _ in range(4)]
    await context._measure(turns)
    assert context._fit(turns[:3]) and not context._fit(turns)


async def test_turns_go_in_order_and_one_that_leaves_the_queue_holds_up_nobody():
    engine = Engine()
    context = SharedContext(engine, 0)
    first, second, third = turn(prompt="a" * 2000), turn(prompt="b" * 2000), turn(prompt="c", max_tokens=1)
    await context.enter(first)
    assert engine.counted == 0
    large, small = asyncio.create_task(context.enter(second)), asyncio.create_task(context.enter(third))
    await eventually(lambda: second.prompt_tokens)
    assert not (large.done() or small.done())
    large.cancel()
    await small


@pytest.fixture
async def ask(serve, tmp_path, llama_server):
    model = write_tiny_gguf(tmp_path / "tiny.gguf")
    write_kcpps(tmp_path / "kcpps", "a", model_param=str(model), contextsize=2048, threads=1)
    gateway = await serve({"backend": {"mode": "llama_sdcpp"}, "llama": {"binary_path": str(llama_server)}})

    async def finish_reason(text, *, stream=False, **options):
        messages = [{"role": "user", "content": text}]
        reply = await client.chat.completions.create(
            model="a", messages=messages, temperature=0, stream=stream, **options
        )
        choices = [each async for chunk in reply for each in chunk.choices] if stream else reply.choices
        return choices[-1].finish_reason

    async with openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key="none", max_retries=0) as client:
        yield finish_reason


@pytest.mark.engine
@pytest.mark.parametrize(
    ("length", "options"),
    [
        (1231, {"max_tokens": 8}),
        (1231, {"max_tokens": 8, "stream": True}),
        (10, {"max_tokens": 1200, "stream": True}),
        (10, {}),
        (10, {"stream": True}),
    ],
    ids=[
        "long prompts",
        "long prompts, streamed",
        "long answers, streamed",
        "answers that outgrow their room",
        "answers with no cap, streamed",
    ],
)
async def test_requests_that_overfill_the_context_together_are_all_answered(ask, length, options):
    assert await asyncio.gather(*(ask(letter * length, **options) for letter in "xy")) == ["length"] * 2
