"""What `route fit` and `route score` share: the outcomes argument, and the printed report."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modelyard.base.problems import UserError
from modelyard.cli.output import aligned, printable, remark

if TYPE_CHECKING:
    from modelyard.routing.learning.report import CurvePoint, GainReport
    from modelyard.routing.learning.table import OutcomeTable

OutcomesArgument = Annotated[
    Path, typer.Argument(metavar="OUTCOMES", help="Graded answers, as `route collect` writes them.")
]


def load_table(file: Path, models: list[str] | None = None) -> "OutcomeTable":
    from modelyard.routing.learning.outcomes import read_outcomes
    from modelyard.routing.learning.table import tabulate

    table = tabulate(read_outcomes(file), models or ())
    remark(*table.notes)
    return table


def refuse_to_overwrite(*files: Path | None) -> None:
    """Raises UserError if two of the files that a command reads and writes are the same."""
    paths = [file.resolve() for file in files if file]
    if twice := [path for path in paths if paths.count(path) > 1]:
        raise UserError(f"{twice[0]} is named twice, and would be overwritten. Choose another name.")


def write_picture(file: Path, report: "GainReport", config: "CurvePoint | None" = None) -> None:
    from modelyard.base.files import write_atomically
    from modelyard.routing.learning.charts import svg_chart

    write_atomically(file, svg_chart(report, config).encode())


def describe(report: "GainReport", config: "CurvePoint | None" = None) -> Iterator[str]:
    from modelyard.routing.learning.charts import text_chart

    models = [(it.name, f"{it.score:.3f}", per_thousand(it.dollars)) for it in report.models]
    yield from aligned([("MODEL", "SCORE", "COST OF 1,000"), *models])
    yield ""
    yield from map(printable, text_chart(report, config))
    yield f"\nOn {report.prompts:,} prompts, each predicted by a fit that had not seen it:"
    aims = [
        (
            f"{it.keep_quality:g}",
            f"{it.delivered.quality:.1%}",
            *(f"{cost:.0%}" for cost in (it.delivered.cost, it.learned_cost, it.random_cost, it.oracle_cost)),
        )
        for it in report.aims
    ]
    yield from aligned([("KEEP_QUALITY", "DELIVERS", "COSTS", "WITH NO MARGIN", "RANDOM", "ORACLE"), *aims])
    if report.apgr is not None:
        yield f"APGR is {report.apgr:.3f}, where random mixing has 0.500."
    if report.cost_counts_calls:
        yield printable(f"No model has a cost, so cost here is the share of calls to {report.best_model}.")


def per_thousand(dollars: float) -> str:
    return f"${dollars * 1000:,.3f}"
