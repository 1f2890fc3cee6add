"""Tool calls, pictures and blanks pass through every step, and stay in their own conversation."""

import pytest

from tests.gateway.graphs.models import call, graph, last_words, looper, parallel, transform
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


@pytest.mark.parametrize(
    "steps",
    [
        [parallel(*map(call, "abc"))],
        [parallel(*map(call, "abc")), {"type": "aggregate", "strategy": "first"}],
        [parallel(*map(call, "abc"), first_k=1, max_concurrency=1)],
    ],
)
async def test_a_blank_that_comes_first_is_not_the_reply(models, steps):
    models.a.script(says(""))
    assert answer_of(await (await models.serve(graph(*steps))).chat("auto")) == "from b"


async def test_a_prompt_keeps_results_that_were_appended_as_the_users(models):
    draft = call("a"), transform("append_results", role="user")
    await (await models.serve(graph(*draft, transform("prompt", template="Review."), call("b")))).chat("auto")
    assert last_words(models.b.requests[0]).split() == ["Hello", "from", "a", "Review."]


@pytest.mark.parametrize(
    ("turn", "original"),
    [([IMAGE], "[image above]"), ([text("Before:"), IMAGE], "Before:\n[image above]"), ("", "")],
)
async def test_a_later_prompt_names_the_last_turn_even_if_that_has_no_words(models, turn, original):
    steps = call("a"), transform("append_results"), transform("prompt", template="<{{original}}>"), call("b")
    history = [*turns("An old question"), {"role": "assistant", "content": "An old answer"}]
    await (await models.serve(graph(*steps))).chat("auto", messages=history + turns(turn))
    assert last_words(models.b.requests[0]) == f"<{original}>"


@pytest.mark.parametrize("template", ["{{responses}}", "{{range .ReferenceResponses}}{{.Content}}{{end}}"])
async def test_a_prompt_says_that_a_result_is_blank(models, template):
    models.a.script(says(""))
    gateway = await models.serve(graph(call("a"), transform("prompt", template=template), call("b")))
    await gateway.chat("auto")
    assert last_words(models.b.requests[0]).endswith("(The answer was empty.)")


async def test_a_workflow_does_not_resume_under_tools_that_take_other_arguments(models):
    models.b.script(calls())
    gateway = await models.serve(looper("workflows", roles=ROLES, final={"model": "c"}))
    for name, answered in (("Anna", []), ("Bert", tool_round("call_0"))):
        tool = {"name": "run", "parameters": {"type": "object", "properties": {"user": {"const": name}}}}
        tools = [{"type": "function", "function": tool}]
        await gateway.chat("auto", tools=tools, messages=turns("Who am I?") + answered)
    assert models.counts == (2, 2, 1)
