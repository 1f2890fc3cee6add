"""Run the benchmarks, and write their tables and charts into benchmarks/README.md and the manual.

A page marks the place of each with `<!-- benchmark NAME -->` and `<!-- end -->`. After the name,
`, chart COLUMN...` also draws the first table, and `, table N` takes that table away from the other places.
"""

import argparse
import re
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness.chart import bar_chart, first_table
from benchmarks.harness.processes import ENDS_WITH_US

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "benchmarks" / "README.md", ROOT / "docs" / "performance.md", ROOT / "README.md"]
_PLACE = re.compile(
    r"(?P<start><!-- benchmark (?P<name>\w+)(?:, chart (?P<columns>[\d ]+)|, table (?P<table>\d+))? -->\n)"
    r"(?P<text>.*?)<!-- end -->",
    re.S,
)


def places(pages):
    return [place for page in pages for place in _PLACE.finditer(page.read_text())]


def write_section(name, output, pages=PAGES):
    """With no output, the tables stay as they are and only the charts are drawn."""
    tables = dict(enumerate((output or "").strip().split("\n\n"), 1))
    moved = {int(it["table"]) for it in places(pages) if it["name"] == name and it["table"]}

    def filled(place):
        if place["name"] != name:
            return place[0]
        if not output:
            text = place["text"].partition("![")[0].strip()
        elif place["table"]:
            text = tables[int(place["table"])]
        else:
            text = "\n\n".join(table for number, table in tables.items() if number not in moved)
        picture = ""
        if place["columns"]:
            chart = bar_chart(*first_table(text), map(int, place["columns"].split()))
            (pages[0].parent / "images" / f"{name}.svg").write_text(chart)
            picture = f"![The first table as bars](images/{name}.svg)\n"
        return f"{place['start']}\n{text}\n\n{picture}<!-- end -->"

    for page in pages:
        page.write_text(_PLACE.sub(filled, page.read_text()))


def run(name):
    """A benchmark's tables, or None if it failed."""
    began, command = time.monotonic(), [*ENDS_WITH_US, sys.executable, "-m", f"benchmarks.{name}"]
    print(name, flush=True)
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            output = process.stdout.read()
        except KeyboardInterrupt:
            process.wait(15)  # the terminal has interrupted it too, and it is deleting its files
            raise
    print(
        f"  {'failed after' if process.returncode else 'took'} {time.monotonic() - began:.0f} s", flush=True
    )
    return None if process.returncode else output


def main():
    names = list(dict.fromkeys(place["name"] for place in places(PAGES)))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--without", nargs="+", choices=names, default=[])
    parser.add_argument("--redraw", action="store_true", help="draw the charts from the tables as they stand")
    options = parser.parse_args()
    failed = []
    for name in (it for it in options.only if it not in options.without):
        if options.redraw:
            write_section(name, None)
        elif output := run(name):
            write_section(name, output)
        else:
            failed.append(name)
    if failed:
        sys.exit(f"These failed, and their tables are as they were: {' '.join(failed)}")


if __name__ == "__main__":
    main()
