import pytest

from tests.support.routing import decision, keywords, leaf, routes, tool_round, turns

EASY, HARD, MIDDLING = "Greet the new colleague warmly", "Prove the theorem for us", "Compare the two designs"
SIZES = [{"name": "a", "param_size": "3B"}, {"name": "b", "param_size": "70B"}]


async def models_for(routed, *said):
    """The model for each turn, which must also take the tool round that follows."""
    messages, models = [], []
    for text in said:
        messages += turns(text)
        for more in (tool_round(), [{"role": "assistant", "content": "Done."}]):
            plan = await routed.plan(messages)
            plan.evaluation.view.call.trace.model = plan.candidates[0].name
            models.append(plan.candidates[0].name)
            messages += more
    assert models[::2] == models[1::2]
    return "".join(models[::2])


async def test_a_conversation_moves_up_to_a_higher_decision_and_stays():
    routed = await routes(
        decision("hard", leaf("keyword", "prove"), "bca", priority=2),
        decision("middling", leaf("keyword", "compare"), "cba", priority=1),
        decision("easy", models="abc"),
        signals=keywords("prove", "compare"),
    )
    assert await models_for(routed, EASY, MIDDLING, EASY, HARD, "go on", EASY, MIDDLING) == "accbbbb"


@pytest.mark.parametrize("priority", [-1, 0, 1])
async def test_what_is_known_of_the_models_says_which_way_is_up(priority):
    routed = await routes(
        decision("hard", leaf("keyword", "prove"), "ba"),
        decision("easy", leaf("keyword", "greet"), "ab", priority=priority),
        signals=keywords("prove", "greet"),
        modelCards=SIZES,
    )
    assert await models_for(routed, EASY, HARD, EASY) == "abb"


async def test_between_equals_it_moves_only_for_a_new_task():
    routed = await routes(
        decision("hard", leaf("keyword", "prove"), "ba"),
        decision("easy", leaf("keyword", "greet"), "ab"),
        signals=keywords("prove", "greet"),
    )
    assert await models_for(routed, EASY, HARD, "greet them", "go on") == "abbb"


@pytest.mark.parametrize(("local", "expected"), [("a", "abbb"), ("b", "abba")])
async def test_the_stronger_model_may_be_the_local_one(local, expected):
    hard = decision("hard", leaf("keyword", "prove"), "ba")
    routed = await routes(hard, decision("easy", models="ab"), signals=keywords("prove"))
    routed.make_local(local)
    assert await models_for(routed, EASY, HARD, "go on", EASY) == expected
