"""`modelyard route probe`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modelyard.cli.options import USUAL_FILE, ConfigFile, JsonOption
from modelyard.cli.output import print_json
from modelyard.cli.route.rehearsal import with_router

if TYPE_CHECKING:
    from modelyard.routing.probes import ProbeResult


def probe(
    probes: Annotated[
        Path, typer.Argument(help="A YAML file of requests and the decisions they should get.")
    ],
    config: ConfigFile = USUAL_FILE,
    as_json: JsonOption = False,
) -> None:
    """Run a probes file, and exit with 1 if any probe gets the wrong decision."""
    from modelyard.routing.probes import precision_and_recall, read_probes, run_probes

    wanted = read_probes(probes)
    results = with_router(config, lambda router: run_probes(router, wanted))
    misses = [each for each in results if not each.passed]
    notes = [each for each in results if each.passed and each.differences]
    passed = len(results) - len(misses)
    if as_json:
        print_json(
            {
                "passed": passed,
                "total": len(results),
                "accuracy": passed / len(results),
                "decisions": precision_and_recall(results),
                "misses": list(map(_verdict, misses)),
                "notes": list(map(_verdict, notes)),
                "probes": [{**_verdict(each), "passed": each.passed, **each.scores} for each in results],
            }
        )
    else:
        for each in notes:
            print(f"note {each.id}: {'; '.join(each.differences)}")
        for each in misses:
            wrong = f"expected {each.expected or 'no decision'}, got {each.actual or 'no decision'}"
            print(f"MISS {each.id}: {'; '.join([wrong, *each.differences])}")
        print(f"{passed} of {len(results)} probes got the expected decision.")
    if misses:
        raise typer.Exit(1)


def _verdict(result: "ProbeResult") -> dict[str, object]:
    return {key: getattr(result, key) for key in ("id", "expected", "actual", "differences")}
