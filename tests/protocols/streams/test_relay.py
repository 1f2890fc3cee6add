import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelyard.protocols.backend_dialects import target_for
from modelyard.protocols.openai.chat.dialect import CHAT
from tests.support.backend import USAGE, chunk, sse

TRICKY = 'He wrote "model": "served", then "error" and [DONE]: 北京🙂'
STREAM = b"".join(
    [
        b": processing\n\n",
        chunk({"role": "assistant"}),
        chunk({"content": "One"}),
        chunk({"content": TRICKY}),
        chunk({}, "stop"),
        sse({"model": "served", "choices": [], "usage": USAGE}),
        sse("[DONE]"),
    ]
)


def relay(name="alias"):
    call = CHAT.read_call("POST", "/", {}, json.dumps({"model": name, "stream": True}).encode())
    return CHAT.open_exchange(call, target_for("served", ["chat"]))


def through(exchange, *pieces):
    return b"".join(map(exchange.feed, pieces)) + exchange.finish()


@given(st.lists(st.integers(0, len(STREAM))), st.sampled_from([b"\n", b"\r\n"]))
def test_cutting_a_stream_anywhere_changes_nothing(cuts, newline):
    stream, exchange = STREAM.replace(b"\n", newline), relay()
    edges = [0, *sorted(cuts), len(stream)]
    assert through(exchange, *map(stream.__getitem__, map(slice, edges, edges[1:]))) == through(
        relay(), STREAM
    )
    assert (exchange.error, exchange.usage.input_tokens, exchange.usage.output_tokens) == (None, 5, 2)


@pytest.mark.parametrize("name", ["alias", 'a "quoted" \\1 名', "served"])
def test_the_name_changes_and_the_models_own_words_do_not(name):
    lines = through(relay(name), *(STREAM[at : at + 1] for at in range(len(STREAM)))).split(b"\n")
    events = [json.loads(line[5:]) for line in lines if line.startswith(b"data: {")]
    assert [event["model"] for event in events] == [name] * 5
    assert events[2]["choices"][0]["delta"]["content"] == TRICKY


def test_a_backend_that_changes_its_name_midway_is_still_renamed():
    first = chunk({"content": "a"})
    assert b"other" not in through(
        relay(), first, first, first.replace(b"served", b"other"), chunk({}, "stop")
    )


def test_a_closing_event_with_no_blank_line_still_closes():
    exchange = relay()
    assert through(exchange, chunk({"content": "a"}), b"data: [DONE]").endswith(b"data: [DONE]\n\n")
    assert exchange.error is None


def test_nothing_passes_after_an_error():
    exchange = relay()
    passed = through(
        exchange, chunk({"content": "a"}) + sse({"error": "boom"}) + sse("[DONE]"), chunk({"content": "b"})
    )
    assert (passed.count(b"data:"), exchange.error.message) == (1, "boom")


def test_a_last_done_with_no_blank_line_is_passed_on_but_half_an_event_is_not():
    finished = chunk({"content": "a"}, "stop")
    assert through(relay(), finished, b"data: [DONE]\n").rstrip().endswith(b"data: [DONE]")
    assert through(relay(), finished, b'data: {"usa') == through(relay(), finished)


def test_only_the_member_that_names_who_answers_is_renamed():
    opening = {"type": "message_start", "message": {"metadata": {"model": "mine"}, "model": "served"}}
    tool = {"type": "content_block_start", "content_block": {"input": {"model": "opus"}}}
    lines = through(relay(), sse(opening), sse(tool), sse("[DONE]")).split(b"\n\n")
    assert json.loads(lines[0][5:])["message"] == {"metadata": {"model": "mine"}, "model": "alias"}
    assert json.loads(lines[1][5:]) == tool
