import os
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import pytest

from modelyard.base.problems import UserError
from modelyard.base.progress import silent
from modelyard.kcpps.reading import read_kcpps
from modelyard.local.assets.index import HashIndex
from modelyard.local.assets.needs import needs_of, with_paths
from modelyard.local.assets.resolver import Resolver
from modelyard.local.assets.unused import find_unused
from tests.support.portable import by_hash, document_with, put
from tests.support.stand_ins import write_kcpps


@pytest.fixture
def document(tmp_path):
    return document_with(tmp_path, shared_dir="shared", file_roots=["roots"])


@pytest.fixture
def fetch(tmp_path, document, hub):
    def fetch(name):
        """Gives the config, and the link that its engine would get."""
        file = write_kcpps(tmp_path / "kcpps", name, **by_hash(name.encode(), f"{name}.gguf", hub=hub))
        (need,) = needs_of(read_kcpps(file), document, "llama_sdcpp", ["text"])
        Resolver(document, HashIndex(), tuple).resolve(need, silent)
        return file, with_paths(read_kcpps(file), document).model_for("text").path

    return fetch


def names(unused):
    return [file.name for each in unused for file in each.sizes]


def test_only_downloads_that_nothing_names_are_listed_and_deleted(tmp_path, document, fetch):
    own = put(tmp_path / "roots" / "own.gguf", b"own")
    fetched = {name: fetch(name) for name in ("kept", "gone", "own", "by-link", "by-path")}
    links = {name: link for name, (_, link) in fetched.items()}
    for name in ("gone", "own"):
        fetched[name][0].unlink()
    write_kcpps(tmp_path / "kcpps", "by-link", model_param=links["by-link"])
    write_kcpps(tmp_path / "kcpps", "by-path", model_param=(by_path := links["by-path"].resolve()))
    gone = links["gone"].resolve()

    unused = list(find_unused(document))
    assert (names(unused), gone.exists()) == (["gone.gguf"], True)
    assert (all(each.delete() for each in unused), gone.exists()) == (True, False)
    left = (links["kept"], links["by-link"], by_path, own)
    assert [it.read_text() for it in left] == ["kept", "by-link", "by-path", "own"]
    assert list(find_unused(document)) == []


def test_the_command_deletes_only_when_told(tmp_path, fetch):
    file, link = fetch("old")
    file.unlink()
    download = link.resolve()
    command = [sys.executable, "-m", "modelyard", "prune", "-c", tmp_path / "config.yaml"]
    for options, stays in (([], True), (["--delete"], False)):
        listing = subprocess.check_output([*command, *options], text=True)
        assert (str(download) in listing, download.exists()) == (True, stays)


def test_a_download_under_way_stays(document, fetch):
    file, link = fetch("busy")
    file.unlink()
    download = link.resolve()
    with filelock.FileLock(download.parent.with_suffix(".lock")):
        assert (next(find_unused(document)).delete(), download.exists()) == (False, True)


def test_nothing_is_judged_without_all_the_configs(tmp_path, document, fetch):
    with pytest.raises(UserError, match="There is no folder"):
        list(find_unused(document_with(tmp_path, config_dir="misspelt")))
    file, _ = fetch("cut")
    file.write_text(file.read_text()[:-5])
    with pytest.raises(UserError, match="Mend or remove it first"):
        list(find_unused(document))


def test_a_folder_that_cannot_be_listed_is_not_taken_for_an_empty_one(document, fetch, monkeypatch):
    def scandir(folder):
        return real(folder) if folder != document.models.config_dir else os.close(-1)

    fetch("kept")
    real = os.scandir
    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(UserError, match="cannot be listed"):
        list(find_unused(document))


def test_the_configs_of_every_folder_that_used_the_downloads_count(tmp_path, document, fetch):
    file, _ = fetch("theirs")
    other = put(tmp_path / "other" / file.name, file.read_bytes())
    (need,) = needs_of(read_kcpps(other), document, "llama_sdcpp", ["text"])
    Resolver(document, HashIndex(), tuple).resolve(need, silent, is_quick=True)
    file.unlink()
    assert list(find_unused(document)) == []
    shutil.rmtree(other.parent)
    with pytest.raises(UserError, match="that folder is missing") as refusal:
        list(find_unused(document))
    Path(str(refusal.value).partition(", delete ")[2].removesuffix(".")).unlink()
    assert names(find_unused(document)) == ["theirs.gguf"]


@pytest.mark.parametrize("way", ["flag", "env", "override", "config", "own link"])
def test_a_download_stays_however_its_link_is_named(tmp_path, fetch, way):
    file, link = fetch("used")
    file.unlink()
    command, models = ["serve", "${PORT}"], {}
    if way == "flag":
        models["declared"] = {"m": {"command": [*command, f"--model={link}"]}}
    elif way == "env":
        models["declared"] = {"m": {"command": command, "env": {"MODEL": link}}}
    elif way == "override":
        models["overrides"] = {"m": {"extra_args": ["--lora", link]}}
    elif way == "config":
        write_kcpps(tmp_path / "kcpps", "m", model_param="m.gguf", llama_control_vector=link)
    else:
        (tmp_path / "mine.gguf").symlink_to(link)
        write_kcpps(tmp_path / "kcpps", "m", model_param=tmp_path / "mine.gguf")
    assert list(find_unused(document_with(tmp_path, shared_dir="shared", **models))) == []
