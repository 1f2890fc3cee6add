"""The README, the pages and the examples, as a reader's browser would parse them."""

from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "examples" / "README.md",
    ROOT / "benchmarks" / "README.md",
    ROOT / "fitting" / "README.md",
    *sorted(ROOT.glob("docs/**/*.md")),
]
EXAMPLES = sorted(ROOT.glob("examples/*.yaml"))


def name_of(file):
    return file.relative_to(ROOT).as_posix()


@cache
def blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def spans(page, kind):
    return [span for block in blocks(page) for span in block.children or () if span.type == kind]


def fences(page, *languages):
    return [it for it in blocks(page) if it.type == "fence" and it.info.partition(" ")[0] in languages]


def links(page):
    images = [it.attrs["src"] for it in spans(page, "image")]
    return [it.attrs["href"] for it in spans(page, "link_open")] + images
