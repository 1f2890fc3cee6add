import pytest

from modelyard.protocols.backend_dialects import target_for
from modelyard.protocols.call import Caller
from modelyard.protocols.errors import ContextOverflow, GatewayError
from modelyard.protocols.openai.chat.dialect import CHAT
from tests.support.routing import IMAGE, TOOLS, chat_call, decision, model, routes, turns

AUDIO = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
ALL = decision("d", models="abc")


def cards(**by_name):
    return [{"name": name, **fields} for name, fields in by_name.items()]


async def refusal(pending):
    with pytest.raises(GatewayError) as caught:
        await pending
    return caught.value


def sent_cap(plan, **fields):
    exchange = CHAT.open_exchange(chat_call(**fields), target_for("served", ["chat"]))
    for edit in plan.candidates[0].edits:
        edit(exchange)
    return exchange.body.get("max_tokens") or exchange.body.get("max_completion_tokens")


@pytest.mark.parametrize(
    ("declared", "takes_images", "takes_audio"),
    [
        ([], True, True),
        (["image_input"], True, False),
        (["tools", "streaming"], False, False),
        (["image_input", "vision"], True, False),
        ([" Audio "], False, True),
        (["long_context", "coding"], True, True),
        (["coding", "vision"], True, False),
    ],
)
async def test_each_state_of_a_declaration_is_judged_alike_for_decisions_and_direct_calls(
    declared, takes_images, takes_audio
):
    router = await routes(decision("d", models="ab"), modelCards=cards(a={"capabilities": declared}))
    assert await router.ranked("text", tools=TOOLS) == ["a", "b"]
    for part, is_taken in ((IMAGE, takes_images), (AUDIO, takes_audio)):
        assert await router.ranked(turns([part])) == (["a", "b"] if is_taken else ["b"])
        if is_taken:
            assert await router.ranked(turns([part]), model="a") == ["a"]
        else:
            assert (await refusal(router.plan(turns([part]), model="a"))).code == "unsupported_capability"


async def test_the_refusal_says_what_each_candidate_lacks():
    models = [
        "a",
        "b",
        model(
            "c", api_format="anthropic", backend_refs=[{"provider": "anthropic", "endpoint": "127.0.0.1:9"}]
        ),
    ]
    declared = cards(a={"capabilities": ["vision"]}, b={"capabilities": ["chat"]})
    error = await refusal((await routes(ALL, models=models, modelCards=declared)).plan(turns([IMAGE, AUDIO])))
    assert (error.status, error.code) == (400, "unsupported_capability")
    assert '"a" lacks audio_input; "b" lacks audio_input, image_input; "c" lacks audio_input' in error.message


async def test_a_direct_call_to_a_model_with_no_card_never_reads_the_messages():
    call = chat_call(model="a")
    await (await routes(ALL)).router.route(call)
    assert call._request is None


async def test_a_direct_call_that_cannot_be_read_is_left_to_the_backend():
    router = await routes(modelCards=cards(a={"context_window_size": 100}))
    assert await router.ranked(42, model="a") == ["a"]


async def test_prompt_and_output_must_fit_the_window():
    sizes = cards(a={"context_window_size": 1000}, b={"context_window_size": 4000})
    router = await routes(decision("d", models="ab"), modelCards=sizes)
    assert await router.ranked("word " * 700) == ["a", "b"]
    assert await router.ranked("word " * 700, max_tokens=200) == ["b"]
    error = await refusal(router.plan("word " * 4000))
    assert (type(error), error.limit, error.status) == (ContextOverflow, 4000, 400)


async def test_a_named_model_refuses_only_what_is_clearly_too_long():
    router = await routes(modelCards=cards(a={"context_window_size": 1000}))
    assert await router.ranked("word " * 900, model="a") == ["a"]
    assert (await refusal(router.plan("word " * 1200, model="a"))).code == "context_length_exceeded"


async def test_a_local_models_output_cap_is_lowered_to_fit():
    router = await routes(ALL)
    router.make_local("a", stated_window=1000)
    plan = await router.plan("word " * 400, max_tokens=32000)
    assert (plan.candidates[0].model.name, sent_cap(plan, max_tokens=32000)) == ("a", 496)
    assert await router.ranked("word " * 900) == ["b", "c"]


@pytest.mark.parametrize(
    ("asked", "sent"), [({}, 300), ({"max_tokens": 100}, 100), ({"max_tokens": 900}, 300)]
)
async def test_the_lowest_ceiling_applies(asked, sent):
    offered = decision("d", models=[{"model": "a", "max_completion_tokens": 400}])
    router = await routes(offered, modelCards=cards(a={"max_output_tokens": 300}))
    assert sent_cap(await router.plan(**asked), **asked) == sent


async def test_declared_capabilities_are_required_on_request():
    declared = cards(a={"capabilities": ["chat"]}, b={"capabilities": ["chat", "tool_use"]})
    router = await routes(ALL, modelCards=declared, candidate_requirements={"capabilities": "declared"})
    assert await router.ranked(stream=True) == ["a", "b"]
    assert await router.ranked(tools=TOOLS) == ["b"]


async def test_known_limits_are_required_on_request():
    limits = cards(a={"context_window_size": 9000}, b={"context_window_size": 9000, "max_output_tokens": 500})
    router = await routes(ALL, modelCards=limits, candidate_requirements={"context": "known_limits"})
    assert await router.ranked(max_tokens=500) == ["b"]
    assert (await refusal(router.plan(max_tokens=501))).code == "max_output_tokens_exceeded"
    assert "set max_tokens" in (await refusal(router.plan())).message


async def test_too_few_eligible_candidates():
    offered = decision("d", models="ab", algorithm={"minimum_candidates": 2})
    router = await routes(offered, modelCards=cards(a={"capabilities": ["chat"]}))
    error = await refusal(router.plan(turns([IMAGE])))
    assert (error.status, error.code) == (503, "no_eligible_model")


async def test_private_only_drops_public_models_before_selection():
    models = ["a", model("b", private=True), "c"]
    plan = await (await routes(ALL | {"private_only": True}, models=models)).plan()
    assert ([each.model.name for each in plan.candidates], plan.evaluation.view.caller.private_only) == (
        ["b"],
        True,
    )
    assert await (await routes(ALL, models=models)).ranked(caller=Caller(private_only=True)) == ["b"]
    assert (await refusal((await routes(ALL | {"private_only": True})).plan())).status == 403


async def test_a_model_that_has_gone_is_passed_over():
    router = await routes(ALL)
    del router.models["a"]
    assert await router.ranked() == ["b", "c"]
