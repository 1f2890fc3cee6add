"""`modelyard launch`, with the real agents. Their own settings name another provider."""

import json
import platform
import sys

import pytest

from tests.support.agents import run_agent
from tests.support.commands import modelyard
from tests.support.gateway import document, provider_model
from tests.support.local import Machine
from tests.support.model_files import write_model
from tests.support.releases import Mirror, tar_of
from tests.support.stand_ins import fake_model, write_kcpps

MODEL = "org/local:7b"
ELSEWHERE = "http://127.0.0.1:1"


def launch(agent, folder, own_files, *arguments, turns=()):
    files = {folder / "agent-home" / name: text for name, text in own_files.items()}
    for file, text in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    options = ["--model", MODEL, "--side-model", "side", "--", *arguments]
    seen = run_agent(agent, folder, MODEL, [*turns, "All done."], launch=options)
    assert seen["status"] == 0, seen["err"]
    assert {file: file.read_text() for file in files} == files
    return seen


@pytest.mark.agent
def test_claude_code(tmp_path):
    settings = {"model": "theirs", "env": {"ANTHROPIC_BASE_URL": ELSEWHERE, "ANTHROPIC_AUTH_TOKEN": "theirs"}}
    own = {".claude/settings.json": json.dumps(settings)}
    result = json.loads(launch("claude", tmp_path, own, "-p", "Hi", "--output-format", "json")["out"])
    assert result["result"] == "All done."
    assert result["modelUsage"][MODEL]["contextWindow"] == 65536


@pytest.mark.agent
def test_codex(tmp_path):
    provider = f'[model_providers.theirs]\nname = "theirs"\nbase_url = "{ELSEWHERE}"'
    own = {".codex/config.toml": f'model = "gpt-5.5"\nmodel_provider = "theirs"\n{provider}\n'}
    assert launch("codex", tmp_path, own, "exec", "--skip-git-repo-check", "Hi")["out"].strip() == "All done."
    (session,) = (tmp_path / "agent-home/.codex/sessions").rglob("*.jsonl")
    assert f'"model_context_window":{65536 * 95 // 100}' in session.read_text()  # it keeps 5% aside


@pytest.mark.agent
def test_gemini_cli(tmp_path):
    settings = """{"$schema": "https://example.com/a", // signed in with Google
      "security": {"auth": {"selectedType": "oauth-personal"}},
      "privacy": {"usageStatisticsEnabled": false}}"""
    own = {".gemini/settings.json": settings, ".gemini/GEMINI.md": "Always rhyme."}
    search = [["google_web_search", {"query": "weather"}]]  # which it asks one of its side models
    seen = launch("gemini", tmp_path, own, "--skip-trust", "--prompt", "Hi", turns=[search])
    assert seen["out"].strip() == "All done."
    assert "Always rhyme." in json.dumps(seen["requests"][0])
    assert [request["model"] for request in seen["requests"]] == ["served", "side", "served"]


@pytest.mark.manual
def test_opencode(tmp_path):
    own = {".config/opencode/opencode.json": '{"$schema": "https://opencode.ai/config.json", "model": "a/b"}'}
    seen = launch("opencode", tmp_path, own, "run", "Hi")
    assert seen["out"].strip() == "All done."
    limits = {request["model"]: request["max_tokens"] for request in seen["requests"]}
    assert limits["served"] == 65536 // 4 and "side" in limits


@pytest.mark.manual
def test_aider(tmp_path):
    own = {".aider.conf.yml": "model: gpt-4o\nopenai-api-key: theirs", ".env": f"OPENAI_API_BASE={ELSEWHERE}"}
    quiet = ("--no-git", "--no-check-update", "--no-analytics", "--no-show-release-notes", "--verbose")
    seen = launch("aider", tmp_path, own, *quiet, "--message", "Hi")
    assert "A side task's answer." in seen["out"] and '"max_input_tokens": 65536' in seen["out"]
    assert "Weak model: openai/side" in seen["out"]


@pytest.fixture
def claude(tmp_path, monkeypatch):
    """Prints its arguments and variables."""
    script = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)])); sys.exit(7)"
    (tmp_path / "claude").write_text(f"#!{sys.executable}\n{script}")
    (tmp_path / "claude").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))


async def test_the_only_model_is_chosen_and_the_agent_gets_the_rest(claude, serve, backend):
    gateway = await serve(document(provider_model("m", backend)))
    theirs = {"ANTHROPIC_API_KEY": "theirs", "CLAUDE_CODE_USE_BEDROCK": "1"}
    ended = await modelyard(
        "launch", "claude", "-p", "a b", "--", "--help", MODELYARD_URL=gateway.url, **theirs
    )
    arguments, variables = json.loads(ended.stdout)
    assert (ended.returncode, arguments) == (7, ["-p", "a b", "--help"])
    assert variables["ANTHROPIC_MODEL"] == variables["ANTHROPIC_DEFAULT_HAIKU_MODEL"] == "m"
    assert variables.keys().isdisjoint(theirs)


@pytest.mark.parametrize(("trained", "advice"), [(8192, "Use a model that holds"), (40960, "--context 40k")])
async def test_the_advice_on_a_short_context_can_be_followed(claude, serve, tmp_path, trained, advice):
    weights = write_model(tmp_path / "short.gguf", {"llama.context_length": trained})
    write_kcpps(tmp_path / "kcpps", "short", model_param=weights, contextsize=4096)
    gateway = await serve(Machine(tmp_path).document())
    assert advice in (await modelyard("launch", "claude", MODELYARD_URL=gateway.url)).stderr


async def test_a_missing_engine_is_installed_before_a_fallback_can_hide_it(claude, serve, backend, tmp_path):
    program = Machine(tmp_path).llama.path  # not on PATH
    write_kcpps(tmp_path / "kcpps", "own", model_param=fake_model(tmp_path / "own.gguf"))
    groups = {"mixed": {"models": ["own"], "fallbacks": ["paid"]}, "hosted": {"models": ["paid"]}}
    gateway = await serve(document(provider_model("paid", backend), model_groups=groups))
    cpu = "x64" if platform.machine() == "x86_64" else "arm64"
    archive = tar_of({"llama-server": f'#!/bin/sh\nexec "{program}" "$@"'})
    with Mirror() as mirror:
        mirror.publish_llama("b1", {f"llama-b1-bin-ubuntu-{cpu}.tar.gz": archive})
        places = {"MODELYARD_URL": gateway.url, "MODELYARD_ENGINE_MIRROR": mirror.url}
        assert not (await modelyard("launch", "claude", "--model", "hosted", **places)).stderr
        ended = await modelyard("launch", "claude", "--model", "mixed", **places)
    assert ended.returncode == 7, ended.stderr
    assert (await gateway.chat("mixed")).headers["x-vsr-selected-model"] == "own"


async def test_what_is_missing_is_named(claude, free_address, serve, backend, monkeypatch):
    gateway = await serve(document(*(provider_model(name, backend) for name in ("one", "two", "any-*"))))
    monkeypatch.setenv("MODELYARD_URL", gateway.url)
    assert "npm install -g @openai/codex" in (await modelyard("launch", "codex")).stderr
    assert "--model, such as one, two" in (await modelyard("launch", "claude")).stderr
    assert 'Did you mean "two"' in (await modelyard("launch", "claude", "--model", "two?")).stderr
    assert (await modelyard("launch", "claude", "--model", "any-name")).returncode == 7
