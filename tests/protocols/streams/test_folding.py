"""A folded stream is the reply that the backend would have sent whole."""

import json

import pytest

from modelyard.protocols.anthropic.dialect import MESSAGES
from modelyard.protocols.body import Body
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.openai.chat.dialect import CHAT, COMPLETIONS
from modelyard.protocols.openai.responses.dialect import RESPONSES
from modelyard.protocols.quirks.target import Traits
from tests.support.backend import USAGE, chunk, sse

DONE = sse("[DONE]")


def folded(dialect, *events, **request):
    """Fed whole and byte by byte, which must agree."""
    data, results = b"".join(each if type(each) is bytes else sse(each) for each in events), []
    for pieces in ([data], [data[at : at + 1] for at in range(len(data))]):
        folder = dialect.open_folder(Body(request), Traits())
        for piece in pieces:
            folder.feed(piece)
        results.append(json.loads(folder.finish()))
    assert results[0] == results[1]
    return results[0]


def message_of(*deltas):
    return folded(CHAT, *map(chunk, deltas), chunk({}, "stop"))["choices"][0]["message"]


def test_chat_keeps_every_choice_its_logprobs_usage_and_unknown_fields():
    def piece(index, text, **more):
        logprobs = {"content": [{"token": text, "logprob": -1}], "refusal": None}
        delta = {"role": "assistant", "content": text, "musing": text}
        choice = {"index": index, "delta": delta, "logprobs": logprobs, "finish_reason": None, **more}
        return {"id": "c", "object": "chat.completion.chunk", "choices": [choice], "obfuscation": "x"}

    def choice(index, text, **more):
        logprobs = {"content": [{"token": each, "logprob": -1} for each in text], "refusal": None}
        message = {"role": "assistant", "content": text, "musing": text}
        return {"index": index, "message": message, "logprobs": logprobs, **more}

    assert folded(
        CHAT,
        {"id": "", "choices": [], "prompt_filter_results": [1]},
        piece(1, "x"),
        piece(0, "a"),
        piece(0, "b", finish_reason="stop", stop_reason="END"),
        piece(1, "y", finish_reason="length"),
        {"id": "", "choices": [], "usage": USAGE, "timings": {"n": 1}},
        DONE,
        n=2,
    ) == {
        "id": "c",
        "object": "chat.completion",
        "prompt_filter_results": [1],
        "usage": USAGE,
        "timings": {"n": 1},
        "choices": [
            choice(0, "ab", finish_reason="stop", stop_reason="END"),
            choice(1, "xy", finish_reason="length"),
        ],
    }


def call(arguments, name=None, **more):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **more}]}


@pytest.mark.parametrize(
    "deltas",
    [
        [call("{", "f", index=0, id="a"), call("{}", "g", index=1, id="b"), call("}", index=0)],
        [call("{}", "f", id="a"), call("{}", "g", id="b")],
        [call("{", "f", index=0, id="a"), call("}", "f", index=0, id="a"), call("{}", "g", index=0, id="b")],
    ],
    ids=["interleaved", "no index", "one index and repeated names"],
)
def test_tool_calls_are_told_apart(deltas):
    calls = [
        {"id": key, "type": "function", "function": {"name": name, "arguments": "{}"}}
        for key, name in ("af", "bg")
    ]
    assert message_of(*deltas) == {"role": "assistant", "content": None, "tool_calls": calls}


def test_reasoning_that_comes_in_parts_is_joined():
    details = [{"type": "reasoning.text", "index": 0, **it} for it in ({"text": "a"}, {"text": "b"})]
    details.append({"type": "reasoning.text", "index": 0, "signature": "s"})
    assert message_of(*({"reasoning_details": [each]} for each in details))["reasoning_details"] == [
        {"type": "reasoning.text", "index": 0, "text": "ab", "signature": "s"}
    ]

    def thought(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    contents = "", [thought("a")], [thought("b")], "c", "d"
    assert message_of(*({"content": each} for each in contents))["content"] == [
        thought("ab"),
        {"type": "text", "text": "cd"},
    ]


def test_an_emoji_cut_between_events_is_whole():
    halves = (
        rb'data: {"choices":[{"delta":{"content":"\%b"}}]}' % it + b"\n\n" for it in (b"ud83d", b"ude00")
    )
    assert folded(CHAT, *halves, DONE)["choices"][0]["message"]["content"] == "😀"


def test_text_completions_join_their_text_and_tokens():
    pieces = ({"choices": [{"index": 0, "text": it, "logprobs": {"tokens": [it]}}]} for it in "ab")
    assert folded(COMPLETIONS, *pieces, DONE)["choices"] == [
        {"index": 0, "text": "ab", "logprobs": {"tokens": ["a", "b"]}, "finish_reason": "stop"}
    ]


def test_messages_keep_signatures_citations_and_blocks_of_any_kind():
    def block(index, opening, *deltas):
        yield {"type": "content_block_start", "index": index, "content_block": opening}
        yield from ({"type": "content_block_delta", "index": index, "delta": it} for it in deltas)
        yield {"type": "content_block_stop", "index": index}

    assert folded(
        MESSAGES,
        {"type": "message_start", "message": {"id": "m", "content": [], "usage": {"input_tokens": 9}}},
        {"type": "ping"},
        *block(0, {"type": "thinking", "thinking": ""}, {"thinking": "hm"}, {"signature": "s"}),
        *block(1, {"type": "text", "text": ""}, {"text": "a"}, {"citation": {"n": 1}}, {"text": "b"}),
        *block(
            2, {"type": "server_tool_use", "input": {}}, {"partial_json": '{"q"'}, {"partial_json": ":1}"}
        ),
        *block(3, {"type": "novel", "data": [1]}),
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"output_tokens": 4},
            "context_management": {"applied_edits": []},
        },
        {"type": "message_stop"},
    ) == {
        "id": "m",
        "content": [
            {"type": "thinking", "thinking": "hm", "signature": "s"},
            {"type": "text", "text": "ab", "citations": [{"n": 1}]},
            {"type": "server_tool_use", "input": {"q": 1}},
            {"type": "novel", "data": [1]},
        ],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 9, "output_tokens": 4},
        "context_management": {"applied_edits": []},
    }


@pytest.mark.parametrize("repeated", [[], [{"id": "i"}]])
def test_a_response_is_its_closing_event(repeated):
    item = {"type": "response.output_item.done", "item": {"id": "i"}}
    response = {"id": "r", "error": None, "completed_at": 1}
    closing = {"type": "response.completed", "response": response | {"output": repeated}}
    assert folded(RESPONSES, item, closing) == response | {"output": [{"id": "i"}]}


@pytest.mark.parametrize(
    ("dialect", "event", "status", "words"),
    [
        (CHAT, chunk({"content": "Hel"}), 502, "ended before"),
        (CHAT, chunk({"content": "Hel"}, "error"), 502, "gave up"),
        (CHAT, sse({"choices": 7}), 502, "malformed"),
        (CHAT, sse("[1]"), 502, "malformed"),
        (
            MESSAGES,
            sse({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}),
            529,
            "Busy",
        ),
        (RESPONSES, sse({"type": "response.failed", "response": {"error": {"message": "No"}}}), 502, "No"),
    ],
)
def test_a_broken_stream_is_never_an_answer(dialect, event, status, words):
    with pytest.raises(GatewayError, match=words) as raised:
        folded(dialect, event)
    assert raised.value.status == status
