"""What holds for any answer, over every pair of dialects."""

import re
from itertools import pairwise

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from modelyard.protocols.body import decode_json
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.neutral.answer import fold
from tests.support.dialects import DIALECTS, PAIRS, native_reply, translate_stream, translate_whole

awkward = st.sampled_from(
    ["北京🙂", "\n\n", "data: [DONE]", '"error"', '"model":"served"', "\\", " ", "\u2028", "%b"]
)
texts = st.lists(awkward | st.text(max_size=5), max_size=4).map("".join)
answers = st.fixed_dictionaries(
    {
        "thought": texts,
        "text": texts,
        "calls": st.lists(st.dictionaries(texts, texts | st.integers(), max_size=2), max_size=3).map(
            lambda all_arguments: [(f"call_{n}", f"tool_{n}", each) for n, each in enumerate(all_arguments)]
        ),
        "is_cut": st.booleans(),
        "step": st.integers(1, 30),
    }
)
patiently = settings(max_examples=30, deadline=None, database=None, suppress_health_check=list(HealthCheck))

pytestmark = pytest.mark.parametrize(("client", "backend"), PAIRS)


def understood(client, reply):
    answer = fold(DIALECTS[client].read_reply(reply))
    for call in answer.tool_calls:
        call.arguments = decode_json(call.arguments)
    return answer


def without_what_varies(stream):
    return re.sub(rb'_yard[0-9a-f]{32}|"created(_at)?":\d+', b"", stream)


@patiently
@given(answer=answers)
def test_folding_a_translated_stream_equals_translating_the_whole_reply(client, backend, answer):
    whole, stream = native_reply(backend, **answer)
    folded = understood(client, translate_stream(client, backend, stream))
    assert folded == understood(client, translate_whole(client, backend, whole))
    assert (folded.text, folded.reasoning) == (answer["text"], answer["thought"])
    assert [(call.id, call.name, call.arguments) for call in folded.tool_calls] == answer["calls"]


@patiently
@given(answer=answers, cuts=st.lists(st.floats(0, 1), max_size=8))
def test_cutting_a_stream_anywhere_changes_nothing(client, backend, answer, cuts):
    data = b"".join(native_reply(backend, **answer)[1])
    places = [0, *sorted(int(cut * len(data)) for cut in cuts), len(data)]
    pieces = [data[start:end] for start, end in pairwise(places)]
    expected = without_what_varies(translate_stream(client, backend, [data]))
    assert without_what_varies(translate_stream(client, backend, pieces)) == expected


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_one_byte_per_read_changes_nothing(client, backend, line_end):
    stream = native_reply(backend)[1]
    data = b"".join(stream).replace(b"\n", line_end)
    bytewise = translate_stream(client, backend, [data[at : at + 1] for at in range(len(data))])
    assert without_what_varies(bytewise) == without_what_varies(translate_stream(client, backend, stream))


def test_a_stream_that_stops_at_any_event_before_its_ending_is_an_error(client, backend):
    stream = native_reply(backend)[1]
    ending = {"chat": 3, "messages": 2, "responses": 1}[backend]
    for length in range(len(stream) - ending + 1):
        with pytest.raises(GatewayError, match="ended before the answer did"):
            understood(client, translate_stream(client, backend, stream[:length]))
