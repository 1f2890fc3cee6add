import json

import pytest

from modelyard.base.problems import UserError
from tests.support.routing import decision, leaf, routes, turns

TASK = turns("Make the parser accept trailing commas")


def step(result, arguments):
    call = {"id": "c", "type": "function", "function": {"name": "run", "arguments": arguments}}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": result},
    ]


def steps(*results):
    return [message for n, result in enumerate(results) for message in step(result, json.dumps({"n": n}))]


async def is_stuck(messages, **rule):
    routed = await routes(decision("up", leaf("stuck", "s")), signals={"stuck": [{"name": "s", **rule}]})
    return await routed.decision(messages) == "up"


@pytest.mark.parametrize(
    "result",
    [
        "Error: no such file",
        "ValueError: bad",
        "Traceback (most recent call last):\n  File",
        "Chunk ID: 6f\nWall time: 0.04 seconds\nProcess exited with code 2\nOutput:\n",
        "<untrusted_context>\nOutput: " + "x\n" * 900 + "Exit Code: 2\n</untrusted_context>",
        '{"output": "", "metadata": {"exit_code": 1}}',
        '{"error": "not found"}',
        "apply_patch verification failed: no such line",
        "unsupported call: nosuch",
    ],
)
async def test_three_failures_in_a_row(result):
    assert await is_stuck(TASK + steps(result, result, result))
    assert not await is_stuck(TASK + steps(result, result, "ok", result))
    assert not await is_stuck(TASK + steps(result, result, result), errors=0)


@pytest.mark.parametrize(
    "result",
    [
        "Process exited with code 0\nOutput:\nExit code 1",
        '{"error": null}',
        "errors.py",
        "0 errors",
        "raise Error: x",
    ],
)
async def test_a_result_that_only_mentions_errors_has_not_failed(result):
    assert not await is_stuck(TASK + steps(result, result, result))


async def test_the_same_call_however_it_is_spelt():
    calls = [step("ok", it) for it in ('{"a":1,"b":2}', '{"b": 2, "a": 1}', '{"a": 1, "b": 2}')]
    assert await is_stuck(TASK + calls[0] + calls[1] + calls[2])
    assert not await is_stuck(TASK + calls[0] + calls[1])


async def test_calls_made_together_are_one_step():
    asked, answered = step("Error: no", "{}")
    together = [{"role": "assistant", "tool_calls": asked["tool_calls"] * 3}, *[answered] * 3]
    assert not await is_stuck(TASK + together)


async def test_it_holds_until_the_person_sets_another_task():
    stuck = [*TASK, *steps(*["Error: no"] * 3, "ok"), {"role": "assistant", "content": "Half done."}]
    assert await is_stuck(stuck + turns("go on"))
    assert not await is_stuck(stuck + turns("Write the release notes for version two"))


async def test_cline_calls_tools_in_plain_text():
    def attempts(path, result):
        said = f"[read_file for 'a'] Result:\n{result}\n<environment_details>x</environment_details>"
        calls = (f"Try {n}.\n<read_file><path>{path or n}</path></read_file>" for n in range(3))
        return turns("<task>Mend the parser of dates</task>", *(it for call in calls for it in (call, said)))

    assert await is_stuck(attempts("", "The tool execution failed with the following error:"))
    assert await is_stuck(attempts("same", "text"))
    assert not await is_stuck(attempts("", "text"))


async def test_a_rule_that_cannot_match_is_refused():
    with pytest.raises(UserError, match="never match"):
        await is_stuck(TASK, errors=0, repeats=0)
