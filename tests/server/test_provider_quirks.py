"""What each provider is sent, where it refuses something that the others take."""

import base64

import pytest

from modelyard.routing import shortlist
from tests.support.backend import responds
from tests.support.dialects import PATHS, QUESTIONS, answers, native_reply, speaking
from tests.support.gateway import document, routed

CLAUDE_CODE = {
    **QUESTIONS["messages"],
    "thinking": {"type": "adaptive"},
    "output_config": {"effort": "high"},
    "context_management": {"edits": [{"type": "clear_thinking_20251015"}]},
}
CODEX = {**QUESTIONS["responses"], "reasoning": {"effort": "high"}, "store": False}
TOOLS = [{"name": "weather", "input_schema": {"type": "object"}}]
RESULT = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "toolu_01abc", "content": "20"}]}
CALL = {"type": "tool_use", "id": "toolu_01abc", "name": "weather", "input": {}}
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "modelyard:"}


def history(*blocks):
    turns = [*QUESTIONS["messages"]["messages"], {"role": "assistant", "content": list(blocks)}, RESULT]
    return {**QUESTIONS["messages"], "messages": turns}


def in_its_own_dialect(served):
    dialect = next(name for name, path in PATHS.items() if path.removeprefix("/v1") in served.path)
    return answers(dialect)(served)


@pytest.fixture
def ask(serve, start_backend):
    """The request that the provider got, and the client's reply."""

    async def ask(client, body, provider, *, capabilities=None, answer=in_its_own_dialect, **fields):
        backend = await start_backend(answer)
        model = {
            "name": "m",
            "backend_refs": [{"provider": provider, "endpoint": backend.endpoint}],
            **fields,
        }
        cards = [{"name": "m", "capabilities": capabilities}] if capabilities else []
        gateway = await serve(document(model, routing={"modelCards": cards}))
        reply = await gateway.http.post(PATHS[client], json={"model": "m", **body})
        return backend.requests[0], reply

    return ask


@pytest.mark.parametrize(
    ("provider", "cap"),
    [("azure-openai", "max_completion_tokens"), ("openai", "max_completion_tokens"), ("groq", "max_tokens")],
)
@pytest.mark.parametrize("client", ["messages", "chat"])
async def test_the_output_cap_goes_by_the_providers_name_for_it(serve, backend, provider, cap, client):
    model = {"name": "prod", "backend_refs": [{"provider": provider, "endpoint": backend.endpoint}]}
    config = routed([model])
    config["routing"]["decisions"][0]["modelRefs"][0]["max_completion_tokens"] = 50
    gateway = await serve(config)
    await gateway.http.post(PATHS[client], json={"model": "auto", **QUESTIONS[client]})
    assert {key: it for key, it in backend.requests[0].json.items() if key.startswith("max_")} == {cap: 50}


@pytest.mark.parametrize("api_format", ["openai", "responses", "anthropic"])
@pytest.mark.parametrize(("client", "body"), [("messages", CLAUDE_CODE), ("responses", CODEX)])
@pytest.mark.parametrize(
    ("capabilities", "reasons"), [(["tools"], False), (["tools", "reasoning"], True), (["coding"], True)]
)
async def test_a_card_without_reasoning_gets_no_effort(ask, api_format, client, body, capabilities, reasons):
    served, reply = await ask(client, body, "apodex", capabilities=capabilities, api_format=api_format)
    assert reply.status_code == 200
    assert ("high" in str(served.json)) is reasons
    if not reasons:
        assert not {"thinking", "context_management", "reasoning"} & served.json.keys()
        assert "warning;dropped;" in reply.headers["x-vsr-protocol-warnings"]


async def test_claude_reasons_whatever_its_card_leaves_out(ask):
    fields = {"capabilities": ["tools"], "provider_model_id": "claude-opus-5"}
    served, _ = await ask("messages", CLAUDE_CODE, "anthropic", **fields)
    assert served.json == {**CLAUDE_CODE, "model": "claude-opus-5"}


@pytest.mark.parametrize(
    ("provider", "catalog", "asked", "expected"),
    [
        ("deepseek", "deepseek/deepseek-v4-pro", "medium", "high"),
        ("deepseek", "deepseek/deepseek-v4-pro", "max", "max"),
        ("gemini", "google/gemini-3.8-flash", "xhigh", "high"),
        ("gemini", "google/gemini-3.8-flash", "none", "low"),
        ("vllm", "openai/gpt-oss-20b", "minimal", "low"),
        ("vllm", None, "xhigh", "high"),
        ("vllm", "google/gemma-3-12b-it", "high", None),
    ],
)
async def test_an_effort_becomes_one_that_the_model_has(ask, provider, catalog, asked, expected):
    served, reply = await ask(
        "responses", CODEX | {"reasoning": {"effort": asked}}, provider, catalog=catalog
    )
    assert served.json.get("reasoning_effort") == expected
    assert ("effort" in reply.headers.get("x-vsr-protocol-warnings", "")) is (asked != expected)


async def test_a_claude_that_always_reasons_is_not_told_to_stop(ask):
    body = {**QUESTIONS["chat"], "reasoning_effort": "none"}
    served, _ = await ask("chat", body, "anthropic", catalog="anthropic/claude-fable-5")
    assert (served.json.get("thinking"), served.json["output_config"]) == (None, {"effort": "low"})


@pytest.mark.parametrize(
    ("client", "body", "fields", "path"),
    [
        ("messages", CLAUDE_CODE | {"tools": TOOLS}, {}, "responses"),
        ("responses", CODEX, {}, "responses"),
        ("messages", CLAUDE_CODE, {}, "chat"),
        ("chat", QUESTIONS["chat"], {}, "chat"),
        ("messages", CLAUDE_CODE | {"tools": TOOLS}, {"api_format": "openai"}, "chat"),
    ],
)
async def test_agents_reach_recent_gpt_models_on_responses(ask, client, body, fields, path):
    served, reply = await ask(client, body, "openai", catalog="openai/gpt-5.6-sol", **fields)
    assert (served.path, reply.status_code) == (PATHS[path], 200)


@pytest.mark.parametrize(
    ("client", "provider", "upstream", "is_kept"),
    [
        ("chat", "anthropic", "claude-sonnet-5", False),
        ("chat", "anthropic", "claude-opus-4-8", False),
        ("chat", "anthropic", "claude-haiku-4-5-20251001", True),
        ("messages", "openai", "gpt-5.5", False),
        ("messages", "openai", "gpt-4.1", True),
        ("messages", "vllm", "gpt-5.5", True),
    ],
)
async def test_a_temperature_is_kept_from_models_that_refuse_one(ask, client, provider, upstream, is_kept):
    body = {**QUESTIONS[client], "temperature": 0.2}
    served, reply = await ask(client, body, provider, provider_model_id=upstream)
    assert ("temperature" in served.json) is is_kept
    assert ("dropped;temperature" in reply.headers.get("x-vsr-protocol-warnings", "")) is not is_kept


@pytest.mark.parametrize(
    ("provider", "blocks", "expected"),
    [
        ("deepseek", [THOUGHT, CALL], "Hm."),
        ("deepseek", [CALL], " "),
        ("vllm", [THOUGHT, CALL], "Hm."),
        ("vllm", [CALL], None),
        ("cerebras", [THOUGHT, CALL], None),
        ("mistral", [THOUGHT, CALL], None),
    ],
)
async def test_past_reasoning_goes_to_those_that_take_it(ask, provider, blocks, expected):
    served, _ = await ask("messages", history(*blocks), provider)
    assert served.json["messages"][1].get("reasoning_content") == expected


async def test_mistral_gets_call_ids_of_nine_letters_and_digits(ask):
    served, _ = await ask("messages", history(CALL), "mistral", provider_model_id="devstral-2512")
    _, said, result = served.json["messages"]
    call_id = said["tool_calls"][0]["id"]
    assert (len(call_id), call_id.isalnum(), result["tool_call_id"]) == (9, True, call_id)


async def test_geminis_signature_goes_back_through_openrouter(ask):
    whole, fields = native_reply("chat")[0], {"catalog": "google/gemini-3.8-flash"}
    signed = {"type": "reasoning.encrypted", "format": "google-gemini-v1", "data": "S", "index": 0}
    whole["choices"][0]["message"]["reasoning_details"] = [signed]
    _, reply = await ask("messages", QUESTIONS["messages"], "openrouter", answer=responds(whole), **fields)
    served, _ = await ask("messages", history(*reply.json()["content"]), "openrouter", **fields)
    assert served.json["messages"][1]["reasoning_details"] == [signed | {"id": "call_a"}]


@pytest.mark.parametrize(
    ("provider", "media_type", "expected"),
    [
        ("gemini", "application/pdf", "image_url"),
        ("openai", "application/pdf", "file"),
        ("openai", "text/csv", "text"),
    ],
)
async def test_a_file_goes_in_the_form_that_the_provider_reads(ask, provider, media_type, expected):
    data = f"data:{media_type};base64,{base64.b64encode(b'a,b').decode()}"
    body = {"input": [{"role": "user", "content": [{"type": "input_file", "file_data": data}]}]}
    served, _ = await ask("responses", body, provider)
    (part,) = served.json["messages"][0]["content"]
    assert part["type"] == expected
    assert ("a,b" if expected == "text" else data) in str(part)


@pytest.mark.parametrize(
    "error",
    [
        [{"error": {"message": "The input token count (900) exceeds the maximum allowed (800)."}}],
        {"error": {"message": "Failed", "metadata": {"raw": "prompt is too long: 900 tokens > 800"}}},
        {"error": {"message": "Your request exceeded model token limit: 800 (requested: 900)"}},
    ],
    ids=["gemini", "openrouter", "moonshot"],
)  # fmt: skip
async def test_an_overflow_is_recognised_however_it_is_wrapped(ask, error):
    _, reply = await ask("messages", QUESTIONS["messages"], "groq", answer=responds(error, status=400))
    assert reply.json()["error"]["message"] == "prompt is too long: 900 tokens > 800 maximum"


@pytest.mark.parametrize(("more", "output"), [({}, 105), ({"cache_read_input_tokens": 100}, 5)])
async def test_reasoning_that_only_the_total_shows_is_counted_as_output(ask, more, output):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115, **more}
    whole = native_reply("chat")[0] | {"usage": usage}
    _, reply = await ask("messages", QUESTIONS["messages"], "gemini", answer=responds(whole))
    assert reply.json()["usage"]["output_tokens"] == output


async def test_an_answer_that_anthropic_disowns_is_an_error(ask):
    whole = native_reply("messages")[0] | {"stop_reason": "schema_enforcement_failed"}
    _, reply = await ask("chat", QUESTIONS["chat"], "anthropic", answer=responds(whole))
    assert (reply.status_code, "schema" in reply.json()["error"]["message"]) == (502, True)


async def test_a_late_mismatch_is_an_error_and_no_other_model_is_tried(serve, backend, monkeypatch):
    monkeypatch.setattr(shortlist, "qualify", lambda *_: None)
    models = [speaking("responses", backend, "a"), speaking("chat", backend, "b")]
    gateway = await serve(routed(models, {"enabled": True, "retryable_status_codes": [400, 503]}))
    reply = await gateway.chat("auto", seed=1)
    assert (reply.json()["error"]["code"], backend.requests) == ("unsupported_capability", [])
