"""docs/reference is generated, complete and current."""

import re

import pytest

from docgen import environment
from docgen.markdown import anchor
from docgen.pages import COMMAND, FOLDER, pages, stale_pages, write_pages
from modelyard.config.json_schema import json_schema
from tests.support.manual import ROOT

READ_VARIABLE = re.compile(
    r'(?:environ(?:\.get)?[(\[]|getenv\(|envvar=)"([A-Z_]+)"|"(MODELYARD_[A-Z_]*[A-Z])"'
)


@pytest.fixture(scope="module")
def texts():
    return pages()


def test_the_pages_are_current(texts):
    assert stale_pages(FOLDER, texts) == [], f"Run `{COMMAND}`, and commit docs/reference."


def test_edited_missing_and_leftover_pages_are_noticed_and_mended(tmp_path, texts):
    write_pages(tmp_path)
    (tmp_path / "commands.md").write_text("edited")
    (tmp_path / "routes.md").unlink()
    (tmp_path / "settings" / "old.md").write_text("left over")
    assert write_pages(tmp_path) == ["commands.md", "routes.md", "settings/old.md"]
    assert stale_pages(tmp_path, texts) == []


def test_every_setting_is_on_a_page(texts):
    rows = set(re.findall(r"^\| `(\S+)` \|.* \| (.*) \|$", "".join(texts.values()), re.MULTILINE))
    schema = json_schema()
    settings = {
        (key, setting["description"].replace("|", "\\|"))
        for section in (schema, *schema["$defs"].values())
        for key, setting in section.get("properties", {}).items()
    }
    assert settings - rows == set(), "A new top-level section needs a place in PAGES of docgen/shapes.py."


def test_no_two_headings_of_a_page_share_an_anchor(texts):
    for name, text in texts.items():
        anchors = [anchor(heading) for heading in re.findall(r"^#+ (.*)", text, re.MULTILINE)]
        assert sorted(anchors) == sorted(set(anchors)), name


def test_every_variable_that_the_source_reads_is_described():
    sources = (file.read_text("utf-8") for file in (ROOT / "src").rglob("*.py"))
    read = {"".join(groups) for source in sources for groups in READ_VARIABLE.findall(source)}
    described = {name for group in environment.VARIABLES.values() for key in group for name in key.split()}
    assert "MODELYARD_HOME" in read
    assert read - described - environment.NOT_FOR_USERS == set(), "Add them to docgen/environment.toml."
