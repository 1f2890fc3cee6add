import json

import huggingface_hub
import pytest

from modelyard.base.folders import state_folder
from modelyard.cluster.files.lacking import needed_elsewhere
from modelyard.config.load import load_config, load_config_text
from modelyard.local.assets.unused import find_unused
from modelyard.local.library.details import NoSuchModel, find_model
from modelyard.local.library.removal import plan_removal
from modelyard.local.weights.configs import ConfigFolder, ModelFiles
from modelyard.local.weights.getting.pull import pull_model
from tests.support.model_files import write_model, write_projector
from tests.support.tiny_llama import write_repository

NAME = "maker/Thing-GGUF"


@pytest.fixture(autouse=True)
def published(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "published"
    folder.mkdir()
    for quant in ("Q4_K_M", "Q8_0"):
        write_model(folder / f"thing-{quant}.gguf", {"general.name": quant})
    write_projector(folder / "mmproj-F16.gguf")
    hub.publish(NAME, folder)


def pull(reference=NAME, folder=None):
    files = pull_model(reference)
    return files, ConfigFolder.of(load_config(None, models_dir=folder).document).add(files)


def remove(name, config=None):
    config = config or load_config(None)
    return plan_removal(config, find_model(config, name), needed_elsewhere).carry_out()


def blobs(tmp_path):
    return len(list(tmp_path.glob("hub-cache/*/blobs/*")))


def test_a_shared_projector_goes_with_the_last_model_that_uses_it(tmp_path):
    (four, added), (eight, _) = pull(), pull(f"{NAME}:Q8_0")
    size = four.model.stat().st_size
    assert remove("thing") == size
    assert [it.exists() for it in (added.file, four.model, eight.model, eight.projector)] == [0, 0, 1, 1]
    remove(f"{NAME}:Q8_0")
    assert blobs(tmp_path) == 0
    assert pull()[0].model.exists()


def test_a_file_that_was_only_added_stays(tmp_path):
    file = tmp_path / "published" / "thing-Q8_0.gguf"
    ConfigFolder.of(load_config(None).document).add(ModelFiles("mine", file))
    assert (remove("mine"), file.exists()) == (0, True)
    with pytest.raises(NoSuchModel):
        remove("mine")


def test_what_another_program_downloaded_stays():
    huggingface_hub.hf_hub_download(NAME, "thing-Q4_K_M.gguf")
    files, _ = pull()
    remove("Thing")
    assert (files.model.exists(), files.projector.exists()) == (True, False)


@pytest.mark.parametrize("user", ["another folder", "a link", "a declared model", "a broken config"])
def test_weights_that_something_else_may_use_stay(user, tmp_path):
    (files, added), config = pull(), None
    if user == "another folder":
        pull(folder=tmp_path / "project")
    elif user == "a link":
        (tmp_path / "link.gguf").symlink_to(files.model)
        added.file.with_stem("other").write_text(json.dumps({"model_param": str(tmp_path / "link.gguf")}))
    elif user == "a declared model":
        command = ["sh", "-c", f"llama-server -m {files.model} --port ${{PORT}}"]
        config = load_config_text(json.dumps({"models": {"declared": {"other": {"command": command}}}}))
    else:
        added.file.with_stem("other").write_text("{")
    remove("Thing", config)
    assert (added.file.exists(), files.model.exists()) == (False, True)


def test_a_conversion_whose_config_was_deleted_is_pruned_with_its_source(hub, tmp_path):
    write_repository(tmp_path / "tiny")
    hub.publish("maker/tiny", tmp_path / "tiny")
    (files, added), document = pull("maker/tiny"), load_config(None).document
    assert list(find_unused(document)) == []
    added.file.unlink()
    unused = list(find_unused(document))
    assert {files.model.name, "model.safetensors"} <= {file.name for each in unused for file in each.sizes}
    assert all(each.delete() for each in unused)
    assert (files.model.exists(), blobs(tmp_path)) == (False, 0)


def test_what_the_first_release_pulled_is_freed_too():
    files, _ = pull()
    (state_folder() / "downloads.json").unlink()
    pull(f"{NAME}:Q8_0")
    remove("Thing")
    assert not files.model.exists()


def test_removing_one_model_leaves_other_orphans_to_prune():
    (orphan, added), _ = pull(), pull(f"{NAME}:Q8_0")
    added.file.unlink()
    remove("Thing-Q8_0")
    assert orphan.model.exists()
