"""Each agent's own variables and flags."""

import json
import os
from collections.abc import Callable
from typing import NamedTuple

from modelyard.base.files import write_atomically
from modelyard.cli.connect.address import API_KEY_VARIABLE
from modelyard.cli.launch.gemini import start_gemini
from modelyard.cli.launch.target import AgentSetUp, AgentTarget


def _claude(target: AgentTarget) -> AgentSetUp:
    clouds = ("BEDROCK", "VERTEX", "FOUNDRY", "ANTHROPIC_AWS", "GATEWAY")
    variables: dict[str, str | None] = {
        **{f"CLAUDE_CODE_USE_{cloud}": None for cloud in clouds},
        "CLAUDE_CODE_OAUTH_TOKEN": None,
        "ANTHROPIC_API_KEY": None,
        # Otherwise a provider named in the user's settings.json would win over these variables.
        "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1",
        "ANTHROPIC_BASE_URL": target.url,
        "ANTHROPIC_AUTH_TOKEN": target.key,
        "ANTHROPIC_MODEL": target.model,
        **{f"ANTHROPIC_DEFAULT_{tier}_MODEL": target.model for tier in ("FABLE", "OPUS", "SONNET")},
        "ANTHROPIC_DEFAULT_HAIKU_MODEL": target.side_model,
        "CLAUDE_CODE_SUBAGENT_MODEL": target.model,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    if target.context:
        variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(target.context)
        variables["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(target.output_limit)
    return AgentSetUp([], variables)


def _codex(target: AgentTarget) -> AgentSetUp:
    # Codex takes a value that is not TOML as text. That saves quotes, which a Windows shim would mangle.
    settings = [
        "model_provider=modelyard",
        "model_providers.modelyard.name=modelyard",
        f"model_providers.modelyard.base_url={target.url}/v1",
        f"model_providers.modelyard.env_key={API_KEY_VARIABLE}",
        f"model={json.dumps(target.model, ensure_ascii=False)}",
        *([f"model_context_window={target.context}"] if target.context else ()),
    ]
    return AgentSetUp([word for each in settings for word in ("-c", each)], {API_KEY_VARIABLE: target.key})


def _opencode(target: AgentTarget) -> AgentSetUp:
    limit = {"limit": {"context": target.context, "output": target.output_limit}} if target.context else {}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "name": "modelyard",
        "options": {"baseURL": f"{target.url}/v1", "apiKey": target.key},
        "models": {target.side_model: {}, target.model: limit},
    }
    settings = {
        "provider": {"modelyard": provider},
        "enabled_providers": ["modelyard"],
        "model": f"modelyard/{target.model}",
        "small_model": f"modelyard/{target.side_model}",
    }
    # opencode would replace {env:NAME} and {file:PATH} in a model's name.
    content = json.dumps(settings).replace("{env:", "\\u007benv:").replace("{file:", "\\u007bfile:")
    return AgentSetUp([], {"OPENCODE_CONFIG_CONTENT": content})


def _aider(target: AgentTarget) -> AgentSetUp:
    model = f"openai/{target.model}"
    arguments = [
        *("--model", model, "--editor-model", model, "--weak-model", f"openai/{target.side_model}"),
        *("--openai-api-base", f"{target.url}/v1", "--no-show-model-warnings"),
    ]
    if target.context:
        limits = {"max_input_tokens": target.context, "max_output_tokens": target.output_limit}
        file = target.aider_file()
        write_atomically(
            file, json.dumps({model: {**limits, "litellm_provider": "openai", "mode": "chat"}}).encode()
        )
        arguments += ["--model-metadata-file", os.fspath(file)]
    # Unlike OPENAI_API_KEY, this one wins over the user's own key in a .env file.
    return AgentSetUp(arguments, {"AIDER_OPENAI_API_KEY": target.key, "OPENAI_BASE_URL": f"{target.url}/v1"})


class Agent(NamedTuple):
    install: str
    start: Callable[[AgentTarget], AgentSetUp]


AGENTS = {
    "claude": Agent("npm install -g @anthropic-ai/claude-code", _claude),
    "codex": Agent("npm install -g @openai/codex", _codex),
    "gemini": Agent("npm install -g @google/gemini-cli", start_gemini),
    "opencode": Agent("npm install -g opencode-ai", _opencode),
    "aider": Agent("uv tool install aider-chat", _aider),
}
