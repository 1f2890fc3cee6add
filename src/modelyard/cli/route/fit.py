"""`modelyard route fit`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from modelyard.cli.options import JsonOption
from modelyard.cli.output import print_json, printable
from modelyard.cli.route.curves import (
    OutcomesArgument,
    describe,
    load_table,
    refuse_to_overwrite,
    write_picture,
)


def fit(
    outcomes: OutcomesArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to write the fitted router.")] = Path(
        "router.safetensors"
    ),
    picture: Annotated[
        Path | None, typer.Option(help="Where to write the curves, as SVG.", show_default="beside the router")
    ] = None,
    model: Annotated[
        list[str] | None, typer.Option("--model", "-m", help="Fit only this model. Repeat it.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Learn which model is worth its cost for a prompt, and show what that would save."""
    from modelyard.routing.learning import fitting
    from modelyard.routing.learning.fitted import write_router
    from modelyard.routing.learning.report import report_on

    picture = picture or output.parent / f"{output.stem}.svg"
    refuse_to_overwrite(outcomes, output, picture)
    router = fitting.fit(load_table(outcomes, model))
    report = report_on(router.trials.among(range(len(router.models))), router.models)
    write_router(router, output)
    write_picture(picture, report)
    if as_json:
        print_json({"file": str(output), "picture": str(picture), **asdict(report)})
        return
    print(*describe(report), "", *map(printable, report.warnings), sep="\n")
    names, file = json.dumps([each.name for each in report.models]), json.dumps(str(output.absolute()))
    print(f"Wrote {output} and {picture}. To route by it, add this to the config:")
    print(f"  model_groups: {{smart: {{models: {names}, learned: {file}}}}}")
