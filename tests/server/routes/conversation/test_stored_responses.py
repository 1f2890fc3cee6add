"""`previous_response_id` and the routes of stored responses."""

import asyncio

import openai
import pytest

from modelyard.server.routes.conversation import stored_responses
from modelyard.stores.responses import SqliteResponses, StoredResponse
from tests.support.dialects import NAMES, answers, speaking
from tests.support.gateway import document, eventually
from tests.support.sdks import openai_client


@pytest.fixture
def connect(serve, backend, cleanup):
    async def connect(spoken="chat", key="unused", **sections):
        gateway = await serve(document(speaking(spoken, backend), **sections))
        return (await cleanup.enter_async_context(openai_client(gateway.url, key))).responses

    return connect


async def create(responses, stream=False, **fields):
    if not stream:
        return await responses.create(model="m", **fields)
    return [event async for event in await responses.create(model="m", stream=True, **fields)][-1].response


@pytest.mark.parametrize("stream", [False, True])
async def test_a_backend_that_repeats_an_id_mixes_no_conversations(connect, backend, stream):
    responses = await connect("responses")
    backend.script(*[answers("responses", calls=[])] * 3)
    first, second = [await create(responses, stream, input=text) for text in ("Cats?", "Dogs?")]
    assert first.id != second.id
    await create(responses, stream, input="More?", previous_response_id=first.id)
    assert (b"Cats?" in backend.requests[-1].raw, b"Dogs?" in backend.requests[-1].raw) == (True, False)


async def test_every_event_of_a_stream_has_the_same_response_id(connect, backend):
    responses = await connect("responses")
    backend.script(answers("responses"))
    stream = await responses.create(model="m", input="Hi", stream=True)
    ids = [event.response.id async for event in stream if hasattr(event, "response")]
    assert (len(ids) > 1, len(set(ids)), "resp_1" in ids) == (True, 1, False)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("spoken", NAMES)
async def test_a_conversation_continues_on_any_backend(connect, backend, spoken, stream):
    responses = await connect(spoken)
    backend.script(answers(spoken), answers(spoken, text="Sunny.", calls=[]), answers(spoken))
    first = await create(responses, stream, input="First?", instructions="Only once.")
    results = [
        {"type": "function_call_output", "call_id": each, "output": "Warm"} for each in ("call_a", "call_b")
    ]
    second = await create(responses, stream, input=results, previous_response_id=first.id)
    assert second.previous_response_id == first.id
    assert await responses.retrieve(second.id) == second
    await create(responses, stream, input="Third?", previous_response_id=second.id)

    last = backend.requests[-1].raw.decode()
    places = [last.index(each) for each in ("First?", "Oslo", "Warm", "Sunny.", "Third?")]
    assert places == sorted(places)
    assert "Only once." not in last and "previous_response_id" not in last


async def test_it_is_committed_before_the_closing_event(connect, monkeypatch):
    put = SqliteResponses.put

    async def slowly(*arguments, **options):
        await asyncio.sleep(0.2)
        await put(*arguments, **options)

    monkeypatch.setattr(SqliteResponses, "put", slowly)
    responses = await connect()
    async with await responses.create(model="m", input="Hi", stream=True) as stream:
        async for event in stream:
            if event.type == "response.completed":
                break
        assert (await responses.retrieve(event.response.id)).output_text == "Hello there"


async def test_history_outlives_its_gateway_and_the_responses_before_it(connect, backend):
    responses = await connect()
    first = await create(responses, input="First?")
    second = await create(responses, input="Second?", previous_response_id=first.id)
    await responses.delete(first.id)
    with pytest.raises(openai.NotFoundError):
        await responses.retrieve(first.id)
    await create(await connect(), input="Third?", previous_response_id=second.id)
    said = [message["content"] for message in backend.requests[-1].json["messages"]]
    assert said == ["First?", "Hello there", "Second?", "Hello there", "Third?"]


async def test_another_key_cannot_tell_that_it_exists(connect, backend):
    listeners = [
        {"name": "main", "address": "127.0.0.1", "port": 1, "api_keys": ["key-of-ann", "key-of-bob"]}
    ]
    mine, theirs = [await connect(key=key, listeners=listeners) for key in ("key-of-ann", "key-of-bob")]
    made = await create(mine, input="Secret")
    reference = [{"type": "item_reference", "id": made.output[0].id}]
    for attempt in (
        theirs.retrieve,
        theirs.delete,
        theirs.input_items.list,
        lambda _: create(theirs, input=reference),
    ):
        with pytest.raises(openai.NotFoundError):
            await attempt(made.id)
    with pytest.raises(openai.BadRequestError, match=r"Previous response .* not found"):
        await create(theirs, input="Go on", previous_response_id=made.id)
    await create(mine, input=reference)
    assert [served.json["messages"][0]["content"] for served in backend.requests] == ["Secret", "Hello there"]


@pytest.mark.parametrize("stream", [False, True])
async def test_store_false_writes_nothing(connect, home, stream):
    responses = await connect()
    made = await create(responses, stream, input="Hi", store=False)
    assert not list(home.rglob("responses*"))
    with pytest.raises(openai.NotFoundError, match="store: false"):
        await responses.retrieve(made.id)


async def test_an_answer_that_cannot_be_stored_is_given_and_says_so(connect, home):
    (home / "state").mkdir(parents=True, exist_ok=True)
    (home / "state" / "responses.sqlite").write_text(
        "Not a database, but long enough to be read as one. " * 9
    )
    responses = await connect()
    made = await create(responses, True, input="Hi")
    assert (made.output_text, made.store) == ("Hello there", False)
    with pytest.raises(openai.InternalServerError, match="cannot be reached"):
        await responses.retrieve(made.id)


async def test_input_items_are_listed_in_pages(connect):
    responses = await connect()
    made = await create(responses, input=[{"role": "user", "content": str(n)} for n in range(5)])
    assert [item.content[0].text async for item in responses.input_items.list(made.id, limit=2)] == list(
        "43210"
    )
    page = await responses.input_items.list(made.id, limit=2, order="asc")
    assert ([item.content[0].text for item in page.data], page.has_more) == (["0", "1"], True)
    with pytest.raises(openai.BadRequestError, match="from 1 to 100"):
        await responses.input_items.list(made.id, limit=0)


async def test_the_settings_hold(connect):
    responses = await connect(**{"global": {"services": {"response_api": {"max_responses": 1}}}})
    first, second = await create(responses, input="1"), await create(responses, input="2")
    assert (await responses.retrieve(second.id)).id == second.id
    with pytest.raises(openai.NotFoundError):
        await responses.retrieve(first.id)
    with pytest.raises(openai.NotFoundError, match=r"response_api\.enabled"):
        await create(
            await connect(**{"global": {"services": {"response_api": {"enabled": False}}}}), input="1"
        )


@pytest.mark.parametrize("opening", ["[ ]", '[ {"role": "user", "content": "First?"}\n] '])
async def test_history_is_joined_however_its_json_was_laid_out(serve, backend, opening):
    gateway = await serve(document(speaking("chat", backend)))
    body = f'{{"model": "m", "instructions": "Talk.", "input": {opening}}}'
    for _ in range(3):
        made = (await gateway.http.post("/v1/responses", content=body)).json()
        body = f'{{"model": "m", "input": "More?", "previous_response_id": "{made["id"]}"}}'
    said = [message["content"] for message in backend.requests[-1].json["messages"]]
    assert said == ["First?"] * ("First?" in opening) + ["Hello there", "More?"] * 2


@pytest.mark.parametrize("ending", ["deleted", "expired", "expired before a restart"])
async def test_an_idle_gateway_leaves_no_trace_of_an_old_response(connect, home, monkeypatch, ending):
    def is_on_disk():
        files = (home / "state" / name for name in ("responses.sqlite", "responses.sqlite-wal"))
        return any(file.exists() and b"Secret" in file.read_bytes() for file in files)

    monkeypatch.setattr(stored_responses, "SWEEP_SECONDS", 0.01)
    if ending == "expired before a restart":
        store = SqliteResponses(home / "state" / "responses.sqlite")
        await store.put("", "old", StoredResponse(b"{}", b'["Secret"]'), lifetime=0, most=1)
        await store.close()
        assert is_on_disk()
    lifetime = 1 if ending == "expired" else 600
    responses = await connect(**{"global": {"services": {"response_api": {"ttl_seconds": lifetime}}}})
    if ending != "expired before a restart":
        made = await create(responses, input="Secret " * 5000)
    if ending == "deleted":
        assert is_on_disk()
        await responses.delete(made.id)
    await eventually(lambda: not is_on_disk())
