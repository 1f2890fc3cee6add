import pytest

from modelyard.protocols.errors import GatewayError
from modelyard.protocols.openai.chat.dialect import COMPLETIONS

KWARGS = "chat_template_kwargs"
LONG = [{"role": "user", "content": "word " * 2400}]  # about 3,000 tokens


@pytest.mark.parametrize("family", ["llama_sdcpp", "kobold"])
@pytest.mark.parametrize(
    ("precedence", "sent", "merged"),
    [
        ("config", {}, {"a": 1}),
        ("client", {KWARGS: None}, {"a": 1}),
        ("config", {KWARGS: {"a": 2, "b": 3}}, {"a": 1, "b": 3}),
        (" Client ", {KWARGS: {"a": 2, "b": 3}}, {"a": 2, "b": 3}),
        ("client", {KWARGS: {"a": None, "b": None}}, {"a": 1}),
        ("client", {KWARGS: {"a": False}}, {"a": False}),
    ],
)
def test_jinja_kwargs_merge_by_precedence(bench, family, precedence, sent, merged):
    profile = bench(
        family, model="m.gguf", jinja_kwargs='{"a": 1}', router_jinja_kwargs_precedence=precedence
    )
    assert profile.sent(sent)[KWARGS] == merged


@pytest.mark.parametrize(
    "members",
    [
        '"chat_template_kwargs": "{}"',
        '"chat_template_kwargs": []',
        '"chat_template_kwargs": {"b": 1, "b": 2}',
        '"chat_template_kwargs": {}, "chat_template_kwargs": null',
        '"chat_template_kwargs": {}, "chat_template_kwarg\\u0073": {}',
    ],
)
def test_ambiguous_kwargs_are_refused_only_where_they_would_be_merged(bench, members):
    raw = f'{{"model": "it", "messages": [], {members}}}'.encode()
    assert KWARGS in bench(model="m.gguf").sent(raw)
    with pytest.raises(GatewayError) as caught:
        bench(model="m.gguf", jinja_kwargs={"a": 1}).sent(raw)
    assert (caught.value.status, caught.value.param) == (400, KWARGS)


def test_a_prompt_may_mention_the_field(bench):
    request = {"messages": [{"role": "user", "content": f'"{KWARGS}": {{}}'}], KWARGS: {"b": 2}}
    assert bench(model="m.gguf", jinja_kwargs={"a": 1}).sent(request)[KWARGS] == {"a": 1, "b": 2}


def test_jinjathink_sets_enable_thinking(bench):
    profile = bench(model="m.gguf", jinjathink="false", jinja_kwargs={"enable_thinking": True})
    assert profile.sent({})[KWARGS] == {"enable_thinking": False}
    assert KWARGS not in profile.sent({"prompt": "Hi"}, COMPLETIONS)


def test_reasoning_preserve_is_only_a_default(bench):
    runtime = bench(model="m.gguf", reasoning_preserve=False)
    assert runtime.sent({})[KWARGS].items() >= {"preserve_reasoning": False, "clear_thinking": True}.items()
    assert runtime.sent({KWARGS: {"preserve_reasoning": True}})[KWARGS]["preserve_thinking"] is True


def test_gendefaults_fill_gaps_under_llamas_names(bench):
    defaults = {
        "temperature": 0.3,
        "rep_pen": 1.2,
        "repetition_penalty": 1.1,
        "max_length": 99,
        "stream": True,
    }
    filling = bench(model="m.gguf", gendefaults=defaults)
    body = filling.sent({"temperature": 0})
    assert (body["temperature"], body["repeat_penalty"], body["max_tokens"]) == (0, 1.2, 99)
    assert "stream" not in body
    assert "max_tokens" not in filling.sent({"max_completion_tokens": 5})
    assert "temperature" not in filling.sent({}, injects_defaults=False)
    body = bench(model="m.gguf", gendefaults=defaults, gendefaultsoverwrite=True).sent({"temperature": 0})
    assert body["temperature"] == 0.3


def test_a_saved_default_length_applies_to_raw_prompts_and_never_cuts_a_chat(bench):
    saved = bench(model="m.gguf", defaultgenamt=512, genlimit=0)
    assert "max_tokens" not in saved.sent({})
    assert saved.sent({"prompt": "Hi"}, COMPLETIONS)["max_tokens"] == 512


@pytest.mark.parametrize(("asked", "cap"), [(None, 100), (-1, 100), (5000, 100), (7, 7)])
def test_genlimit_caps_every_answer(bench, asked, cap):
    assert bench(model="m.gguf", genlimit=100).sent({"max_tokens": asked})["max_tokens"] == cap


def test_a_cap_beyond_any_number_is_the_clients_fault(bench):
    with pytest.raises(GatewayError, match="max_tokens cannot be read"):
        bench(model="m.gguf", genlimit=9).sent(b'{"model": "it", "messages": [], "max_tokens": 1e999}')


def test_a_cap_that_vllm_would_refuse_is_lowered(bench, tmp_path):
    (tmp_path / "config.json").write_text('{"max_position_embeddings": 4096}')
    vllm = bench("vllm", vllm={"snapshot": {"path": "."}})
    assert "max_tokens" not in vllm.sent({"max_tokens": 32000})
    assert vllm.sent({"messages": LONG, "max_tokens": 50})["max_tokens"] == 50
    assert 256 < vllm.sent({"messages": LONG, "max_tokens": 1100})["max_tokens"] < 1096
    assert 4000 < vllm.sent({"prompt": "Hi", "max_tokens": 32000}, COMPLETIONS)["max_tokens"] < 4096
