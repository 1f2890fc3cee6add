import subprocess
import sys

from modelyard.config.load import load_config, load_config_text
from modelyard.kcpps.discovery import read_folders
from tests.support.model_files import write_model


def add(folder, *arguments):
    folder.mkdir(exist_ok=True)
    command = [sys.executable, "-m", "modelyard", "add", *arguments]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def served(config):
    return {
        name: each.file.parent for name, each in read_folders(config.document.models.folders).configs.items()
    }


def test_a_model_added_in_one_folder_is_served_from_another(tmp_path, home, monkeypatch):
    for name in ("a", "b"):
        write_model(tmp_path / f"{name}.gguf")
    project = tmp_path / "project"
    (project / "kcpps").mkdir(parents=True)
    add(tmp_path / "elsewhere", tmp_path / "a.gguf")
    add(project, tmp_path / "b.gguf")
    assert not (tmp_path / "elsewhere" / "kcpps").exists()
    monkeypatch.chdir(project)
    assert served(load_config(None)) == {"a": home / "kcpps", "b": project / "kcpps"}
    assert served(load_config_text("models: {use_store: false}")) == {"b": project / "kcpps"}


def test_a_named_folder_is_written_to_and_hides_the_stores_model_of_the_same_id(tmp_path, home):
    write_model(tmp_path / "a.gguf")
    add(tmp_path, "a.gguf")
    add(tmp_path, "a.gguf", "--models", "named")
    assert (home / "kcpps" / "a.kcpps").exists()
    assert served(load_config(None, models_dir=tmp_path / "named")) == {"a": tmp_path / "named"}
