"""Every plugin on every dialect that a backend speaks. A new one of either kind is covered, or fails here."""

import json
from dataclasses import dataclass, field

import pytest

from modelyard.config.schema.routing.plugins import PLUGINS
from modelyard.local.engines import routes as engine_routes
from modelyard.protocols.backend_dialects import BACKEND_DIALECTS, target_for
from modelyard.protocols.conversation import BackendConversation, Conversation, Translation
from modelyard.protocols.editing.editor import UnsupportedEdit
from modelyard.protocols.editing.edits import CapOutput, editor_of
from modelyard.protocols.openai.chat.dialect import Chat
from modelyard.protocols.quirks.reasoning import Family, ReasoningSetting
from modelyard.routing.signals.view import View
from modelyard.server.routes import ROUTES
from tests.support.plugins import plugin, tool
from tests.support.routing import chat_call, decision, routes, tool_round, turns

ENGINE_TABLES = [it for key, it in vars(engine_routes).items() if key.isupper() and isinstance(it, dict)]
DIALECTS = BACKEND_DIALECTS | {
    route.dialect.name: route.dialect
    for route in ROUTES.routes
    if isinstance(route.dialect, Conversation) and any(route.dialect.name in it for it in ENGINE_TABLES)
}
# What the engines' own clients send. Every other dialect is reached by translation.
NATIVE = {
    "completions": {"prompt": "Weather?", "max_tokens": 60000},
    "llama_completion": {"prompt": "Weather?", "n_predict": 60000},
    "fim": {"prompt": "Weather?", "suffix": "!", "max_tokens": 60000},
    "llama_infill": {"input_prefix": "Weather?", "input_suffix": "!", "n_predict": 60000},
    "kobold_generate": {"prompt": "Weather?", "max_length": 60000},
    "kobold_stream": {"prompt": "Weather?", "max_length": 60000},
}


@dataclass
class Case:
    kind: str
    settings: dict
    gone: tuple = ()  # from what is sent
    added: tuple = ()
    only_on: tuple | None = None  # the dialects that can add it
    asked: dict = field(default_factory=dict)


WITH_TOOLS = tuple(name for name in DIALECTS if name not in NATIVE)
CASES = {
    "insert": Case("system_prompt", {"system_prompt": "Be brief."}, added=("Be brief.",)),
    "block": Case("tools", {"mode": "filtered", "block_tools": ["shell"]}, gone=("shell",)),
    "strip": Case("tools", {"mode": "none", "strip_tool_history": True}, gone=("shell", "c1c1c1c1c")),
    "filter": Case("tool_selection", {"mode": "filter", "relevance_threshold": 1}, gone=("shell",)),
    "add": Case("tool_selection", {"tools_db_path": "tools.json"}, added=("forecast",), only_on=WITH_TOOLS),
    "limit": Case("request_params", {"max_tokens_limit": 123}, gone=("60000",), added=("123",)),
    "remove": Case("request_params", {"blocked_params": ["temperature"]}, gone=("0.25",)),
    "answers": Case("request_params", {"max_n": 1}, gone=("77",), asked={"n": 77}),
    "mark": Case("prompt_cache", {"on_unsupported": "reject"}, added=("cache_control",)),
    "header": Case("header_mutation", {"add": [{"name": "x-lane", "value": "fast"}]}, added=("x-lane",)),
    "fixed answer": Case("fast_response", {}),
    "cache": Case("response_cache", {}),
    "replay": Case("router_replay", {}),
}


class MadeUp(Chat):
    """A new dialect whose author has written no editor."""

    editor = BackendConversation.editor

    def write_request(self, request, target):
        return {"contents": [], "generationConfig": {"maxOutputTokens": request.max_output_tokens}}


MADE_UP = MadeUp("made_up", "text")


def call_for(dialect, **fields):
    fields |= {"temperature": 0.25, "tools": [tool("chat", "shell")]}
    if dialect.name in NATIVE:
        body = json.dumps({"model": "auto", **NATIVE[dialect.name], **fields}).encode()
        return dialect.read_call("POST", "/", {}, body)
    return chat_call([*turns("Hi"), *tool_round("c1c1c1c1c"), *turns("Weather?")], max_tokens=60000, **fields)


def exchange_for(dialect, call):
    target = target_for("served", [dialect.name])
    if dialect is call.dialect:
        exchange = dialect.open_exchange(call, target)
    else:
        assert isinstance(dialect, BackendConversation), f"add a request of {dialect.name} to NATIVE"
        exchange = Translation(call, call.dialect, dialect, target)
    exchange.headers = {}
    return exchange


def sent(exchange):
    return f"{exchange.body.encode()} {exchange.headers}"


async def edits_of(case, call, tmp_path):
    listed = [{"tool": tool("chat", "forecast"), "description": "Weather?"}]
    (tmp_path / "tools.json").write_text(json.dumps(listed))
    settings = {
        key: str(tmp_path / it) if key == "tools_db_path" else it for key, it in case.settings.items()
    }
    router = await routes(decision("all", plugins=[plugin(case.kind, **settings)]))
    [compiled] = router.router.first_recipe().decisions
    assert bool(compiled.plugins.editors) == bool(case.gone or case.added)
    _, demands = await compiled.apply_plugins(View(call))
    return demands.edits


def test_every_plugin_has_a_case_and_the_engines_dialects_are_found():
    assert NATIVE.keys() < DIALECTS.keys()
    assert {case.kind for case in CASES.values()} == set(PLUGINS)


@pytest.mark.parametrize("name", DIALECTS)
@pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))
async def test_a_plugin_has_its_effect_on_every_dialect(case, name, tmp_path):
    call = call_for(DIALECTS[name], **case.asked)
    exchange, edits = exchange_for(DIALECTS[name], call), await edits_of(case, call, tmp_path)
    if case.kind == "prompt_cache" and name != "messages":
        with pytest.raises(UnsupportedEdit, match="prompt caching"):
            edits[0](exchange)
        return
    before = sent(exchange)
    for edit in edits:
        edit(exchange)
    after = sent(exchange)
    if case.kind != "tool_selection" or name in WITH_TOOLS:  # a finished prompt has no tools to select from
        assert [text for text in case.gone if text in after] == []
        assert [text for text in case.added if text in before or text not in after] == []


@pytest.mark.parametrize("label", [it for it, case in CASES.items() if case.gone or case.added])
async def test_a_dialect_that_cannot_make_an_edit_refuses_it(label, tmp_path):
    call = call_for(MADE_UP)
    exchange, edits = exchange_for(MADE_UP, call), await edits_of(CASES[label], call, tmp_path)
    assert edits
    for edit in edits:
        if label == "header":  # headers are the same in every dialect
            edit(exchange)
            assert exchange.headers == {b"x-lane": b"fast"}
        else:
            with pytest.raises(UnsupportedEdit, match="made_up API"):
                edit(exchange)


THINKING = ReasoningSetting(
    Family("chat_template_kwargs", "enable_thinking"), "chat_template_kwargs", "enabled"
)


@pytest.mark.parametrize("name", DIALECTS)
def test_every_dialect_fits_a_request_to_its_model(name):
    exchange = exchange_for(DIALECTS[name], call_for(DIALECTS[name]))
    CapOutput(123)(exchange)
    editor_of(exchange).set_reasoning(THINKING)
    assert ("123" in sent(exchange), "60000" in sent(exchange)) == (True, False)
    assert ("enable_thinking" in sent(exchange)) == (name in WITH_TOOLS)


def test_a_dialect_that_cannot_fit_a_request_to_its_model_refuses():
    exchange = exchange_for(MADE_UP, call_for(MADE_UP))
    with pytest.raises(UnsupportedEdit, match="output capped"):
        CapOutput(123)(exchange)
    with pytest.raises(UnsupportedEdit, match="reasoning"):
        editor_of(exchange).set_reasoning(THINKING)


@pytest.mark.parametrize("name", WITH_TOOLS)
async def test_an_added_tool_is_blocked_by_its_name_before_respelling(name, tmp_path):
    (tmp_path / "tools.json").write_text(
        json.dumps([{"tool": tool("chat", "a.b"), "description": "Weather?"}])
    )
    plugins = [
        plugin("tool_selection", tools_db_path=str(tmp_path / "tools.json")),
        plugin("tools", mode="filtered", block_tools=["a.b"]),
    ]
    call = call_for(DIALECTS[name])
    plan = await (await routes(decision("all", plugins=plugins))).router.route(call)
    exchange, seen = exchange_for(DIALECTS[name], call), []
    for edit in plan.candidates[0].edits:
        edit(exchange)
        seen.append(len(exchange.body.get("tools")))
    assert seen == [2, 1]
