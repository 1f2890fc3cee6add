"""docs/reference is generated, complete and current."""

import re
from typing import get_args

import pytest

from docgen import environment, kcpps, providers
from docgen.markdown import anchor
from docgen.pages import COMMAND, FOLDER, pages, stale_pages, write_pages
from modelyard.config.json_schema import json_schema
from modelyard.protocols.quirks.kinds import Quirk
from modelyard.protocols.quirks.reasoning import Transport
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


def test_every_described_kcpps_key_is_in_the_source():
    folders = (ROOT / "src" / "modelyard" / name for name in ("kcpps", "local"))
    source = "".join(file.read_text("utf-8") for folder in folders for file in folder.rglob("*.py"))
    keys = {key for notes in kcpps.NOTES.values() for entry in notes for key in entry.split()}
    names = {key.rpartition(".")[2] for key in keys if not key.startswith(("K_", "llama_<"))}
    assert names - set(re.findall(r"\w+", source)) == set(), "Remove them from docgen/kcpps.toml."


@pytest.mark.parametrize(
    ("key", "flag"),
    [
        ("gpulayers", "--n-gpu-layers"),
        ("contextsize", "--ctx-size"),
        ("cache_ram", "--cache-ram"),
        ("sdvae", "--vae"),
        ("whispercpp_word_threshold", "--word-thold"),
    ],
)
def test_a_flag_is_found_however_the_source_adds_it(texts, key, flag):
    assert f"| `{key}` | `{flag}` |" in texts["kcpps.md"]


@pytest.mark.parametrize(("section", "names"), [("quirks", Quirk), ("transports", Transport)])
def test_every_quirk_and_transport_is_described(section, names):
    assert set(providers.DESCRIPTIONS[section]) == set(get_args(names)), "Edit docgen/providers.toml."
