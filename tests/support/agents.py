"""Runs a real coding agent against a gateway, in a network namespace that has only loopback.

`run_agent` starts this module inside the namespace. There it serves a scripted Chat backend behind a
gateway, runs the agent with an empty home and no inherited environment, and writes what it saw.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import filelock

from tests.support.backend import ScriptedBackend, chunk, says, sse, streams
from tests.support.gateway import document, provider_model, running_gateway
from tests.support.needs import LOOPBACK_ONLY, unavailable
from tests.support.real import CACHE

PACKAGES = {
    "codex": "@openai/codex@0.177.4",
    "claude": "@anthropic-ai/claude-code@2.1.358",
    "opencode": "opencode-ai@1.19.5",
    "gemini": "@google/gemini-cli@0.72.0",
}
# The programs themselves, in the packages for this platform. No install script is needed to run them.
_BINARIES = {
    "codex": "@openai/codex-linux-*/vendor/*/*/codex",
    "claude": "@anthropic-ai/claude-code-linux-*/claude",
    "gemini": ".bin/gemini",
    "opencode": "opencode-linux-*/bin/opencode",
}

CODEX_CONFIG = """
model = "{model}"
model_provider = "modelyard"
model_context_window = 65536

[model_providers.modelyard]
name = "modelyard"
base_url = "{url}/v1"
env_key = "MODELYARD_API_KEY"
"""
GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
}


def run_agent(agent, folder, model, turns, launch=None, routed=None):
    """`turns` are the model's: each a list of `[tool, arguments]` calls, or the closing text.

    With `launch`, `modelyard launch` is given those arguments and sets the agent up. The gateway then has a
    key, a context size and a second model, "side".

    `routed` is a document that routes `model`. Its provider models are given the scripted backend.
    """
    if not all(map(shutil.which, ("npm", "unshare", "ip"))):
        unavailable("coding agents are tested on Linux, with npm, unshare and ip")
    if subprocess.run([*LOOPBACK_ONLY, "true"], capture_output=True).returncode:
        unavailable("this user may not make a network namespace")
    job = {
        "agent": agent,
        "binary": str(_installed(agent) if agent in PACKAGES else _installed_aider()),
        "folder": str(folder),
        "model": model,
        "turns": turns,
        "launch": launch,
        "routed": routed,
    }
    command = [*LOOPBACK_ONLY, sys.executable, "-m", __name__, json.dumps(job)]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    return json.loads((folder / "seen.json").read_text())


def _installed(agent):
    prefix = CACHE / "agents" / PACKAGES[agent].rpartition("/")[2]
    with filelock.FileLock(CACHE / "locks" / agent):
        if not (prefix / "package-lock.json").exists():
            command = [
                "npm",
                "install",
                "--ignore-scripts",
                "--no-audit",
                "--prefix",
                prefix,
                PACKAGES[agent],
            ]
            installed = subprocess.run(command, capture_output=True, text=True)
            if installed.returncode:
                unavailable(f"npm could not install {PACKAGES[agent]}: {installed.stderr[-500:]}")
    return min((prefix / "node_modules").glob(_BINARIES[agent]))


def _installed_aider():
    return os.environ.get("MODELYARD_TEST_AIDER") or unavailable("set MODELYARD_TEST_AIDER to its program")


def _calls(calls):
    pieces = [chunk({"role": "assistant"}), chunk({"reasoning_content": "I should use a tool."})]
    for index, (name, arguments) in enumerate(calls):
        text = json.dumps(arguments)
        opening = {"index": index, "id": f"call_{index}", "function": {"name": name, "arguments": text[:5]}}
        pieces.append(chunk({"tool_calls": [opening]}))
        pieces.append(chunk({"tool_calls": [{"index": index, "function": {"arguments": text[5:]}}]}))
    usage = {"choices": [], "usage": {"prompt_tokens": 1000, "completion_tokens": 10}}
    return streams(*pieces, chunk({}, "stop"), sse(usage), sse("[DONE]"))


def _command(job, url, home):
    task, model = "Do the task.", job["model"]
    if job["agent"] == "codex":
        (home / ".codex").mkdir()
        (home / ".codex" / "config.toml").write_text(CODEX_CONFIG.format(model=model, url=url))
        return ["exec", "--skip-git-repo-check", "--sandbox", "workspace-write", task], {
            "MODELYARD_API_KEY": "dummy"
        }
    if job["agent"] == "gemini":
        (home / ".gemini").mkdir()
        (home / ".gemini" / "settings.json").write_text(json.dumps(GEMINI_SETTINGS))
        return ["--prompt", task, "--allowed-tools", "run_shell_command"], {
            "GOOGLE_GEMINI_BASE_URL": url,
            "GEMINI_API_KEY": "dummy",
            "GEMINI_MODEL": model,
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "PATH": f"{Path(shutil.which('node')).parent}{os.pathsep}{os.defpath}",
        }
    settings = {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_AUTH_TOKEN": "dummy",
        "ANTHROPIC_MODEL": model,
        "ANTHROPIC_DEFAULT_HAIKU_MODEL": model,
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": "65536",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    return ["--print", task, "--allowedTools", "Bash,Read"], settings


def _launched(job, url, folder):
    (program := folder / "bin" / job["agent"]).parent.mkdir()
    program.symlink_to(job["binary"])
    path = os.pathsep.join([str(program.parent), str(Path(shutil.which("node")).parent), os.defpath])
    settings = {"MODELYARD_URL": url, "MODELYARD_HOME": os.environ["MODELYARD_HOME"], "PATH": path}
    return [sys.executable, "-m", "modelyard", "launch", job["agent"], *job["launch"]], settings


async def _serve_and_run(job):
    folder, turns = Path(job["folder"]), list(job["turns"])
    home, work = folder / "agent-home", folder / "work"
    home.mkdir(exist_ok=True)
    work.mkdir(exist_ok=True)

    async def model(served):
        turn = turns.pop(0) if served.json.get("tools") else "A side task's answer."
        await (says(turn) if isinstance(turn, str) else _calls(turn))(served)

    backend = await ScriptedBackend(model).start()
    config = document(provider_model(job["model"], backend, provider_model_id="served"))
    if job["launch"]:
        config["providers"]["models"].append(provider_model("side", backend))
        config["routing"] = {"modelCards": [{"name": job["model"], "context_window_size": 65536}]}
        config["auth"] = {"inference_keys": ["the-key"]}
    if routed := job["routed"]:
        names = [each["name"] for each in routed["providers"]["models"]]
        config = routed | document(*(provider_model(it, backend, provider_model_id=it) for it in names))
    async with running_gateway(folder / "config.yaml", config) as gateway:
        if job["launch"]:
            arguments, settings = _launched(job, gateway.url, folder)
        else:
            arguments, settings = _command(job, gateway.url, home)
            arguments.insert(0, job["binary"])
        process = await asyncio.create_subprocess_exec(
            *arguments,
            cwd=work,
            env={"HOME": str(home), "PATH": os.defpath, **settings},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        try:
            out, err = await asyncio.wait_for(process.communicate(), 200)
        except TimeoutError:
            process.kill()
            raise
    await backend.stop()
    requests = [served.json for served in backend.requests]
    seen = {"status": process.returncode, "out": out.decode(), "err": err.decode(), "requests": requests}
    (folder / "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    asyncio.run(_serve_and_run(json.loads(sys.argv[1])))
