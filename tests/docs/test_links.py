import re
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest

from tests.support.manual import EXAMPLES, PAGES, ROOT, blocks, links, name_of


def anchors(page):
    """As GitHub makes them from headings."""
    titles = [title.content for start, title in pairwise(blocks(page)) if start.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def is_broken(page, link):
    parts = urlsplit(link)
    if parts.scheme:
        return False
    target = (page.parent / unquote(parts.path)).resolve() if parts.path else page
    return not target.exists() or (bool(parts.fragment) and parts.fragment not in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_relative_links_and_anchors_resolve(page):
    assert [link for link in links(page) if is_broken(page, link)] == []


@pytest.mark.parametrize("link", ["docs/none.md", "#none", "docs/routing/decisions.md#none"])
def test_a_broken_link_is_noticed(link):
    assert is_broken(ROOT / "README.md", link)


def test_every_page_and_example_is_in_a_table_of_contents():
    listed = {
        (page.parent / link).resolve() for page in PAGES if page.name == "README.md" for link in links(page)
    }
    assert {*PAGES, *EXAMPLES} - listed == {ROOT / "README.md"}
