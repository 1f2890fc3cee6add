"""Commands for a running gateway's local models."""

import contextlib
import time
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from modelyard.base.problems import UserError
from modelyard.base.sizes import readable_size
from modelyard.cli.control_client import ControlClient, UrlOption
from modelyard.cli.options import ConfigOption, JsonOption, NodeOption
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
    client = ControlClient(url, config)
    status, cluster = client.get("runtimes"), client.get("nodes", runtimes=True)
    machines = cluster["data"] if cluster["role"] == "master" else []
    if as_json:
        print_json(status | {"nodes": machines} if machines else status)
        return
    # By node. A lone machine has no name, and so its tables have no such column.
    statuses = {it["node_id"]: it["status"] for it in machines if "status" in it} or {"": status}
    node_header = "NODE" if machines else ""
    if runtimes := [(*_runtime_row(it), node) for node, each in statuses.items() for it in each["runtimes"]]:
        print_table(("MODEL", "ENGINE", "STATE", "REQUESTS", "RAM", "VRAM", "UNLOADS", node_header), runtimes)
    else:
        print("No model is loaded.")
    if queue := [(*_queue_row(it), node) for node, each in statuses.items() for it in each["queue"]]:
        print()
        print_table(("WAITING FOR", "REQUESTS", "WAITED", node_header), queue)
    notes = [(node, note) for node, each in statuses.items() for note in _notes(each)]
    for machine in machines:
        broken = (f'Model "{model}": {fault}' for model, fault in machine["broken"].items())
        notes += (
            (machine["node_id"] or machine["node_url"], it) for it in (machine["problem"], *broken) if it
        )
    if notes:
        print("", *(printable(f"{node}: {note}" if node else note) for node, note in notes), sep="\n")


@app.command()
def load(
    model: ModelArgument,
    unload: Annotated[list[str] | None, typer.Option(help="A lane to unload first, or all.")] = None,
    node: NodeOption = None,
    url: UrlOption = None,
    config: ConfigOption = None,
) -> None:
    """Load a model, and wait until it is ready."""
    client = ControlClient(url, config)
    try:
        client.post("load", {"model": model, "target": unload, "node_id": node})
    except UserError as error:
        raise UserError(f"{error}{_engine_output(client, model, node, str(error))}") from None
    print(f"{model} is loaded.")


@app.command()
def unload(
    model: Annotated[str | None, typer.Argument(help="A local model's ID.", show_default="all")] = None,
    target: Annotated[
        list[str] | None, typer.Option(help="Only this lane: text, image, embeddings, voice or music.")
    ] = None,
    node: NodeOption = None,
    url: UrlOption = None,
    config: ConfigOption = None,
) -> None:
    """Unload models once their running requests have ended, and cancel loads."""
    ControlClient(url, config).post("unload", {"model": model, "target": target, "node_id": node})
    print("Unloaded.")


@app.command()
def logs(
    model: ModelArgument,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing new lines, also after the gateway restarts.")
    ] = False,
    node: NodeOption = None,
    url: UrlOption = None,
    config: ConfigOption = None,
) -> None:
    """Print a model's engine output, also after a crash."""
    client = ControlClient(url, config)
    answer = client.get("logs", model=model, node_id=node or "")
    while True:
        if answer["lines"] and not node and (node := answer.get("node_id")):
            remark(f'From "{node}":')
        for line in answer["lines"]:
            print(printable(line), flush=True)
        after = answer["next"]
        if not follow:
            break
        answer = _more_output(client, model=model, after=after, node_id=node or "")
    if not after:
        remark(f"{model} has printed nothing since the gateway started.")


def _more_output(client: ControlClient, **query: str | int) -> Any:
    """Waits out a restart of the gateway or its node, and says so once."""
    is_interrupted = False
    while True:
        time.sleep(_FOLLOW_SECONDS)
        try:
            answer = client.get("logs", **query)
        except UserError as error:
            if not is_interrupted:
                remark(f"{error}\nWaiting for it. Press Ctrl+C to stop.")
            is_interrupted = True
        else:
            if is_interrupted:
                remark("Following again.")
            return answer


def _engine_output(client: ControlClient, model: str, node: str | None, failure: str) -> str:
    """The engine's last output lines, if the failure points to `modelyard logs`.

    Errors never include them.
    """
    lines = []
    if "`modelyard logs " in failure:
        with contextlib.suppress(UserError):  # not an admin, or it runs on another machine
            lines = client.get("logs", model=model, node_id=node or "")["lines"][-_LINES_OF_A_FAILED_LOAD:]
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


def _queue_row(waiting: dict[str, Any]) -> tuple[object, ...]:
    return waiting["model"], waiting["requests"], _span(waiting["waited_seconds"])


def _notes(status: dict[str, Any]) -> Iterator[str]:
    yield from (f"{it['model']} {it['kind']}: {it['message']}" for it in status.get("failures", ()))
    for each in status["transfers"]:
        progress = f": {_share(each['done'], each['total'])}" if each["total"] else ""
        yield f"{each['model']}: {each['step']}{progress}"
    memory = status["memory"]
    if memory["budget"]:
        yield f"Memory budget: {_share(memory['ram'] + memory['vram'], memory['budget'])} in use."
    yield from status["problems"]


def _span(seconds: float) -> str:
    return f"{seconds / 60:.0f}m" if seconds >= 120 else f"{seconds:.0f}s"


def _share(part: int, whole: int) -> str:
    return f"{readable_size(part)} of {readable_size(whole)}"
