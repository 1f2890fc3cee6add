"""The real Claude Code, Codex CLI and Gemini CLI finish a tool-using turn on a Chat backend."""

from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.support.agents import run_agent
from tests.support.routing import decision, keywords, leaf

pytestmark = pytest.mark.agent


def finish(agent, folder, model, *turns):
    """The last request that the backend got."""
    seen = run_agent(agent, folder, model, [*turns, "All done."])
    assert (seen["status"], seen["out"].strip()) == (0, "All done."), seen["err"]
    last = seen["requests"][-1]
    roles = [message["role"] for message in last["messages"]]
    assert roles[:3] == ["system", "user", "assistant"]
    assert set(roles[1:]) == {"user", "assistant", "tool"}
    assert last["messages"][2]["reasoning_content"] == "I should use a tool."
    return last


def results(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


def test_claude_code_runs_two_tools_in_a_turn_and_then_another(tmp_path):
    (tmp_path / "work").mkdir()
    (note := tmp_path / "work" / "note.txt").write_text("北京🙂", encoding="utf-8")
    last = finish(
        "claude",
        tmp_path,
        "local",
        [["Bash", {"command": "echo $((6*7))"}], ["Read", {"file_path": str(note)}]],
        [["Bash", {"command": "echo $((7*8))"}]],
    )
    first, second, third = results(last)
    assert first.startswith("42") and "北京🙂" in second and third.startswith("56")
    assert "x-anthropic-billing-header" not in last["messages"][0]["content"]


def test_gemini_cli_runs_two_tools_in_a_turn_and_then_another(tmp_path):
    (tmp_path / "work").mkdir()
    (note := tmp_path / "work" / "note.txt").write_text("北京🙂", encoding="utf-8")
    last = finish(
        "gemini",
        tmp_path,
        "org/local:7b",
        [["run_shell_command", {"command": "expr 6 + 36"}], ["read_file", {"file_path": str(note)}]],
        [["run_shell_command", {"command": "expr 7 + 49"}]],
    )
    first, second, third = results(last)
    assert "Output: 42" in first and "北京🙂" in second and "Output: 56" in third


def test_codex_runs_a_command_on_a_model_that_it_does_not_know(tmp_path):
    last = finish("codex", tmp_path, "local", [["exec_command", {"cmd": "echo sum=$((6*7))"}]])
    assert "sum=42" in results(last)[0]


def test_codex_applies_a_patch_then_finds_and_calls_a_namespaced_tool(tmp_path):
    patch = '*** Begin Patch\n*** Add File: made.txt\n+"北京"\n*** End Patch\n'
    last = finish(
        "codex",
        tmp_path,
        "gpt-5.5",  # Codex offers these tools only under names that it knows
        [["apply_patch", {"input": patch}]],
        [["tool_search", {"query": "get_goal"}]],
        [["goals__get_goal", {}]],
    )
    assert (tmp_path / "work" / "made.txt").read_text(encoding="utf-8") == '"北京"\n'
    _, found, goal = results(last)
    assert "goals__get_goal" in found
    assert '"goal"' in goal


@pytest.mark.parametrize(
    ("agent", "tool", "field"),
    [
        ("claude", "Bash", "command"),
        ("codex", "exec_command", "cmd"),
        ("gemini", "run_shell_command", "command"),
    ],
)
def test_the_example_escalates_a_stuck_agent_and_reads_none_of_its_wrappers(tmp_path, agent, tool, field):
    (tmp_path / "work").mkdir()
    for name in ("AGENTS", "CLAUDE", "GEMINI"):
        (tmp_path / "work" / f"{name}.md").write_text("Mind the zebra.")
    routed = YAML(typ="safe").load(Path(__file__).parents[2] / "examples" / "coding-agents.yaml")
    del routed["models"]
    routed["providers"]["models"] += [{"name": "coder"}, {"name": "misled"}]
    routed["routing"]["signals"] |= keywords("zebra")
    routed["routing"]["decisions"].append(decision("zebra", leaf("keyword", "zebra"), ["misled"], priority=9))
    commands = ["ls missing1", "ls missing2", "ls missing3", "ls"]
    seen = run_agent(
        agent, tmp_path, "agent", [*([[tool, {field: it}]] for it in commands), "Done."], routed=routed
    )
    assert seen["status"] == 0, seen["err"]
    requests = [each for each in seen["requests"] if each.get("tools")]
    assert "zebra" in str(requests[0]["messages"][1])
    assert [each["model"] for each in requests] == ["coder"] * 3 + ["sonnet"] * 2
