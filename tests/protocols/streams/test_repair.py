"""A client gets a reply that follows its protocol, whatever the backend's habits."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk

from modelyard.protocols.errors import read_backend_error
from modelyard.protocols.neutral.answer import fold
from modelyard.protocols.openai.chat.think_tags import ThinkTags
from modelyard.protocols.quirks.target import Traits
from tests.protocols.translation.test_bent_replies import TWO_CHAT_CALLS, A, B, call, read
from tests.support.backend import chunk, completion, sse
from tests.support.dialects import (
    DIALECTS,
    NAMES,
    QUESTIONS,
    event,
    native_reply,
    open_exchange,
    payloads,
    sent,
    translate_stream,
    translate_whole,
)

OPENING = [chunk({"role": "assistant"}), chunk({"content": "One"}), chunk({"content": " two"})]
END = [chunk({}, "stop"), sse("[DONE]")]
SIGNED = {"extra_content": {"google": {"thought_signature": "SIG"}}}


def in_the_sdk(*pieces):
    """The choice that OpenAI's SDK makes of a relayed stream, with every chunk validated."""
    state = ChatCompletionStreamState()
    for payload in payloads(translate_stream("chat", "chat", pieces)):
        state.handle_chunk(ChatCompletionChunk.model_validate(payload))
    return state.current_completion_snapshot.choices[0]


def folded(client, pieces):
    """As for a client that asked for a whole reply, under fallback."""
    exchange = open_exchange(client, "chat", QUESTIONS[client])
    folder = exchange.dialect.open_folder(exchange.body, Traits())
    folder.feed(b"".join(pieces))
    return exchange.whole_reply(b"application/json", folder.finish())[1]


@pytest.mark.parametrize("before", [[], OPENING], ids=["first", "after text"])
@pytest.mark.parametrize("pieces", TWO_CHAT_CALLS.values(), ids=TWO_CHAT_CALLS)
def test_odd_calls_reach_a_chat_client_as_two_calls(before, pieces):
    choice = in_the_sdk(*before, *pieces, *END)
    whole = json.loads(folded("chat", [*before, *pieces, *END]))["choices"][0]
    for each in (choice.to_dict(), whole):
        calls = each["message"]["tool_calls"]
        made = [(it["type"], it["function"]["name"], it["function"]["arguments"]) for it in calls]
        assert made == [("function", "f", A), ("function", "f", B)]
        assert len({it["id"] for it in calls}) == 2
        assert (each["finish_reason"], each["message"]["role"]) == ("tool_calls", "assistant")


def test_calls_counted_from_one_and_without_arguments_or_an_ending():
    choice = in_the_sdk(*OPENING, call("", "f", index=1, id="a"), sse("[DONE]"))
    assert (choice.message.tool_calls[0].function.arguments, choice.finish_reason) == ("{}", "tool_calls")


def test_parts_in_mid_stream_become_text_and_unknown_members_pass():
    parts = [{"type": "thinking", "thinking": [{"text": "Hm."}]}, {"type": "text", "text": " three"}]
    message = in_the_sdk(*OPENING, chunk({"content": parts, "novel": "kept"}), chunk({}, "eos")).message
    assert (message.content, message.reasoning_content, message.novel) == ("One two three", "Hm.", "kept")


@pytest.mark.parametrize("dialect", NAMES)
def test_a_sound_stream_passes_byte_for_byte(dialect):
    stream = native_reply(dialect)[1]
    expected = b"".join(stream).replace(b'"model": "served"', b'"model":"m"')
    assert translate_stream(dialect, dialect, stream) == expected


def test_a_relayed_answer_that_was_given_up_ends_in_an_error():
    assert (
        "gave up"
        in payloads(translate_stream("chat", "chat", [*OPENING, chunk({}, "error")]))[-1]["error"]["message"]
    )


@pytest.mark.parametrize("client", NAMES)
@pytest.mark.parametrize(
    ("content", "thought", "text"),
    [
        ("\n<think>\nIs 1 < 2?</think>\n\nParis <think>", "Is 1 < 2?", "Paris <think>"),
        ("<think>Cut </thi", "Cut </thi", ""),
        ("<think>\n\n</think>\n\nParis", "", "Paris"),
        ("Use <think>a</think>", "", "Use <think>a</think>"),
        (" <thi", "", " <thi"),
    ],
)
def test_a_leading_think_block_is_reasoning(client, content, thought, text):
    pieces = [*(chunk({"content": each}) for each in content), *END]
    whole = translate_whole(client, "chat", completion(content))
    for reply in (translate_stream(client, "chat", pieces), whole, folded(client, pieces)):
        answer = read(client, reply)
        assert (answer.reasoning, answer.text) == (thought, text)
        assert b"</think>" not in reply or "</think>" in text
    message = in_the_sdk(*pieces).message
    assert (getattr(message, "reasoning_content", ""), message.content) == (thought, text)


@given(st.lists(st.sampled_from(["<think>", "</think>", "<", "</", "think>", " ", "a"]), max_size=12))
def test_tags_are_found_however_the_content_is_cut(pieces):
    def split(pieces):
        tags = ThinkTags()
        return list(map("".join, zip(*map(tags.split, pieces), tags.flush(), strict=True)))

    assert split(list("".join(pieces))) == split(["".join(pieces)])


def test_a_client_that_asks_for_the_tags_gets_them():
    assert b"<think>" in translate_whole(
        "chat", "chat", completion("<think>a</think>b"), reasoning_format="none"
    )


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("signature", [SIGNED, {"tool_calls": [SIGNED]}], ids=["in the delta", "in a call"])
def test_geminis_signature_in_a_delta_of_its_own_is_kept(signature, is_first):
    pieces = [*[chunk(signature), call(A, "f", id="a")][:: 1 if is_first else -1], *END]
    for client in ("messages", "responses"):
        for reply in (translate_stream(client, "chat", pieces), folded(client, pieces)):
            signatures = [getattr(part, "signature", None) for part in read(client, reply).parts]
            assert list(filter(None, signatures)) == ["modelyard:gemini:SIG"]
    for choice in (in_the_sdk(*pieces).to_dict(), json.loads(folded("chat", pieces))["choices"][0]):
        assert [each["extra_content"] for each in choice["message"]["tool_calls"]] == [
            SIGNED["extra_content"]
        ]


def test_a_messages_stream_gets_its_names_and_the_reason_that_makes_agents_run_a_call():
    whole, stream = native_reply("messages")
    bent = [
        each.partition(b"\n")[2].replace(b'"stop_reason": "tool_use"', b'"stop_reason": "end_turn"')
        for each in stream
    ]
    relayed = translate_stream("messages", "messages", [bent[0], *bent])
    assert relayed.count(b"event: ") == len(stream)
    assert payloads(relayed)[-2]["delta"]["stop_reason"] == "tool_use"
    reply = translate_whole("messages", "messages", whole | {"stop_reason": "end_turn"})
    assert json.loads(reply)["stop_reason"] == "tool_use"


def test_a_response_that_closes_with_no_output_gets_its_items():
    whole, stream = native_reply("responses")
    closing = event("response.completed", response=whole | {"output": []})
    assert (
        payloads(translate_stream("responses", "responses", [*stream[:-1], closing]))[-1]["response"][
            "output"
        ]
        == whole["output"]
    )


@pytest.mark.parametrize("client", ["responses", "messages"])
def test_citations_are_the_same_streamed_and_whole(client):
    source = {"url": "https://a.example", "title": "A", "start_index": 4, "end_index": 7}
    pieces = [*OPENING, chunk({"annotations": [{"type": "url_citation", "url_citation": source}]}), *END]
    streamed, whole = (
        fold(DIALECTS[client].read_reply(each)).citations
        for each in (translate_stream(client, "chat", pieces), folded(client, pieces))
    )
    assert streamed == whole
    assert [(each.url, each.title, each.end) for each in whole] == [("https://a.example", "A", 7)]


def test_a_citation_that_we_wrote_does_not_go_back_to_anthropic():
    reply = json.loads(
        translate_whole("messages", "chat", completion("Hi") | {"citations": ["https://a.example"]})
    )
    assert reply["content"][0]["citations"][0]["url"] == "https://a.example"
    turns = [
        *QUESTIONS["messages"]["messages"],
        {"role": "assistant", "content": reply["content"]},
        {"role": "user", "content": "And?"},
    ]
    assert sent("messages", "messages", {"messages": turns, "max_tokens": 9})["messages"][1]["content"] == [
        {"type": "text", "text": "Hi"}
    ]


@pytest.mark.parametrize(
    "message",
    [
        "prompt token count of 900 exceeds the limit of 800",
        "Please reduce the length of the messages or completion. Current length is 900 while limit is 800",
        "The prompt is too long: 900, model maximum context length: 800",
        "Input tokens exceed the configured limit of 800 tokens. Your messages resulted in 900 tokens.",
        "Input validation error: `inputs` must have less than 800 tokens. Given: 900",
    ],
)
def test_more_wordings_of_an_overflow(message):
    error = read_backend_error(400, json.dumps({"error": {"message": message}}).encode())
    assert (error.prompt_tokens, error.limit) == (900, 800)
