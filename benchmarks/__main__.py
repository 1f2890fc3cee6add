"""Run the benchmarks, and write their tables and charts into benchmarks/README.md.

The page marks the place of each with `<!-- benchmark NAME, chart COLUMN... -->` and `<!-- end -->`.
The README may mark a place too.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.harness.chart import bar_chart, first_table

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "benchmarks" / "README.md"
_PLACE = re.compile(r"(<!-- benchmark (\w+)(?:, chart ([\d ]+))? -->\n)(.*?)(<!-- end -->)", re.S)


def write_section(name, output):
    def filled(place):
        if place[2] != name:
            return place[0]
        tables, picture = (output or place[4]).partition("![")[0].strip(), ""
        if place[3]:
            chart = bar_chart(*first_table(tables), map(int, place[3].split()))
            (PAGE.parent / "images" / f"{name}.svg").write_text(chart)
            picture = f"![The first table as bars](images/{name}.svg)\n"
        return f"{place[1]}\n{tables}\n\n{picture}{place[5]}"

    for page in (PAGE, ROOT / "README.md"):
        page.write_text(_PLACE.sub(filled, page.read_text()))


def main():
    names = [place[2] for place in _PLACE.finditer(PAGE.read_text())]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--redraw", action="store_true", help="draw the charts from the tables as they stand")
    options = parser.parse_args()
    for name in options.only:
        print(name, flush=True)
        command = [sys.executable, "-m", f"benchmarks.{name}"]
        write_section(name, None if options.redraw else subprocess.check_output(command, cwd=ROOT, text=True))


if __name__ == "__main__":
    main()
