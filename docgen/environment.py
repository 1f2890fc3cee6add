"""The environment variables. They are read all over the source, so they are described in environment.toml.

`tests/docs/test_reference.py` fails if the source reads one that is in neither list.
"""

import tomllib
from pathlib import Path

from docgen.markdown import code_list, page, table

VARIABLES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
# Set by the system, or by modelyard for a program that it starts.
NOT_FOR_USERS = {
    *("MODELYARD_ENGINE_KEY", "MODELYARD_SIDE_MODEL", "MODELYARD_VALKEY_PASSWORD", "GEMINI_CLI_HOME"),
    *("MODELYARD_OPERATOR_TOKEN", "MODELYARD_SECRETS_FOLDER"),
    *("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT", "PATH", "PYTHONPATH"),
    *("SUDO_USER", "USERDOMAIN", "USERNAME"),
}
_INTRODUCTION = """\
Besides these, a config can [use any variable in a value](../running/configuration.md#environment-variables),
and a backend's `api_key_env` names the one that holds its key."""


def reference() -> str:
    blocks = []
    for title, variables in VARIABLES.items():
        rows = [(code_list(names.split()), meaning) for names, meaning in variables.items()]
        blocks += [f"## {title}", table(("Variable", "Meaning"), rows)]
    return page("Environment variables", _INTRODUCTION, *blocks)
