"""`modelyard route preview`."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from modelyard.base.problems import UserError
from modelyard.cli.options import USUAL_FILE, ConfigFile, JsonOption
from modelyard.cli.output import aligned
from modelyard.cli.route.rehearsal import with_router

if TYPE_CHECKING:
    from modelyard.routing.explain import Preview


def preview(
    text: Annotated[str | None, typer.Argument(help="The user's message.")] = None,
    config: ConfigFile = USUAL_FILE,
    request: Annotated[
        typer.FileBinaryRead | None, typer.Option(help="A Chat Completions body in a JSON file; - for stdin.")
    ] = None,
    model: Annotated[str | None, typer.Option("--model", "-m", help="The name to ask for.")] = None,
    user: Annotated[str | None, typer.Option(help="The caller, for authz signals.")] = None,
    group: Annotated[list[str] | None, typer.Option(help="One of the caller's groups.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show each signal's value, why each decision won or lost, and why each model was kept or dropped."""
    from modelyard.protocols.call import Caller
    from modelyard.routing import explain

    if (text is None) == (request is None):
        raise UserError("Give either a message or --request FILE.")
    try:
        body = json.load(request) if request else {"text": text}
    except ValueError as error:
        raise UserError(f"The request is not valid JSON: {error}.") from error
    if not isinstance(body, dict):
        raise UserError('The request must be a JSON object, such as {"model": "auto", "messages": [...]}.')
    body |= {"model": model} if model else {}
    caller = Caller(user=user, groups=frozenset(group or ()))
    seen = with_router(config, lambda router: explain.preview(router, body, caller))
    print(json.dumps(seen, indent=2) if as_json else "\n".join(_describe(seen)))
    if seen["error"]:
        raise typer.Exit(1)


def _describe(seen: Preview) -> Iterator[str]:
    if seen["recipe"] is not None:
        algorithm = seen["decision_result"]["algorithm"]
        yield f"Recipe:   {seen['recipe']}"
        yield f"Decision: {seen['routing_decision']} ({algorithm})" if algorithm else "Decision: none matched"
    yield f"Model:    {seen['selected_model'] or 'none'}"
    if seen["error"]:
        yield f"Refused:  {seen['error']['status']} {seen['error']['code']}: {seen['error']['message']}"
    yield from _table("Signals", [_signal_row(each) for each in seen.get("signals", ())])
    yield from _table(
        "Scores", [(name, _number(it) or "unknown") for name, it in seen.get("scores", {}).items()]
    )
    decisions = [
        (it["outcome"].replace("_", " "), it["name"], it["reason"]) for it in seen.get("decisions", ())
    ]
    yield from _table("Decisions", decisions)
    yield from _table(
        "Candidates",
        [
            ("kept" if it["kept"] else "dropped", it["model"], _number(it["score"], "score "), it["reason"])
            for it in seen["candidates"]
        ],
    )


def _signal_row(signal: dict[str, Any]) -> tuple[str, ...]:
    state = "matched" if signal["matched"] else "unknown" if signal["error"] else "-"
    numbers = _number(signal["value"], "value "), _number(signal["confidence"], "confidence ")
    return state, f"{signal['type']}:{signal['name']}", *numbers, signal["error"] or ""


def _number(value: float | None, label: str = "") -> str:
    return "" if value is None else f"{label}{round(value, 3):.12g}"


def _table(title: str, rows: Sequence[Sequence[str]]) -> Iterator[str]:
    if rows:
        yield f"\n{title}"
        yield from (f"  {line}" for line in aligned(rows))
