"""Real providers' recorded streams, through one gateway and each client dialect's official SDK."""

import json

import anthropic
import httpx
import ollama
import openai
import pytest
import pytest_asyncio
from google import genai

from modelyard.protocols.streams.reader import IMAGE_LEFT_OUT
from tests.support.backend import ScriptedBackend, streams
from tests.support.dialects import NAMES, speaking
from tests.support.gateway import HELLO, document, running_gateway
from tests.support.needs import samples
from tests.support.recordings import Said, as_stream, calls_in, replies_in, said_in

pytestmark = [
    pytest.mark.asyncio(loop_scope="module"),
    pytest.mark.filterwarnings("ignore:Pydantic serializer warnings"),  # xAI has tools that the SDK lacks
]

RECORDINGS = {
    f"{file.parent.name}/{file.stem}": replies_in(file) for file in sorted(samples("streams").glob("*/*"))
}
# Gemini's own APIs and OpenAI's realtime one are not spoken to backends.
SPOKEN = [name for name, (dialect, _) in RECORDINGS.items() if dialect]
ENDINGS = {
    **dict.fromkeys(["stop", "end_turn", "completed", "STOP"], "end"),
    **dict.fromkeys(["tool_calls", "tool_use"], "calls"),
    **dict.fromkeys(["length", "max_tokens", "max_output_tokens", "MAX_TOKENS"], "length"),
    **dict.fromkeys(["content_filter", "refusal", "SAFETY"], "filtered"),
}
FAILURES = (openai.APIError, anthropic.APIError, ollama.ResponseError, genai.errors.APIError)


def ending(written, calls):
    """For dialects in which the calls alone show that the answer ends in them."""
    return "calls" if calls and ENDINGS[written] == "end" else ENDINGS[written]


class Clients:
    def __init__(self, url, backend):
        self.backend = backend
        self.openai = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)
        self.anthropic = anthropic.AsyncAnthropic(base_url=url, api_key="unused", max_retries=0)
        self.ollama_sdk = ollama.AsyncClient(url)
        self.google = genai.Client(api_key="unused", http_options={"base_url": url}).aio

    async def chat(self, model):
        options = {"model": model, "messages": HELLO, "stream_options": {"include_usage": True}}
        async with self.openai.chat.completions.stream(**options) as events:
            await events.until_done()
            reply = events.current_completion_snapshot
        message, usage = reply.choices[0].message, reply.usage
        assert message.role == "assistant"
        assert all(call.id and call.type == "function" for call in message.tool_calls or ())
        return Said(
            message.content or "",
            [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or ()],
            [each.url_citation.url for each in message.annotations or ()] or getattr(reply, "citations", []),
            (usage.prompt_tokens, usage.total_tokens - usage.prompt_tokens),
            ENDINGS[reply.choices[0].finish_reason],
        )

    async def responses(self, model):
        async with self.openai.responses.stream(model=model, input=HELLO) as events:
            reply = [each async for each in events][-1].response
        if reply.status == "failed":
            raise openai.APIError(reply.error.message, httpx.Request("POST", "/"), body=None)
        output = [item.to_dict(warnings=False) for item in reply.output]
        parts = [part for item in output if item["type"] == "message" for part in item["content"]]
        calls = calls_in(output) if output else []
        return Said(
            reply.output_text,
            calls,
            [each.get("url") or each["file_id"] for part in parts for each in part["annotations"]],
            (reply.usage.input_tokens, reply.usage.total_tokens - reply.usage.input_tokens),
            ending(reply.incomplete_details.reason if reply.incomplete_details else reply.status, calls),
        )

    async def messages(self, model):
        async with self.anthropic.messages.stream(model=model, messages=HELLO, max_tokens=100) as events:
            reply = await events.get_final_message()
        texts, usage = [block for block in reply.content if block.type == "text"], reply.usage
        cached = (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
        return Said(
            "".join(block.text for block in texts),
            [(block.name, block.input) for block in reply.content if block.type == "tool_use"],
            [each.url for block in texts for each in block.citations or ()],
            (usage.input_tokens + cached, usage.output_tokens),
            ENDINGS[reply.stop_reason],
        )

    async def ollama(self, model):
        lines = [line async for line in await self.ollama_sdk.chat(model, HELLO, stream=True)]
        made = [call.function for line in lines for call in line.message.tool_calls or ()]
        return Said(
            "".join(line.message.content for line in lines),
            [(function.name, function.arguments) for function in made],
            [],
            (lines[-1].prompt_eval_count, lines[-1].eval_count),
            ending(lines[-1].done_reason, made),
        )

    async def gemini(self, model):
        chunks = [
            each
            async for each in await self.google.models.generate_content_stream(model=model, contents="Hi")
        ]
        parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
        calls = [(part.function_call.name, part.function_call.args) for part in parts if part.function_call]
        last, usage = chunks[-1].candidates[0], chunks[-1].usage_metadata
        return Said(
            "".join(part.text or "" for part in parts),
            calls,
            [each.web.uri for each in last.grounding_metadata.grounding_chunks]
            if last.grounding_metadata
            else [],
            (usage.prompt_token_count, usage.total_token_count - usage.prompt_token_count),
            ending(last.finish_reason.value, calls),
        )


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def clients(tmp_path_factory):
    folder, backend = tmp_path_factory.mktemp("recordings"), ScriptedBackend()
    await backend.start()
    config = document(*(speaking(name, backend, name) for name in NAMES))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MODELYARD_HOME", str(folder))
        async with running_gateway(folder / "config.yaml", config) as gateway:
            yield Clients(gateway.url, backend)
    await backend.stop()


async def test_only_apis_that_no_backend_speaks_are_left_out():
    left_out = {name for name in RECORDINGS.keys() - SPOKEN if not name.startswith("google/")}
    assert left_out == {"openai/openai-realtime-speech-translation"}


@pytest.mark.parametrize("client", [*NAMES, "ollama", "gemini"])
@pytest.mark.parametrize("name", SPOKEN)
async def test_text_calls_citations_usage_and_ending_survive(clients, name, client):
    dialect, replies = RECORDINGS[name]
    for events in replies:
        clients.backend.default, expected = streams(as_stream(dialect, events)), said_in(dialect, events)
        if expected is None:
            with pytest.raises(FAILURES, match=r"quota|new answer"):
                await getattr(clients, client)(dialect)
            continue
        if name == "openai/openai-shell-container.1" and client != "responses":
            # Its deltas contradict its finished text, and a translated stream has passed them on by then.
            deltas = [each["delta"] for each in events if each["type"] == "response.output_text.delta"]
            expected = expected._replace(text="".join(deltas))
        if name.endswith("image-generation-tool.1") and client != "responses":
            said = await getattr(clients, client)(dialect)
            assert said.text.count(IMAGE_LEFT_OUT) == 1
            assert said.text.replace(IMAGE_LEFT_OUT, "").split() == expected.text.split()
            expected = expected._replace(text=said.text)
        if client == "ollama":  # its SDK reads no citations, and its API has no word for a refusal
            expected = expected._replace(citations=[], ending=expected.ending.replace("filtered", "end"))
        assert await getattr(clients, client)(dialect) == expected
