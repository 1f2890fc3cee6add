"""`modelyard route score`."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modelyard.cli.options import USUAL_FILE, ConfigFile, JsonOption
from modelyard.cli.output import aligned, print_json, printable, remark
from modelyard.cli.route.curves import (
    OutcomesArgument,
    describe,
    load_table,
    per_thousand,
    refuse_to_overwrite,
    write_picture,
)
from modelyard.cli.route.rehearsal import with_router

if TYPE_CHECKING:
    from modelyard.routing.learning.scoring import ConfigScore


def score(
    outcomes: OutcomesArgument,
    config: ConfigFile = USUAL_FILE,
    model: Annotated[str | None, typer.Option("--model", "-m", help="The name to ask for.")] = None,
    keep_quality: Annotated[
        float, typer.Option(min=0, max=1, help="The share of quality that suggested thresholds keep.")
    ] = 0.99,
    picture: Annotated[Path | None, typer.Option(help="Where to write the curves, as SVG.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show the quality and cost of a config's routing on graded prompts, and suggest thresholds."""
    from modelyard.routing.learning.fitting import fit
    from modelyard.routing.learning.report import report_on
    from modelyard.routing.learning.scoring import make_choices, score_choices

    refuse_to_overwrite(outcomes, config, picture)
    table = load_table(outcomes)
    choices = with_router(config, lambda router: make_choices(router, table, model))
    remark(*(f"{count:,} prompts are left out: they {why}." for why, count in choices.unscored.most_common()))
    if choices.uses_learned:
        remark("This config has a fitted router. Only prompts that it was not fitted on score it fairly.")
    trials = fit(table).trials.part(choices.is_scored, range(len(table.models)))
    report = report_on(trials, table.models)
    scored = score_choices(choices, trials, table.models, keep_quality)
    if picture:
        write_picture(picture, report, scored.point)
    if as_json:
        print_json({"config": asdict(scored), "unscored": choices.unscored, **asdict(report)})
    else:
        own = _describe_config(scored, report.best_model, keep_quality)
        print(*describe(report, scored.point), *map(printable, [*report.warnings, "", *own]), sep="\n")


def _describe_config(scored: "ConfigScore", best: str, keep_quality: float) -> Iterator[str]:
    point = scored.point
    yield f"This config keeps {point.quality:.1%} of {best}'s quality, at {point.cost:.0%} of its cost."
    yield (
        f"At that cost, random mixing keeps {scored.random_quality:.1%}, "
        f"and a fitted router {scored.learned_quality:.1%}."
    )
    yield ""
    rows = [
        (
            *(it.name, f"{it.prompts:,}", f"{it.score:.3f}", f"{it.best_model_score:.3f}"),
            per_thousand(it.dollars),
            ", ".join(f"{name} {share:.0%}" for name, share in it.shares.items()),
        )
        for it in scored.decisions
    ]
    yield from aligned([("DECISION", "PROMPTS", "SCORE", "ON BEST MODEL", "COST OF 1,000", "MODELS"), *rows])
    if scored.thresholds:
        yield from (
            "",
            f"Suggested thresholds, each used alone, to keep {keep_quality * 100:g}% of the quality:",
        )
        rows = [
            (
                f"{it.signal} {'>' if it.is_above else '<'} {it.value:.12g}",
                *(it.strong, it.weak, f"{it.point.quality:.1%}", f"{it.point.cost:.0%}", f"{it.apgr:.2f}"),
            )
            for it in scored.thresholds
        ]
        yield from aligned([("IF", "THEN", "ELSE", "QUALITY", "COST", "APGR"), *rows])
    if scored.useless_signals:
        yield ""
        yield f"No useful threshold was found for: {', '.join(scored.useless_signals)}."
