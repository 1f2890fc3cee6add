"""`modelyard tune`."""

from typing import TYPE_CHECKING, Annotated

import typer

from modelyard.base.problems import UserError, did_you_mean
from modelyard.cli.models.loading import ModelArgument
from modelyard.cli.options import ConfigOption, JsonOption, ModelsOption
from modelyard.cli.output import print_json, print_table, remark

if TYPE_CHECKING:
    from modelyard.config.specs import Config
    from modelyard.local.catalog import Entry
    from modelyard.local.tuning.search import TuningResult

app = typer.Typer()


@app.command()
def tune(
    model: ModelArgument,
    seconds: Annotated[int, typer.Option(min=1, help="The time limit.")] = 180,
    reset: Annotated[bool, typer.Option("--reset", help="Forget what tuning found.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    models: ModelsOption = None,
) -> None:
    """Find the fastest settings for a model on this machine, and keep them."""
    import asyncio
    import contextlib
    import dataclasses

    from modelyard.config.load import load_config
    from modelyard.local.processes.workspace import Workspace
    from modelyard.local.tuning.search import WORKS
    from modelyard.local.tuning.tuner import Tuner

    entry = _find(model, load_config(config, models_dir=models))
    with contextlib.closing(Workspace()) as workspace:
        tuner = Tuner(entry, workspace)
        if reset:
            tuner.forget()
            print(f"{model} has the default settings from its next load.")
            return
        remark(f"Tuning {model} for up to {seconds}s. Other work on this machine blurs the result.")
        if tuner.users_settings:
            remark(f"Left as you set them: {', '.join(tuner.users_settings)}.")
        outcome = asyncio.run(tuner.tune(seconds, remark))
    if outcome.untried:
        remark(f"There was no time for all of: {', '.join(outcome.untried)}. --seconds gives more.")
    if as_json:
        fields = dataclasses.asdict(outcome)
        print_json(
            fields | {side: {work: fields[side][work] for work in WORKS} for side in ("before", "after")}
        )
    else:
        _show(model, outcome)


def _find(model: str, config: "Config") -> "Entry":
    from modelyard.local.catalog import Catalog, read_catalog
    from modelyard.local.survey import default_family

    catalog = read_catalog(config, default_family(config.document)[0], Catalog(), is_new_config=True)
    if model in catalog.invalid:
        raise catalog.invalid[model]
    if model not in catalog.names:
        hint = did_you_mean(model, catalog.names, "Name another folder with --models.")
        raise UserError(f'There is no model "{model}" in {config.document.models.folder_for_new()}. {hint}')
    return catalog.names[model]


def _show(model: str, outcome: "TuningResult") -> None:
    rows = ((label, f"{old:.1f}", f"{new:.1f}", f"{new / old:.2f}x") for label, old, new in outcome.speeds)
    print_table(("TOKENS A SECOND", "BEFORE", "AFTER", "GAIN"), rows)
    if changes := outcome.changes:
        print(f"\nKept for this machine and build: {', '.join(changes)}.")
        print(f"They apply from the next load of {model}.")
    else:
        print("\nNothing that was tried is faster, so the settings stay as they are.")
