"""Tool calls, pictures and blanks pass through every step, and stay in their own conversation."""

import pytest

from tests.gateway.graphs.models import call, graph, looper, parallel, transform
from tests.support.backend import completion, responds, says
from tests.support.local import answer_of
from tests.support.routing import IMAGE, TOOLS, tool_round, turns

ROLES = [{"name": "notes", "models": ["a"]}, {"name": "work", "models": ["b"]}]


def calls(arguments="{}"):
    reply, message = completion(None), tool_round("call_0")[0]
    message["tool_calls"][0]["function"]["arguments"] = arguments
    reply["choices"][0].update(message=message, finish_reason="tool_calls")
    return responds(reply)


def text(words):
    return {"type": "text", "text": words}


def everyone_then(strategy):
    return graph(parallel(*map(call, "abc")), {"type": "aggregate", "strategy": strategy})


@pytest.mark.parametrize(
    "opening",
    [
        lambda name: [{"role": "system", "content": name}],
        lambda name: [*turns("Hi"), {"role": "assistant", "content": name}],
        lambda name: turns([{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{name}"}}]),
    ],
)
async def test_a_workflow_resumes_with_the_notes_of_its_own_conversation(models, opening):
    models.a.script(says("notes on Anna"), says("notes on Bert"))
    models.b.script(calls(), calls())
    gateway = await models.serve(looper("workflows", roles=ROLES, final={"model": "c"}))
    conversations = {name: opening(name) + turns("Who am I?") for name in ("Anna", "Bert")}
    for messages in conversations.values():
        await gateway.chat("auto", tools=TOOLS, messages=messages)
    for name, messages in conversations.items():
        await gateway.chat("auto", tools=TOOLS, messages=messages + tool_round("call_0"))
        assert f"notes on {name}" in str(models.c.requests[-1].json)
    assert models.counts == (2, 4, 2)


@pytest.mark.parametrize(("is_parallel", "cities"), [(True, ["Oslo", "Rome"]), (False, ["Oslo"])])
async def test_concat_keeps_each_different_tool_call(models, is_parallel, cities):
    for backend, city in ((models.a, "Oslo"), (models.b, "Rome"), (models.c, "Oslo")):
        backend.script(calls(f'{{"city":"{city}"}}'))
    gateway = await models.serve(everyone_then("concat"))
    [choice] = (await gateway.chat("auto", tools=TOOLS, parallel_tool_calls=is_parallel)).json()["choices"]
    made = choice["message"]["tool_calls"]
    assert [each["function"]["arguments"] for each in made] == [f'{{"city":"{it}"}}' for it in cities]
    assert len({each["id"] for each in made}) == len(cities)
    assert choice["finish_reason"] == "tool_calls" and not choice["message"]["content"]


async def test_choices_keep_a_tool_call_where_the_protocol_has_no_choices(models):
    models.b.script(calls())
    gateway = await models.serve(everyone_then("choices"))
    tools = [{"name": "run", "input_schema": {"type": "object"}}]
    body = {"model": "auto", "max_tokens": 9, "messages": turns("Hi"), "tools": tools}
    reply = (await gateway.http.post("/v1/messages", json=body)).json()
    assert ([it["type"] for it in reply["content"]], reply["stop_reason"]) == (
        ["text", "tool_use"],
        "tool_use",
    )


@pytest.mark.parametrize("strategy", ["vote", "concat"])
async def test_blanks_do_not_crowd_out_an_answer(models, strategy):
    models.a.script(says(""))
    models.b.script(says(" "))
    assert answer_of(await (await models.serve(everyone_then(strategy))).chat("auto")) == "from c"


@pytest.mark.parametrize(
    ("draft", "shown"), [(calls(), "Calls run({})"), (says(""), "(The answer was empty.)")]
)
async def test_a_reviewer_gets_the_question_and_a_draft_that_has_no_text(models, draft, shown):
    models.a.script(draft)
    steps = call("a"), transform("append_results"), transform("prompt", template="Review it."), call("b")
    await (await models.serve(graph(*steps))).chat("auto", tools=TOOLS)
    assert [it["content"] for it in models.b.requests[0].json["messages"]] == ["Hello", shown, "Review it."]


@pytest.mark.parametrize("turn", [[IMAGE], [text("Before:"), IMAGE, text("After:"), IMAGE]])
async def test_a_turn_with_pictures_stands_whole_where_the_template_names_it(models, turn):
    prompt = transform("prompt", template="Look. {{original}} Be brief.")
    gateway = await models.serve(graph(prompt, prompt, call("a")))
    history = [*turns("An old question"), {"role": "assistant", "content": "An old answer"}]
    await gateway.chat("auto", messages=history + turns(turn))
    assert models.a.requests[0].json["messages"][-1]["content"] == [text("Look. "), *turn, text(" Be brief.")]
