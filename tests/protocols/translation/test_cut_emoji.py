"""Programs that count text in UTF-16 cut emoji in two, and write the halves as escapes."""

import json

import pytest

from modelyard.protocols.errors import read_backend_error
from modelyard.protocols.neutral.answer import fold
from modelyard.protocols.surrogates import replace_lone_surrogates
from tests.support.dialects import (
    DIALECTS,
    NAMES,
    PAIRS,
    QUESTIONS,
    native_reply,
    sent,
    translate_stream,
    translate_whole,
)

CUT, MENDED = "a\ud83d b\ude42 🙂 \\ud83d \\\ud83d", "a\ufffd b\ufffd 🙂 \\ud83d \\\ufffd"


def test_only_halves_change():
    assert json.loads(replace_lone_surrogates(json.dumps(CUT).encode())) == MENDED
    assert (
        json.loads(replace_lone_surrogates(rb'"\\ud83d\ude42\ud83d\uD83D\uDE42"')) == "\\ud83d\ufffd\ufffd🙂"
    )


@pytest.mark.parametrize(("client", "backend"), PAIRS)
def test_a_request_goes_on_with_a_replacement_character(client, backend):
    def asking(text):
        return json.loads(json.dumps(QUESTIONS[client]).replace('"Weather?"', json.dumps(text)))

    assert sent(client, backend, asking(CUT)) == sent(client, backend, asking(MENDED))


@pytest.mark.parametrize(("client", "backend"), PAIRS)
def test_a_whole_reply_arrives_with_a_replacement_character(client, backend):
    reply = json.loads(json.dumps(native_reply(backend, text="TEXT")[0]).replace('"TEXT"', json.dumps(CUT)))
    assert fold(DIALECTS[client].read_reply(translate_whole(client, backend, reply))).text == MENDED


@pytest.mark.parametrize(("client", "backend"), PAIRS)
def test_an_emoji_cut_between_two_events_is_whole_again(client, backend):
    stream = b"".join(native_reply(backend, text="one<>two")[1])
    stream = stream.replace(b"<", rb"\ud83d").replace(b">", rb"\ude42")
    assert fold(DIALECTS[client].read_reply(translate_stream(client, backend, [stream]))).text == "one🙂two"


@pytest.mark.parametrize("backend", NAMES)
def test_a_half_inside_an_event_does_not_end_the_stream(backend):
    stream = b"".join(native_reply(backend, text="a<bc")[1]).replace(b"<", rb"\ud83d")
    assert fold(DIALECTS[backend].read_reply(stream)).text == "a\ufffdbc"


def test_an_error_that_quotes_a_half_is_still_read():
    error = read_backend_error(400, rb'{"error": {"message": "No \ud83d", "code": "bad"}}')
    assert (error.message, error.code) == ("No \ufffd", "bad")
