import pytest

from modelyard.routing.signals.view import View
from tests.support.routing import chat_call, decision, keywords, leaf, routes, tool_round, turns

ASKED = "Prove that the scheduler cannot deadlock"
WRAPPED = [
    f"<system-reminder>\nzebra\n</system-reminder>\n{ASKED}\n<system-reminder>zebra</system-reminder>",
    f"# AGENTS.md instructions for /zebra\n\n<INSTRUCTIONS>\nzebra\n</INSTRUCTIONS>\n{ASKED}",
    f"<environment_context>\n<cwd>/zebra</cwd>\n</environment_context>\n{ASKED}",
    f"# Context from my IDE setup:\nzebra\n## My request for Codex:\n{ASKED}",
    f"<session_context>\nzebra\n</session_context>\n{ASKED}",
    f"<task>\n{ASKED}\n</task>\n# zebra\n<environment_details>\nzebra\n</environment_details>",
    f"[attempt_completion] Result:\nzebra\n<feedback>\n{ASKED}\n</feedback>",
    f"<rules>zebra</rules>\n<user_query>\n{ASKED}\n</user_query>",
]


@pytest.mark.parametrize("said", WRAPPED)
async def test_ranking_skips_wrappers_which_refusals_and_private_decisions_read(said):
    assert View(chat_call(said)).ranking_text == ASKED

    async def matches(**fields):
        routed = await routes(decision("d", leaf("keyword", "zebra"), **fields), signals=keywords("zebra"))
        routed.make_local("a")
        return await routed.decision(said) == "d"

    assert not await matches()
    assert await matches(plugins=[{"type": "fast_response", "configuration": {"message": "No."}}])
    assert await matches(private_only=True)


@pytest.mark.parametrize(
    "said",
    [
        "<system-reminder>Use the list.</system-reminder>",
        "[read_file for 'a.py'] Result:\nimport os and so on",
    ],
)
def test_a_message_of_the_agents_own_is_no_turn(said):
    assert View(chat_call([*turns(ASKED), *tool_round(), *turns(said)])).texts == (ASKED,)


@pytest.mark.parametrize(
    "said",
    ["What is <system-reminder> for?", "<task>Sum up</task> this report", "<skill>" * 100_000],
    ids=["named", "task", "unclosed"],
)
def test_a_persons_own_tags_stay(said):
    assert View(chat_call(said)).texts == (said,)


@pytest.mark.parametrize("earlier", [(), ("Write a poem about the sea in winter", "Waves.")])
@pytest.mark.parametrize("asked", ["Review this python contract", "debug python", "Is it valid python?"])
async def test_go_on_keeps_the_decision_of_a_short_request(earlier, asked):
    routed = await routes(decision("code", leaf("keyword", "python")), signals=keywords("python"))
    said = [*earlier, asked]
    ranked_by = View(chat_call(turns(*said))).ranking_text
    for follow_up in ("go on", "yes", "do that"):
        said += ["Well.", follow_up]
        assert await routed.decision(turns(*said)) == "code"
        assert View(chat_call(turns(*said))).ranking_text == ranked_by


def test_a_demonstrative_may_introduce_a_subject():
    said = "Write a poem about the sea", "Waves."
    assert View(chat_call(turns(*said, "Review this contract"))).ranking_text == "Review this contract"
    assert View(chat_call(turns(*said, "make that shorter"))).ranking_text == said[0]
