import base64
import json

import pytest

from modelyard.protocols.backend_dialects import target_for
from modelyard.protocols.engine_apis.tokenizing import Tokenizing
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.kobold.generation import KOBOLD_GENERATE
from modelyard.protocols.media.transcription import KOBOLD_TRANSCRIBE
from modelyard.protocols.ollama.embeddings import OLLAMA_EMBED
from modelyard.protocols.quirks.target import Traits

HOSTED, ENGINE = (
    target_for("served", ["chat"]),
    target_for("served", ["chat", "completions"], Traits(is_engine=True)),
)


def call_of(dialect, **body):
    return dialect.read_call("POST", "/", {}, json.dumps({"model": "m", **body}).encode())


def embedded(reply):
    exchange = OLLAMA_EMBED.open_exchange(
        call_of(OLLAMA_EMBED, input=["a", "b"]), target_for("served", ["embeddings"])
    )
    return json.loads(exchange.whole_reply(b"application/json", reply)[1])


def test_what_a_hosted_api_cannot_take_still_reaches_the_engine_tried_next():
    call = call_of(KOBOLD_GENERATE, prompt="Hi", rep_pen=1.1, stop_sequence=["\n", "You:"])
    hosted, engine = (
        json.loads(KOBOLD_GENERATE.open_exchange(call, offered).body.encode()) for offered in (HOSTED, ENGINE)
    )
    assert (hosted["stop"], hosted.get("repeat_penalty")) == (["\n", "You:"], None)
    assert (engine["stop"], engine["repeat_penalty"]) == (["\n", "You:"], 1.1)
    assert call.request.dropped == []


def test_a_grammar_rules_out_only_hosted_apis():
    call = call_of(KOBOLD_GENERATE, prompt="Hi", grammar='root ::= "yes"')
    assert [KOBOLD_GENERATE.inexpressible(call, each) for each in (HOSTED, ENGINE)] == [["grammar"], []]


def test_vectors_come_back_in_the_order_of_their_texts():
    data = b'[{"index":1,"embedding":[NaN]},{"index":0,"embedding":[0.5]}]'
    reply = embedded(b'{"data":%b,"usage":{"prompt_tokens":7}}' % data)
    assert (reply["embeddings"], reply["prompt_eval_count"]) == ([[0.5], [None]], 7)


@pytest.mark.parametrize(
    ("reply", "words"), [(b'{"error":{"message":"It broke"}}', "It broke"), (b"{}", ""), (b'{"data":3}', "")]
)
def test_a_reply_without_vectors_is_the_backends_fault(reply, words):
    with pytest.raises(GatewayError) as raised:
        embedded(reply)
    assert raised.value.status == 502 and words in raised.value.message


@pytest.mark.parametrize("tokens", [[1, -1], [1, True], [1.5], ["1"], [[1]], "1"])
def test_only_token_ids_are_turned_into_text(tokens):
    dialect = Tokenizing("llama_detokenize")
    with pytest.raises(GatewayError, match="list of token IDs"):
        dialect.given(call_of(dialect, tokens=tokens))


@pytest.mark.parametrize("prefix", [b"", b"data:audio/wav;base64,"])
@pytest.mark.parametrize("escape", [(b"", b""), (b"/", b"\\/"), (b"+", b"\\u002B"), (b"A", b"\\r\\nA")])
def test_kobolds_audio_is_the_same_however_its_json_is_escaped(prefix, escape):
    audio = bytes(range(256))
    raw = b'{"audio_data":"%b"}' % (prefix + base64.b64encode(audio)).replace(*escape)
    assert KOBOLD_TRANSCRIBE.read_recording(KOBOLD_TRANSCRIBE.read_call("POST", "/", {}, raw)).audio == audio
