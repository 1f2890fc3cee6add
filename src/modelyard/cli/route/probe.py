"""`modelyard route probe`."""

from pathlib import Path
from typing import Annotated

import typer

from modelyard.cli.options import USUAL_FILE, ConfigFile, JsonOption
from modelyard.cli.output import print_json
from modelyard.cli.route.rehearsal import with_router


def probe(
    probes: Annotated[
        Path, typer.Argument(help="A YAML file of requests and the decisions they should get.")
    ],
    config: ConfigFile = USUAL_FILE,
    as_json: JsonOption = False,
) -> None:
    """Run a probes file, and exit with 1 if any probe gets the wrong decision."""
    from dataclasses import asdict

    from modelyard.routing.probes import read_probes, run_probes

    wanted = read_probes(probes)
    results = with_router(config, lambda router: run_probes(router, wanted))
    misses = [each for each in results if not each.passed]
    notes = [each for each in results if each.passed and each.differences]
    passed = len(results) - len(misses)
    if as_json:
        lists = {"misses": list(map(asdict, misses)), "notes": list(map(asdict, notes))}
        print_json({"passed": passed, "total": len(results), **lists})
    else:
        for each in notes:
            print(f"note {each.id}: {'; '.join(each.differences)}")
        for each in misses:
            wrong = f"expected {each.expected or 'no decision'}, got {each.actual or 'no decision'}"
            print(f"MISS {each.id}: {'; '.join([wrong, *each.differences])}")
        print(f"{passed} of {len(results)} probes got the expected decision.")
    if misses:
        raise typer.Exit(1)
