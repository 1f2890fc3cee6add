"""Comments stay with their own item, whatever happens to its list."""

from itertools import permutations

import pytest

from modelyard.config.editing.pairing import as_edited
from modelyard.config.editing.patching import patch

STYLES = {
    "block": ("list:\n{}end: 1\n", "  # above X\n  - url: X  # beside X\n    weight: 1\n    # below X\n"),
    "unindented": ("list:\n{}end: 1\n", "# above X\n- {url: X, weight: 1}  # beside X\n"),
    "flow": ("list: [\n{}]\nend: 1\n", "  # above X\n  {url: X, weight: 1},  # beside X\n"),
}
ORDERS = ["".join(each) for size in (1, 2, 3) for each in permutations("ABC", size)]


def written(style, order):
    frame, item = STYLES[style]
    return frame.format("".join(item.replace("X", name) for name in order))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("style", STYLES)
def test_items_that_are_removed_moved_and_edited_take_their_comments_along(style, newline):
    for order in ORDERS:
        wanted = {"list": [{"url": name, "weight": 2} for name in order], "end": 1}
        expected = written(style, order).replace("weight: 1", "weight: 2")
        assert patch(written(style, "ABC").replace("\n", newline), wanted) == expected.replace("\n", newline)


@pytest.mark.parametrize("style", STYLES)
def test_an_item_that_says_where_it_was_keeps_its_comments_though_it_is_wholly_changed(style):
    wanted = as_edited({"list": [{"url": "Z", "weight": 1, "$was": 1}], "end": 1})
    assert patch(written(style, "AB"), wanted) == written(style, "B").replace("url: B", "url: Z")


def test_a_new_item_inherits_no_comment_and_takes_none_from_its_neighbour():
    text = written("block", "AB")
    wanted = as_edited({"list": [{"url": "A", "weight": 1}, {"weight": 1, "$was": -1}], "end": 1})
    assert patch(text, wanted) == written("block", "A").replace("end:", "  - weight: 1\nend:")
    wanted = {"list": [{"url": "A", "weight": 1}, {"url": "B", "weight": 1}, "new"], "end": 1}
    assert patch(text, wanted) == text.replace("end:", "  - new\nend:")


def test_a_flow_list_without_a_last_comma_gets_its_commas_right():
    text = "list: [\n  a,  # first\n  b  # second\n]\n"
    assert patch(text, {"list": ["b", "a"]}) == "list: [\n  b,  # second\n  a  # first\n]\n"
    assert patch(text, {"list": ["a"]}) == "list: [\n  a  # first\n]\n"


def test_a_heading_that_stands_apart_outlives_its_neighbours():
    text = "list:\n  - a\n\n  # heading\n\n  - b\n  - c\n"
    assert patch(text, {"list": ["a", "c"]}) == text.replace("  - b\n", "")


def test_a_mappings_entry_is_renamed_or_removed_with_its_comments():
    text = "groups:\n  # about a\n  a: {x: 1}\n  # about b\n  b:\n    x: 2  # why\n"
    assert patch(text, {"groups": {"a": {"x": 1}, "c": {"x": 2}}}) == text.replace("b:", "c:")
    assert patch(text, {"groups": {"b": {"x": 2}}}) == "groups:\n  # about b\n  b:\n    x: 2  # why\n"
