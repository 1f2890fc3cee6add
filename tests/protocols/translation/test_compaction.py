"""Codex compacts its history on any backend."""

import json

import pytest

from modelyard.protocols.backend_dialects import target_for
from modelyard.protocols.quirks.target import Traits
from tests.support.dialects import NAMES, native_reply, payloads, sent, translate_stream, translate_whole

QUESTION = {"type": "message", "role": "user", "content": "Fix the bug."}
ASKING = {
    "input": [QUESTION, {"type": "compaction_trigger"}],
    "tools": [{"type": "function", "name": "shell"}],
}


@pytest.mark.parametrize("backend", NAMES)
def test_a_summary_is_asked_for_and_comes_back_as_one_item_that_any_backend_reads(backend):
    asked = json.dumps(sent("responses", backend, ASKING))
    assert "summary now" in asked
    assert "compaction_trigger" not in asked
    whole, stream = native_reply(backend, text="The bug is in a.py.", calls=[])
    events = payloads(translate_stream("responses", backend, stream, **ASKING))
    [item] = [each["item"] for each in events if each["type"] == "response.output_item.done"]
    assert (item["type"], events[-1]["type"]) == ("compaction", "response.completed")
    [unstreamed] = json.loads(translate_whole("responses", backend, whole, **ASKING))["output"]
    assert unstreamed["encrypted_content"] == item["encrypted_content"]
    del item["id"]
    for later in NAMES:
        going_on = json.dumps(sent("responses", later, {"input": [QUESTION, item]}))
        assert "The bug is in a.py." in going_on
        assert 'encrypted_content":' not in going_on


def test_openai_compacts_by_itself():
    target = target_for("gpt-5", ["responses"], Traits(quirks=("openai_fields",)))
    assert sent("responses", target, ASKING)["input"] == ASKING["input"]


def test_history_is_not_replaced_by_nothing():
    stream = native_reply("chat", text="", calls=[])[1]
    assert payloads(translate_stream("responses", "chat", stream, **ASKING))[-1]["type"] == "response.failed"
