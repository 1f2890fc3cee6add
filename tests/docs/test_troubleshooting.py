"""Each message that the troubleshooting page quotes is one that the product gives."""

import ast

import pytest

from tests.support.manual import ROOT, blocks

GAP = "…"


def quotations(page):
    tokens = blocks(page)
    return [tokens[at + 2].content for at, it in enumerate(tokens) if it.type == "blockquote_open"]


def texts_in(source):
    """Its strings, with a gap for each value that is filled in."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.JoinedStr):
            yield "".join(it.value if isinstance(it, ast.Constant) else GAP for it in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


@pytest.fixture(scope="module")
def messages():
    files = (ROOT / "src" / "modelyard").rglob("*.py")
    return "\0".join(text for file in files for text in texts_in(file.read_text("utf-8")))


def test_every_quoted_message_is_in_the_source(messages):
    quoted = quotations(ROOT / "docs" / "troubleshooting.md")
    assert quoted
    assert [it for it in quoted if it not in messages] == []


def test_a_message_is_read_whole_and_without_comments():
    source = 'f"{place} is " "in use."  # is free.'
    assert max(texts_in(source), key=len) == "… is in use."
