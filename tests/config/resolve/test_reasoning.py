import pytest

from modelyard.config import catalog
from modelyard.config.schema.models.reasoning import family_faults
from tests.config.documents import LOOPBACK, asking, load, one_model, only_error
from tests.support.gateway import HELLO

KWARGS = "chat_template_kwargs"
ON, OFF = {"use_reasoning": True}, {"use_reasoning": False}
EFFORT = {"type": "reasoning_effort", "parameter": "e", "levels": ["low", "high"]}
TOP_LEVEL = EFFORT | {
    "type": "top_level_reasoning_effort",
    "parameter": "reasoning_effort",
    "disabled": "off",
}


def family(name):
    return {"reasoning": {"family": name}}


def listed(name, **fields):
    return {"catalog": name, **fields}


def at(effort):
    return {**ON, "reasoning_effort": effort}


@pytest.fixture
def sent(serve, backend):
    """The reasoning controls that reach the backend when a decision makes this choice."""

    async def send(provider, model, choice, defaults=None, asked="auto", **client):
        document = asking(one_model({"provider": provider, "endpoint": backend.endpoint}, **model), **choice)
        document["providers"]["defaults"] = defaults
        gateway = await serve(document)
        await gateway.http.post("/v1/chat/completions", json={"model": asked, "messages": HELLO, **client})
        controls = (KWARGS, "reasoning", "reasoning_effort", "thinking", "output_config", "enable_thinking")
        return {key: value for key, value in backend.requests[-1].json.items() if key in controls}

    return send


@pytest.mark.parametrize(
    ("provider", "model", "choice", "wire"),
    [
        ("vllm", {}, at("high"), {}),
        ("vllm", family("qwen3"), ON, {KWARGS: {"enable_thinking": True}}),
        ("vllm", family("qwen3"), {}, {KWARGS: {"enable_thinking": False}}),
        ("vllm", family("gpt-oss"), ON, {KWARGS: {"reasoning_effort": "medium"}}),
        ("vllm", family("hunyuan-hy3"), OFF, {KWARGS: {"reasoning_effort": "no_think"}}),
        ("vllm", family("deepseek"), OFF, {KWARGS: {"reasoning_effort": "none"}}),
        ("vllm", family("glm-5.2"), at("high"),
         {KWARGS: {"reasoning_effort": "high", "enable_thinking": True}}),
        ("vllm", family("glm-5.2"), OFF, {KWARGS: {"enable_thinking": False}}),
        ("vllm", family("nemotron-super"), at("low"),
         {KWARGS: {"enable_thinking": True, "low_effort": True}}),
        ("vllm", family("nemotron-super"), ON, {KWARGS: {"enable_thinking": True}}),
        ("vllm", family("minimax-m3"), ON, {KWARGS: {"thinking_mode": "adaptive"}}),
        ("vllm", family("minimax-m3"), OFF, {KWARGS: {"thinking_mode": "disabled"}}),
        ("vllm", {"reasoning": EFFORT}, at("low"), {KWARGS: {"e": "low"}}),
        ("vllm", {"reasoning": TOP_LEVEL}, at("low"), {"reasoning_effort": "low"}),
        ("vllm", {"reasoning": TOP_LEVEL}, OFF, {"reasoning_effort": "off"}),
        ("openai", listed("openai/gpt-5.6-sol"), at("max"), {"reasoning_effort": "max"}),
        ("openai", listed("openai/gpt-5.6-sol"), OFF, {"reasoning_effort": "none"}),
        ("dashscope", listed("qwen/qwen3.7-max"), OFF, {"enable_thinking": False}),
        ("vllm", listed("qwen/qwen3.8-27b"), ON,
         {"reasoning_effort": "xhigh", KWARGS: {"enable_thinking": True}}),
        ("vllm", listed("qwen/qwen3.8-27b"), OFF, {KWARGS: {"enable_thinking": False}}),
        ("dashscope", listed("qwen/qwen3.8-max"), at("low"),
         {"reasoning_effort": "low", "enable_thinking": True}),
        ("dashscope", listed("qwen/qwen3.8-max"), OFF, {"enable_thinking": False}),
        ("openrouter", listed("anthropic/claude-opus-5"), ON, {"reasoning": {"effort": "high"}}),
        ("openrouter", family("qwen3"), ON, {"reasoning": {"enabled": True}}),
        ("openrouter", family("qwen3"), OFF, {"reasoning": {"enabled": False}}),
        ("openrouter", family("minimax-m3"), ON, {}),
        ("minimax", listed("minimax/minimax-m3"), ON | {"reasoning_mode": "enabled"},
         {"thinking": {"type": "enabled"}}),
        ("deepseek", family("deepseek"), ON, {"thinking": {"type": "enabled"}, "reasoning_effort": "high"}),
        ("zai", listed("zai/glm-5.2"), OFF, {"thinking": {"type": "disabled"}}),
        ("openai", listed("openai/gpt-5.5", api_format="responses"), at("low"),
         {"reasoning": {"effort": "low"}}),
        ("openai", listed("openai/gpt-5.5", api_format="responses"), OFF, {"reasoning": {"effort": "none"}}),
        ("vllm", family("qwen3") | {"api_format": "responses"}, ON, {KWARGS: {"enable_thinking": True}}),
        ("anthropic", listed("anthropic/claude-opus-4.8"), ON,
         {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}),
        ("anthropic", listed("anthropic/claude-opus-5"), OFF, {"thinking": {"type": "disabled"}}),
    ],
)  # fmt: skip
async def test_each_transports_wire_effect(sent, provider, model, choice, wire):
    assert await sent(provider, model, choice) == wire


CLIENTS = {
    "reasoning_effort": "low",
    "thinking": {"type": "enabled"},
    "output_config": {"effort": "low", "other": 1},
    KWARGS: {"low_effort": True, "other": 1},
}


async def test_the_decision_replaces_the_clients_controls_and_keeps_their_siblings(sent):
    wire = await sent("vllm", family("nemotron-super"), OFF, **CLIENTS)
    assert wire == {"output_config": {"other": 1}, KWARGS: {"other": 1, "enable_thinking": False}}
    wire = await sent("openai", family("gpt"), at("high"), **CLIENTS)
    assert wire == {"output_config": {"other": 1}, "reasoning_effort": "high"}


async def test_the_clients_controls_stay_where_no_decision_speaks(sent):
    assert await sent("vllm", {}, ON, **CLIENTS) == CLIENTS
    assert await sent("vllm", family("gpt-oss"), {}, **CLIENTS) == CLIENTS
    assert await sent("vllm", family("qwen3"), ON, asked="m", **CLIENTS) == CLIENTS


@pytest.mark.parametrize(
    "client",
    [
        {"reasoning_effort": "high"},
        {"reasoning": {"effort": "high"}},
        {"thinking": {"type": "enabled"}},
        {"enable_thinking": True},
        {KWARGS: {"enable_thinking": True}},
    ],
)
async def test_a_decision_without_use_reasoning_keeps_what_the_client_asked_for(sent, client):
    assert await sent("vllm", family("qwen3"), {}, **client) == client


async def test_reasoning_is_off_if_neither_speaks_or_the_decision_says_so(sent):
    off = {KWARGS: {"other": 1, "enable_thinking": False}}
    assert await sent("vllm", family("qwen3"), {}, reasoning_effort=None, **{KWARGS: {"other": 1}}) == off
    choice = {"reasoning_mode": "disabled"}
    assert (
        await sent("vllm", family("qwen3"), choice, reasoning_effort="high", **{KWARGS: {"other": 1}}) == off
    )


THINKING_CLIENTS = [
    ("/v1/chat/completions", {"messages": HELLO, "reasoning_effort": "high"}),
    ("/v1/chat/completions", {"messages": HELLO, "thinking": {"type": "enabled"}}),
    ("/v1/responses", {"input": "Hi", "reasoning": {"effort": "high"}}),
    ("/v1/messages", {"messages": HELLO, "max_tokens": 4000, "thinking": {"type": "adaptive"}}),
    ("/api/chat", {"messages": HELLO, "think": True, "stream": False}),
]


@pytest.mark.parametrize(("path", "body"), THINKING_CLIENTS)
@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("vllm", family("qwen3")),
        ("openai", listed("openai/gpt-5.5", api_format="responses")),
        ("anthropic", listed("anthropic/claude-opus-5")),
    ],
)
async def test_a_silent_decision_sends_what_naming_the_model_would(
    serve, backend, provider, model, path, body
):
    gateway = await serve(asking(one_model({"provider": provider, "endpoint": backend.endpoint}, **model)))
    for name in ("auto", "m"):
        await gateway.http.post(path, json={"model": name, **body})
    routed, named = backend.requests
    assert routed.json == named.json


async def test_a_blocked_control_does_not_keep_reasoning_on(serve, backend):
    document = asking(one_model({"provider": "vllm", "endpoint": backend.endpoint}, **family("qwen3")))
    blocking = {"type": "request_params", "configuration": {"blocked_params": ["reasoning_effort"]}}
    document["routing"]["decisions"][0]["plugins"] = [blocking]
    gateway = await serve(document)
    body = {"model": "auto", "messages": HELLO, "reasoning_effort": "high"}
    await gateway.http.post("/v1/chat/completions", json=body)
    assert backend.requests[-1].json[KWARGS] == {"enable_thinking": False}


@pytest.mark.parametrize(("usual", "effort"), [("low", "low"), ("max", "medium")])
async def test_the_documents_usual_effort_applies_if_the_family_has_it(sent, usual, effort):
    wire = await sent("vllm", family("gpt-oss"), ON, {"reasoning_effort": usual})
    assert wire == {KWARGS: {"reasoning_effort": effort}}


SWITCHED = EFFORT | {"activation_parameter": "on"}


@pytest.mark.parametrize(
    ("reasoning", "key", "words"),
    [
        ({"family": "qwen3", "parameter": "p"}, "family", "cannot be mixed"),
        ({"family": "qwen-3"}, "family", 'Did you mean "qwen3"'),
        ({"type": "reasoning_mode"}, "parameter", "both type and parameter"),
        (EFFORT | {"levels": []}, "levels", "needs levels"),
        (EFFORT | {"default": "max"}, "default", "not among the levels"),
        (EFFORT | {"type": KWARGS}, "levels", "has no levels"),
        (EFFORT | {"type": "top_level_reasoning_effort"}, "parameter", "Write reasoning_effort"),
        (EFFORT | {"modes": ["enabled"]}, "default_mode", "needs a default_mode"),
        (EFFORT | {"modes": ["enabled"], "default_mode": "adaptive"}, "default_mode", "not among the modes"),
        (EFFORT | {"modes": ["enabled"], "default_mode": "enabled", "disabled": "x"}, "disabled",
         "disabled mode"),
        (EFFORT | {"activation_parameter": "e"}, "activation_parameter", "must differ"),
        (EFFORT | {"effort_flags": {"low": "l"}}, "effort_flags", "needs an activation_parameter"),
        (SWITCHED | {"effort_flags": {"low": "l", "max": "m"}}, "effort_flags", '"max" is not among'),
        (SWITCHED | {"effort_flags": {"low": "l", "high": "l"}}, "effort_flags", "used twice"),
        (SWITCHED | {"levels": ["a", "b", "c"], "effort_flags": {"a": "l"}}, "effort_flags", "at most one"),
    ],
)  # fmt: skip
def test_an_invalid_family_is_refused_by_name(reasoning, key, words):
    problem = only_error(one_model(reasoning=reasoning))
    assert problem.key == f"providers.models[0].reasoning.{key}"
    assert words in str(problem)


def test_catalog_and_reasoning_do_not_mix():
    assert "from the catalog" in only_error(one_model(catalog="qwen/qwen3.8-27b", **family("qwen3"))).message


@pytest.mark.parametrize(
    ("provider", "model", "choice", "key", "words"),
    [
        ("vllm", {}, ON | {"reasoning_mode": "enabled"}, "reasoning_mode", "no reasoning family"),
        ("vllm", family("qwen3"), ON | {"reasoning_mode": "adaptive"}, "reasoning_mode", "no reasoning mode"),
        ("vllm", family("qwen3"), ON | {"reasoning_mode": "disabled"}, "reasoning_mode", "contradicts"),
        ("vllm", family("qwen3"), {"reasoning_mode": "enabled"}, "reasoning_mode", "contradicts"),
        ("vllm", family("gpt-oss"), OFF, "use_reasoning", "always reasons"),
        ("vllm", family("qwen3-always-on"), OFF, "use_reasoning", "always reasons"),
        ("vllm", family("gpt"), {"reasoning_effort": "low"}, "reasoning_effort", "needs use_reasoning"),
        ("vllm", family("qwen3"), at("low"), "reasoning_effort", "no effort levels"),
        ("vllm", family("gpt-oss"), at("max"), "reasoning_effort", "low, medium, high"),
        ("openai", listed("openai/gpt-6-astra"), at("max"), "reasoning_effort", "openai does not offer"),
    ],
)
def test_an_invalid_choice_is_refused_by_name(provider, model, choice, key, words):
    problem = only_error(asking(one_model({"provider": provider, **LOOPBACK}, **model), **choice))
    assert problem.key == f"routing.decisions[0].modelRefs[0].{key}"
    assert words in str(problem)


def test_an_effort_can_depend_on_the_format():
    document = one_model({"provider": "openai"}, catalog="openai/gpt-6-astra", api_format="responses")
    assert load(asking(document, **at("max"))).warnings == ()


def test_the_built_in_families_keep_the_rules_of_inline_ones():
    assert {name: list(family_faults(each)) for name, each in catalog.families().items()} == {
        name: [] for name in catalog.families()
    }
