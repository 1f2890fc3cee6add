"""Real backends bend their protocols in many small ways. Each is read to the same answer."""

import json

import pytest

from modelyard.protocols.errors import ContextOverflow, GatewayError, read_backend_error
from modelyard.protocols.neutral.answer import fold
from modelyard.protocols.neutral.events import Usage
from tests.support.backend import chunk, sse
from tests.support.dialects import (
    DIALECTS,
    NAMES,
    event,
    native_reply,
    payloads,
    translate_stream,
    translate_whole,
)

A, B = '{"city":"A"}', '{"city":"B"}'


def read(dialect, *pieces):
    return fold(DIALECTS[dialect].read_reply(b"".join(pieces)))


def call(arguments, name=None, **fields):
    return chunk({"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]})


TWO_CHAT_CALLS = {
    "each in one chunk": [call(A, "f", index=0, id="a"), call(B, "f", index=1, id="b")],
    "interleaved": [
        call(A[:3], "f", index=0, id="a"),
        call(B[:3], "f", index=1, id="b"),
        call(A[3:], index=0),
        call(B[3:], index=1),
    ],
    "both announced first": [
        call("", "f", index=0, id="a"),
        call("", "f", index=1, id="b"),
        call(A, index=0),
        call(B, index=1),
    ],
    "no index": [call(A[:3], "f", id="a"), call(A[3:]), call(B, "f", id="b")],
    "always index 0": [call(A, "f", index=0, id="a"), call(B, "f", index=0, id="b")],
    "no ids": [call(A, "f", index=0), call(B, "f", index=0)],
    "one id for both": [call(A, "f", index=0, id="a"), call(B, "f", index=1, id="a")],
    "name and id repeated": [
        call(A[:3], "f", index=0, id="a"),
        call(A[3:], "f", index=0, id="a"),
        call(B, "f", index=1, id="b"),
    ],
    "a new id on each chunk": [
        call(A[:3], "f", index=0, id="a"),
        call(A[3:], "", index=0, id="x"),
        call(B, "f", index=1, id="b"),
    ],
    "name after arguments": [
        call(A[:3], index=0, id="a"),
        call(A[3:], "f", index=0),
        call(B, "f", index=1, id="b"),
    ],
    "objects, not text": [
        call(json.loads(A), "f", index=0, id="a"),
        call(json.loads(B), "f", index=1, id="b"),
    ],
    "text in mid-call": [
        call(A[:3], "f", index=0, id="a"),
        chunk({"content": "hm"}),
        call(A[3:], index=0),
        call(B, "f", index=1, id="b"),
    ],
}


@pytest.mark.parametrize("pieces", TWO_CHAT_CALLS.values(), ids=TWO_CHAT_CALLS)
def test_two_chat_calls_become_two_blocks_and_one_stop_reason(pieces):
    stream = translate_stream(
        "messages", "chat", [*pieces, chunk({}, "stop"), chunk({}, "stop"), sse("[DONE]")]
    )
    calls = read("messages", stream).tool_calls
    assert [(each.name, each.arguments) for each in calls] == [("f", A), ("f", B)]
    assert len({each.id for each in calls}) == 2
    events = payloads(stream)
    assert [each["delta"]["stop_reason"] for each in events if each["type"] == "message_delta"] == [
        "tool_use"
    ]
    blocks = [each["index"] for each in events if "index" in each]
    assert blocks == sorted(blocks)


def test_an_id_that_the_history_has_used_is_replaced():
    history = [{"type": "function_call", "call_id": "call_0", "name": "f", "arguments": "{}"}]
    stream = translate_stream(
        "responses", "chat", [call(A, "f", id="call_0"), chunk({}, "stop")], input=history
    )
    assert read("responses", stream).tool_calls[0].id not in ("", "call_0")


def test_a_call_without_arguments_gets_an_empty_object():
    assert read("chat", call("", "f", id="a"), chunk({}, "tool_calls")).tool_calls[0].arguments == "{}"


def test_a_call_that_is_cut_short_ends_for_that_reason_and_its_input_is_still_an_object():
    whole, _ = native_reply("chat", is_cut=True)
    whole["choices"][0]["message"]["tool_calls"][1]["function"]["arguments"] = '{"ci'
    reply = json.loads(translate_whole("messages", "chat", whole))
    assert (reply["stop_reason"], reply["content"][-1]["input"]) == ("max_tokens", {"invalid_json": '{"ci'})


@pytest.mark.parametrize(
    "delta",
    [
        {"reasoning_content": "Hm.", "content": "Yes."},
        {"reasoning": "Hm.", "content": "Yes.", "tool_calls": None},
        {"reasoning": "Hm.", "reasoning_content": "Hm.", "refusal": "Yes."},
        {"content": [{"type": "thinking", "thinking": [{"text": "Hm."}]}, {"type": "text", "text": "Yes."}]},
    ],
)
def test_reasoning_and_text_wherever_a_chat_backend_puts_them(delta):
    answer = read("chat", sse({"choices": []}), b": processing\n\n", chunk(delta), sse("[DONE]").rstrip())
    assert (answer.reasoning, answer.text, answer.reason) == ("Hm.", "Yes.", "end")


def test_the_stop_sequence_that_vllm_names_reaches_a_messages_client():
    last = sse({"choices": [{"delta": {"content": "a"}, "finish_reason": "stop", "stop_reason": "END"}]})
    answer = read("messages", translate_stream("messages", "chat", [last], stop_sequences=["END"]))
    assert (answer.reason, answer.stop_sequence) == ("stop_sequence", "END")


@pytest.mark.parametrize("client", NAMES)
def test_a_filtered_answer_is_one_in_every_dialect(client):
    assert (
        read(client, translate_stream(client, "chat", [chunk({"content": "a"}, "content_filter")])).reason
        == "filtered"
    )


@pytest.mark.parametrize(
    "broken",
    [
        b"data: {oops\n\n",
        b'error: {"message": "No"}\n\n',
        b'{"error": {"message": "No"}}\n\n',
        chunk({}, "error"),
        sse({"error": "Out of memory"}),
        sse({"object": "error", "message": "No"}),
    ],
)
def test_nothing_follows_a_failure_in_mid_stream(broken):
    stream = translate_stream(
        "messages", "chat", [chunk({"content": "a"}) + broken + chunk({"content": "b"}, "stop")]
    )
    assert [each["type"] for each in payloads(stream)][-2:] == ["content_block_delta", "error"]
    assert b'"b"' not in stream


@pytest.mark.parametrize("backend", NAMES)
@pytest.mark.parametrize(
    "reply", [b"", b"{}", b"<html>Welcome</html>", b'{"choices": 3, "content": 3, "output": 3}']
)
def test_a_reply_that_is_no_answer_is_the_backends_failure(backend, reply):
    with pytest.raises(GatewayError) as raised:
        read(backend, reply)
    assert raised.value.status == 502


@pytest.mark.parametrize(
    "left_out",
    [
        (".delta",),
        (".delta", ".added"),
        (".delta", ".added", ".done"),
        (".delta", "item.done"),
        (".done",),
        (".added",),
    ],
    ids=str,
)
def test_responses_items_arrive_once_whichever_events_hold_them(left_out):
    stream = native_reply("responses")[1]
    kept = [piece for piece in stream if not piece.split(b"\n")[0].decode().endswith(left_out)]
    answer, expected = read("responses", *kept), read("responses", *stream)
    assert (answer.text, answer.reasoning, answer.tool_calls) == (
        expected.text,
        expected.reasoning,
        expected.tool_calls,
    )


def test_summary_parts_are_kept_apart():
    deltas = [
        event("response.reasoning_summary_text.delta", item_id="r", summary_index=n, delta=t)
        for n, t in [(0, "a"), (1, "b"), (1, "c")]
    ]
    assert read("responses", *deltas, event("response.completed", response={})).reasoning == "a\n\nbc"


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ({"input_tokens": 100, "cache_read_input_tokens": 900}, {"cache_read_input_tokens": 900}),
        (
            {"input_tokens": 100, "cache_read_input_tokens": 900},
            {"input_tokens": 0, "cache_read_input_tokens": None},
        ),
        ({"input_tokens": 1000}, {"input_tokens": 100, "cache_read_input_tokens": 900}),
    ],
)
def test_counts_are_running_totals(opening, closing):
    start = event("message_start", message={"usage": opening})
    end = event("message_delta", delta={"stop_reason": "end_turn"}, usage={**closing, "output_tokens": 5})
    assert read("messages", start, end).usage == Usage(1000, 5, 900)


def test_a_messages_client_is_never_told_that_its_prompt_was_empty():
    stream = translate_stream("messages", "chat", [chunk({"content": "a"}, "stop")], system="word " * 400)
    assert 400 < read("messages", stream).usage.input_tokens < 600


def test_input_that_comes_whole_in_the_opening_block():
    block = {"type": "tool_use", "id": "a", "name": "f", "input": json.loads(A)}
    answer = read(
        "messages",
        event("content_block_start", index=0, content_block=block),
        event("content_block_stop", index=0),
        event("message_stop"),
    )
    assert (answer.tool_calls[0].arguments, answer.reason) == (A, "tool_calls")


@pytest.mark.parametrize(
    ("message", "numbers"),
    [
        ("prompt is too long: 210000 tokens > 200000 maximum", (210000, 200000, None)),
        ("input length and `max_tokens` exceed context limit: 190 + 20 > 200, decrease it", (190, 200, 20)),
        ("request (2100 tokens) exceeds the available context size (2048 tokens)", (2100, 2048, None)),
        (
            "This model's maximum context length is 200 tokens. However, "
            "you requested 210 tokens (190 in the messages, 20 in the completion).",
            (190, 200, 20),
        ),
        (
            "'max_tokens' is too large: 20. This model's maximum context length is 200 tokens "
            "and your request has 190 input tokens (20 > 200 - 190).",
            (190, 200, 20),
        ),
        (
            "This model's maximum context length is 200 tokens. However, "
            "you requested 20 output tokens and your prompt contains at least 190 input tokens",
            (190, 200, 20),
        ),
        ("The input token count (300) exceeds the maximum number of tokens allowed (200).", (300, 200, None)),
        ("Your input exceeds the context window of this model.", (None, None, None)),
        ("The input (900 tokens) is longer than the model's context length (800 tokens).", (900, 800, None)),
        (
            "Requested token count exceeds the model's maximum context length of 800 tokens. You requested a "
            "total of 900 tokens: 700 tokens from the input messages and 200 tokens for the completion.",
            (700, 800, 200),
        ),
        ("The decoder prompt (length 900) is longer than the maximum model length of 800.", (900, 800, None)),
        ("Input length (900) exceeds model's maximum context length (800).", (900, 800, None)),
        ("Prompt contains 900 tokens, too large for model with 800 maximum context length", (900, 800, None)),
        ("The tokens to keep from the initial prompt is greater than the context length", (None, None, None)),
        ("invalid params, context window exceeds limit", (None, None, None)),
    ],
)
def test_an_overflow_is_recognised_with_its_numbers(message, numbers):
    error = read_backend_error(400, json.dumps({"error": {"message": message}}).encode())
    assert (error.prompt_tokens, error.limit, error.output_tokens) == numbers


def test_claude_code_is_told_to_lower_its_cap_only_when_that_would_help():
    def told(*numbers):
        return json.loads(DIALECTS["messages"].error_body(ContextOverflow("No room.", *numbers)))["error"][
            "message"
        ]

    assert told(190, 200, 20) == "input length and `max_tokens` exceed context limit: 190 + 20 > 200"
    assert told(210, 200, 20) == "prompt is too long: 210 tokens > 200 maximum"
    assert told(None, None) == "prompt is too long: No room."
