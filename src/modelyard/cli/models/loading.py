"""Commands for a running gateway's local models."""

import contextlib
import time
from typing import Annotated, Any

import typer

from modelyard.base.problems import UserError
from modelyard.base.sizes import readable_size
from modelyard.cli.control_client import ControlClient, UrlOption
from modelyard.cli.options import ConfigOption, JsonOption
from modelyard.cli.output import print_json, print_table, printable, remark

app = typer.Typer()

_FOLLOW_SECONDS = 0.5
_LINES_OF_A_FAILED_LOAD = 12

ModelArgument = Annotated[str, typer.Argument(help="A local model's ID.")]


@app.command()
def ps(
    as_json: JsonOption = False,
    url: UrlOption = None,
    config: ConfigOption = None,
) -> None:
    """Show loaded models, waiting requests, failures and problems."""
    status = ControlClient(url, config).get("runtimes")
    if as_json:
        print_json(status)
        return
    if status["runtimes"]:
        header = ("MODEL", "ENGINE", "STATE", "REQUESTS", "RAM", "VRAM", "UNLOADS")
        print_table(header, map(_runtime_row, status["runtimes"]))
    else:
        print("No model is loaded.")
    if status["queue"]:
        print()
        rows = ((each["model"], each["requests"], _span(each["waited_seconds"])) for each in status["queue"])
        print_table(("WAITING FOR", "REQUESTS", "WAITED"), rows)
    if failures := status.get("failures"):
        print("", *(printable(f"{it['model']} {it['kind']}: {it['message']}") for it in failures), sep="\n")
    for each in status["transfers"]:
        progress = f": {_share(each['done'], each['total'])}" if each["total"] else ""
        print(printable(f"{each['model']}: {each['step']}{progress}"))
    memory = status["memory"]
    if memory["budget"]:
        print(f"\nMemory budget: {_share(memory['ram'] + memory['vram'], memory['budget'])} in use.")
    if status["problems"]:
        print("", *map(printable, status["problems"]), sep="\n")


@app.command()
def load(
    model: ModelArgument,
    unload: Annotated[list[str] | None, typer.Option(help="A lane to unload first, or all.")] = None,
    url: UrlOption = None,
    config: ConfigOption = None,
) -> None:
    """Load a model, and wait until it is ready."""
    client = ControlClient(url, config)
    try:
        client.post("load", {"model": model, "target": unload})
    except UserError as error:
        raise UserError(f"{error}{_engine_output(client, model, str(error))}") from None
    print(f"{model} is loaded.")


@app.command()
def unload(
    model: Annotated[str | None, typer.Argument(help="A local model's ID.", show_default="all")] = None,
    target: Annotated[
        list[str] | None, typer.Option(help="Only this lane: text, image, embeddings, voice or music.")
    ] = None,
    url: UrlOption = None,
    config: ConfigOption = None,
) -> None:
    """Unload models once their running requests have ended, and cancel loads."""
    ControlClient(url, config).post("unload", {"model": model, "target": target})
    print("Unloaded.")


@app.command()
def logs(
    model: ModelArgument,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing new lines.")] = False,
    url: UrlOption = None,
    config: ConfigOption = None,
) -> None:
    """Print a model's engine output, also after a crash."""
    client, after = ControlClient(url, config), 0
    while True:
        answer = client.get("logs", model=model, after=after)
        for line in answer["lines"]:
            print(printable(line), flush=True)
        after = answer["next"]
        if not follow:
            break
        time.sleep(_FOLLOW_SECONDS)
    if not after:
        remark(f"{model} has printed nothing since the gateway started.")


def _engine_output(client: ControlClient, model: str, failure: str) -> str:
    """The engine's last output lines, if the failure points to `modelyard logs`.

    Errors never include them.
    """
    lines = []
    if "`modelyard logs " in failure:
        with contextlib.suppress(UserError):  # not an admin, or it runs on another machine
            lines = client.get("logs", model=model)["lines"][-_LINES_OF_A_FAILED_LOAD:]
    lines = [line for line in lines if not line.startswith("[modelyard]")]  # the failure says that already
    return "\n  ".join([" Its last lines:", *map(printable, lines)]) if lines else ""


def _runtime_row(runtime: dict[str, Any]) -> tuple[object, ...]:
    left = runtime["unloads_in_seconds"]
    return (
        *(runtime[key] for key in ("model", "engine", "state", "requests")),
        readable_size(runtime["ram"]),
        readable_size(runtime["vram"]) if runtime["vram"] else "-",
        f"in {_span(left)}" if left is not None else "pinned" if runtime["pinned"] else "-",
    )


def _span(seconds: float) -> str:
    return f"{seconds / 60:.0f}m" if seconds >= 120 else f"{seconds:.0f}s"


def _share(part: int, whole: int) -> str:
    return f"{readable_size(part)} of {readable_size(whole)}"
