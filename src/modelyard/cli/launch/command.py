"""`modelyard launch`."""

import os
import sys
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from modelyard.base.problems import UserError
from modelyard.cli.control_client import UrlOption
from modelyard.cli.output import printable, remark

if TYPE_CHECKING:
    from modelyard.cli.connect.client import GatewayClient

app = typer.Typer()

_LEAST_USEFUL_CONTEXT = 32768
_AMPLE_CONTEXT = 65536
_MOST_NAMED = 20


@app.command(context_settings={"ignore_unknown_options": True})
def launch(
    agent: Annotated[
        Literal["claude", "codex", "gemini", "opencode", "aider"],
        typer.Argument(help="The coding agent to start."),
    ],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="-- ARGUMENTS", help="Passed to the agent.", show_default=False),
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="A model's name, or one to pull.", show_default="ask")
    ] = None,
    side_model: Annotated[
        str | None, typer.Option(help="For background work, such as titles.", show_default="the same")
    ] = None,
    url: UrlOption = None,
) -> None:
    """Start a coding agent on the gateway's models. Its own settings are not changed."""
    import shutil

    from modelyard.cli.connect.address import read_address
    from modelyard.cli.connect.client import GatewayClient
    from modelyard.cli.connect.models import prepare_model
    from modelyard.cli.launch.agents import AGENTS
    from modelyard.cli.launch.target import AgentTarget

    program = shutil.which(agent)
    if program is None:
        raise UserError(f"{agent} is not on your PATH. Install it with `{AGENTS[agent].install}`.")
    client = GatewayClient(read_address(url))
    side_model = side_model and prepare_model(client, side_model)["id"]
    entry = prepare_model(client, model or _choose_model(client))
    name, context = entry["id"], entry.get("context_length")
    if context and context < _LEAST_USEFUL_CONTEXT:
        remark(
            f"{name} has a context of {context:,} tokens, and a coding agent can fill that with its first "
            f"prompt. {_way_to_more_context(entry)}"
        )
    target = AgentTarget(client.address.url, client.key or "no-key-needed", name, side_model or name, context)
    start = AGENTS[agent].start(target)
    environment = {key: value for key, value in (os.environ | start.variables).items() if value is not None}
    _become([program, *start.arguments, *(arguments or ())], environment)


def _way_to_more_context(entry: dict[str, Any]) -> str:
    trained = entry.get("meta", {}).get("n_ctx_train", 0)
    if trained < _LEAST_USEFUL_CONTEXT:
        return f"Use a model that holds {_LEAST_USEFUL_CONTEXT:,} or more, alone or as a fallback."
    size = min(trained, _AMPLE_CONTEXT) // 1024
    return f"Pull or add it again with --context {size}k, and launch with the name that this prints."


def _choose_model(client: "GatewayClient") -> str:
    names = [str(entry["id"]) for entry in client.ask("/v1/models")["data"]]
    if not names:
        raise UserError("The gateway has no chat model yet. Name one to pull, as in --model OWNER/REPO.")
    if len(names) == 1:
        return names[0]
    if not sys.stdin.isatty():
        raise UserError(f"Choose a model with --model, such as {printable(', '.join(names[:_MOST_NAMED]))}.")
    by_number = {str(number): name for number, name in enumerate(names, 1)}
    remark(*(f"{number:>3}  {name}" for number, name in by_number.items()))
    while True:
        answer = str(typer.prompt("Which model", err=True)).strip()
        if (name := by_number.get(answer, answer)) in names:
            return name


def _become(command: list[str], environment: dict[str, str]) -> None:
    if sys.platform == "win32":
        import signal
        import subprocess

        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl+C is for the agent
        raise typer.Exit(subprocess.call(command, env=environment))
    import signal

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the agent would inherit that
    os.execve(command[0], command, environment)
