"""Gemini CLI, which takes its way of signing in, side model and context size only from a settings file.

So it gets a home folder of its own, with a changed copy of the user's settings and links to the rest.
"""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any

from modelyard.base.files import write_atomically
from modelyard.base.folders import state_folder
from modelyard.base.problems import UserError
from modelyard.cli.launch.target import AgentSetUp, AgentTarget

_ASSUMED_CONTEXT = 1_048_576  # of any model that it does not know
_FULL_AT = 0.7
_TEXT_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


def start_gemini(target: AgentTarget) -> AgentSetUp:
    theirs = Path(os.environ.get("GEMINI_CLI_HOME") or Path.home(), ".gemini")
    ours = state_folder() / "agents" / "gemini" / ".gemini"
    settings = _merged(_read_settings(theirs / "settings.json"), _settings_for(target))
    write_atomically(ours / "settings.json", json.dumps(settings, indent=2).encode(), private=True)
    for entry in theirs.glob("*"):
        with contextlib.suppress(OSError):  # it is there already, or Windows lets this user make no links
            (ours / entry.name).symlink_to(entry.absolute(), entry.is_dir())
    variables = {
        "GEMINI_CLI_HOME": str(ours.parent),
        "GOOGLE_GEMINI_BASE_URL": target.url,
        "GEMINI_API_KEY": target.key,
        "GEMINI_MODEL": target.model,
        "MODELYARD_SIDE_MODEL": target.side_model,
        **dict.fromkeys(("GOOGLE_API_KEY", "GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_GCA")),
    }
    return AgentSetUp([], variables)


def _settings_for(target: AgentTarget) -> dict[str, Any]:
    # Its background tasks each name one of Google's models, through aliases that extend "base".
    overrides = [
        {"match": {"model": "base"}, "modelConfig": {"model": "${MODELYARD_SIDE_MODEL}"}},
        {"match": {"model": "chat-base"}, "modelConfig": {"model": "${GEMINI_MODEL}"}},
        {"match": {"model": "chat-compression-default"}, "modelConfig": {"model": "${GEMINI_MODEL}"}},
    ]
    settings: dict[str, Any] = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "modelConfigs": {"customOverrides": overrides},
    }
    if target.context:
        settings["model"] = {"compressionThreshold": _FULL_AT * min(target.context / _ASSUMED_CONTEXT, 1)}
    return settings


def _read_settings(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(_TEXT_OR_COMMENT.sub(r"\1", file.read_text("utf-8-sig"))))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError) as error:
        raise UserError(f"{file} is not a JSON object ({error}). Mend it, or move it away.") from None


def _merged(under: Any, over: Any) -> Any:
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: _merged(under.get(key), value) for key, value in over.items()}
    return over
