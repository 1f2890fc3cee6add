"""What providers' own SDKs and documentation say that they take, and how they say that an answer ended."""

import json

import pytest

from modelyard.config import catalog
from modelyard.config.resolve.reasoning import ReasoningControls
from modelyard.config.resolve.traits import resolve_traits
from modelyard.config.schema.models.providers import ProviderModel
from modelyard.config.schema.routing.model_ref import ModelRef
from modelyard.protocols.backend_dialects import target_for
from modelyard.protocols.body import encode_json
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.neutral.answer import fold
from tests.support.backend import chunk, sse
from tests.support.dialects import DIALECTS, QUESTIONS, open_exchange, sent

SAMPLERS = {"temperature": 0.5, "top_k": 40, "min_p": 0.1, "seed": 7, "presence_penalty": 1}
TOOLS = [{"name": "a"}, {"name": "b"}]
CALL = {"type": "tool_use", "id": "t", "name": "a", "input": {}}
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "modelyard:"}


def reasoning_of(provider, family):
    return family and ReasoningControls(
        catalog.families()[family], provider, catalog.providers()[provider].transport
    )


def backend(provider, dialect="chat", family=None):
    traits = resolve_traits(
        provider, reasoning_of(provider, family), ProviderModel(name="m"), None, None, ["completions"]
    )
    return target_for("served", [dialect], traits)


def controls(body):
    return {key: it for key, it in body.items() if key not in ("model", "messages", "input", "max_tokens")}


def after_a_call(*blocks):
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "20"}]}
    turns = [*QUESTIONS["messages"]["messages"], {"role": "assistant", "content": [*blocks]}, result]
    return {**QUESTIONS["messages"], "messages": turns}


@pytest.mark.parametrize(
    ("provider", "model", "expected"),
    [
        ("vllm", "m", SAMPLERS),
        ("gemini", "m", {"temperature": 0.5}),
        ("groq", "m", {"temperature": 0.5, "seed": 7}),
        (
            "mistral",
            "m",
            {"temperature": 0.5, "random_seed": 7, "presence_penalty": 1, "prompt_cache_key": "k"},
        ),
        ("moonshot", "m", {}),
        ("openai", "gpt-5.5", {"seed": 7, "prompt_cache_key": "k"}),
        ("bedrock", "us.openai.gpt-5.5", {"seed": 7, "prompt_cache_key": "k"}),
    ],
)
def test_a_strict_provider_gets_only_the_samplers_that_it_has(provider, model, expected):
    body = {"input": "Hi", "prompt_cache_key": "k", **SAMPLERS}
    exchange = open_exchange("responses", backend(provider), body, model)
    assert controls(exchange.body.members) == expected
    warnings = dict(exchange.reply_headers()).get(b"x-vsr-protocol-warnings", b"")
    assert (b"dropped;top_k" in warnings) is ("top_k" not in expected)


@pytest.mark.parametrize(
    ("provider", "family", "expected"),
    [
        ("deepseek", "deepseek", {"thinking": {"type": "disabled"}}),
        ("openrouter", "qwen3", {"reasoning": {"enabled": False}}),
        ("openai", "gpt-5.5", {"reasoning_effort": "none"}),
        ("vllm", "kimi-k2", {"chat_template_kwargs": {"thinking": False}}),
        ("ollama", None, {"reasoning_effort": "none"}),
        ("groq", "gpt-oss", {}),
    ],
)
def test_a_client_turns_thinking_off_in_the_providers_own_words(provider, family, expected):
    for kind in ("disabled", "between_tools"):
        body = {**QUESTIONS["messages"], "thinking": {"type": kind}}
        written = controls(sent("messages", backend(provider, family=family), body))
        written.pop("max_completion_tokens", None)
        assert written == expected


def test_turning_thinking_off_keeps_the_clients_own_template_arguments():
    body = {"input": "Hi", "reasoning": {"effort": "none"}, "chat_template_kwargs": {"a": 1}}
    kwargs = sent("responses", backend("vllm", family="qwen3"), body)["chat_template_kwargs"]
    assert kwargs == {"a": 1, "enable_thinking": False}


@pytest.mark.parametrize("provider", ["groq", "cerebras", "fireworks", "ollama"])
@pytest.mark.parametrize(
    ("family", "is_on", "expected"),
    [
        ("gpt-oss", True, "medium"),
        ("muse-glimmer", True, "high"),
        ("qwen3", True, None),
        ("qwen3", False, "none"),
    ],
)
def test_a_decision_sends_no_template_arguments_to_those_that_lack_them(provider, family, is_on, expected):
    exchange = open_exchange("chat", backend(provider), QUESTIONS["chat"])
    call = DIALECTS["chat"].read_call("POST", "/", {}, encode_json(QUESTIONS["chat"]))
    reasoning_of(provider, family).apply(ModelRef(model="m", use_reasoning=is_on), call, exchange)
    assert controls(exchange.body.members) == ({"reasoning_effort": expected} if expected else {})


@pytest.mark.parametrize(
    ("model", "asked", "expected"),
    [
        ("gpt-5-mini", "none", "minimal"),
        ("gpt-5.1", "minimal", "low"),
        ("gpt-5.4", "xhigh", "xhigh"),
        ("o3", "none", "low"),
        ("openai/gpt-oss-20b", "none", "low"),
        ("unheard-of", "minimal", "low"),
    ],
)
def test_an_unlisted_models_name_says_which_efforts_it_has(model, asked, expected):
    body = {"input": "Hi", "reasoning": {"effort": asked}}
    assert sent("responses", "chat", body, model=model)["reasoning_effort"] == expected


@pytest.mark.parametrize(
    ("model", "asked", "thinking", "effort"),
    [
        ("claude-haiku-4-5-20251001", "high", {"type": "enabled", "budget_tokens": 8192}, None),
        ("claude-opus-4-5", "xhigh", {"type": "enabled", "budget_tokens": 8192}, "high"),
        ("claude-sonnet-4-6", "xhigh", {"type": "adaptive", "display": "summarized"}, "max"),
        ("claude-opus-4-8", "high", {"type": "adaptive", "display": "summarized"}, "high"),
        ("claude-opus-5", "none", {"type": "disabled"}, None),
        ("claude-opus-5-5", "none", None, "low"),
    ],
)
def test_an_effort_reaches_each_claude_in_a_form_that_it_takes(model, asked, thinking, effort):
    body = sent(
        "responses",
        "messages",
        {"input": "Hi", "reasoning": {"effort": asked, "summary": "auto"}},
        model=model,
    )
    assert (body.get("thinking"), body.get("output_config", {}).get("effort")) == (thinking, effort)


@pytest.mark.parametrize(
    ("model", "kind", "expected"),
    [
        ("claude-haiku-4-5", "adaptive", "enabled"),
        ("claude-haiku-4-5", "enabled", "enabled"),
        ("claude-sonnet-5", "enabled", "adaptive"),
        ("claude-sonnet-5", "disabled", "disabled"),
        ("claude-fable-5-1", "disabled", None),
        ("glm-5", "enabled", "enabled"),
    ],
)
def test_relayed_thinking_is_of_a_kind_that_the_claude_behind_the_alias_takes(model, kind, expected):
    fields = {"thinking": {"type": kind}, "output_config": {"effort": "low"}, "max_tokens": 9000}
    body = sent("messages", "messages", QUESTIONS["messages"] | fields, model=model)
    assert body.get("thinking", {}).get("type") == expected
    assert ("effort" in body["output_config"]) is ("haiku" not in model)


@pytest.mark.parametrize(
    ("provider", "blocks", "expected"),
    [
        ("deepseek", [THOUGHT, CALL], ["Hm."]),
        ("deepseek", [CALL], [" "]),
        ("vllm", [THOUGHT, CALL], ["Hm."]),
        ("vllm", [CALL], []),
        ("openai", [THOUGHT, CALL], []),
    ],
)
def test_past_reasoning_goes_back_on_responses_too(provider, blocks, expected):
    items = sent("messages", backend(provider, "responses"), after_a_call(*blocks))["input"]
    assert [item["content"][0]["text"] for item in items if item["type"] == "reasoning"] == expected


def test_ollama_reads_past_reasoning_under_another_name():
    said = sent("messages", backend("ollama"), after_a_call(THOUGHT, CALL))["messages"][1]
    assert (said["reasoning"], "reasoning_content" in said) == ("Hm.", False)


@pytest.mark.parametrize("provider", ["llama-cpp", "lm-studio"])
def test_a_named_tool_becomes_the_only_one_and_required(provider):
    fields = {"tools": TOOLS, "tool_choice": {"type": "tool", "name": "b"}}
    body = sent("messages", backend(provider), QUESTIONS["messages"] | fields)
    assert (body["tool_choice"], [tool["function"]["name"] for tool in body["tools"]]) == ("required", ["b"])


def test_lm_studio_is_asked_for_any_object_by_a_schema():
    body = sent(
        "responses", backend("lm-studio"), {"input": "Hi", "text": {"format": {"type": "json_object"}}}
    )
    assert body["response_format"]["json_schema"]["schema"] == {"type": "object"}


@pytest.mark.parametrize(
    ("provider", "model", "expected"),
    [
        ("openai", "gpt-4.1", True),
        ("openai", "gpt-5.5", False),
        ("xai", "grok-4.6", False),
        ("xai", "grok-4.20-non-reasoning", True),
        ("vllm", "grok-2", True),
    ],
)
def test_some_reasoning_models_take_no_stop_sequences(provider, model, expected):
    assert target_for(model, ["chat"], backend(provider).traits).stops_taken(["x"]) == ["x"] * expected


def answer_ending_in(*events):
    return fold(DIALECTS["chat"].read_reply(b"".join([chunk({"content": "So"}), *events, sse("[DONE]")])))


@pytest.mark.parametrize(
    ("written", "reason"),
    [
        ("content_filter: RECITATION", "filtered"),
        ("sensitive", "filtered"),
        ("model_context_window_exceeded", "length"),
        ("repetition", "length"),
        ("eos", "end"),
    ],
)
def test_providers_own_finish_reasons(written, reason):
    assert answer_ending_in(chunk({}, written)).reason == reason


@pytest.mark.parametrize(
    ("event", "words"),
    [
        (chunk({}, "insufficient_system_resource"), "insufficient"),
        (chunk({}, "network_error"), "network_error"),
        (chunk({}, "function_call_filter: MALFORMED_FUNCTION_CALL"), "MALFORMED"),
        (sse({"choices": [], "x_groq": {"error": "over capacity"}}), "over capacity"),
        (sse({"base_resp": {"status_code": 1008, "status_msg": "insufficient balance"}}), "balance"),
    ],
)
def test_an_answer_that_broke_off_is_no_tidy_ending(event, words):
    with pytest.raises(GatewayError, match=words):
        answer_ending_in(event)


def test_groqs_usage_is_read_from_its_own_member():
    usage = {"prompt_tokens": 9, "completion_tokens": 2}
    assert answer_ending_in(sse({"choices": [], "x_groq": {"usage": usage}})).usage.input_tokens == 9


def test_sglang_names_the_stop_sequence():
    exchange = open_exchange("messages", "chat", {**QUESTIONS["messages"], "stop_sequences": ["END"]})
    reply = {"choices": [{"message": {"content": "So"}, "finish_reason": "stop", "matched_stop": "END"}]}
    assert json.loads(exchange.whole_reply(b"", json.dumps(reply).encode())[1])["stop_sequence"] == "END"
