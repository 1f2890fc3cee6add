import hashlib
import json
import struct

import pytest
from typer.testing import CliRunner

from modelyard.base.problems import UserError
from modelyard.cli.main import app
from modelyard.kcpps.discovery import read_folders
from modelyard.local.machine.hardware import Hardware
from modelyard.local.weights.configs import ConfigFolder, ModelFiles
from modelyard.local.weights.getting.pull import pull_model
from modelyard.local.weights.scan import scan_path
from tests.support.model_files import write_embedding_model, write_gguf, write_model, write_projector


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    return lambda *words: CliRunner().invoke(app, ["add", *map(str, words)], catch_exceptions=False).output


def configs(folder):
    listing = read_folders([folder / "kcpps", folder / "home" / "kcpps"])
    assert not listing.problems
    return listing.configs


def test_each_kind_of_model_in_a_folder_gets_its_config(run, tmp_path):
    files = tmp_path / "my modèles"
    write_model(files / "big" / "big-00001-of-00002.gguf", {"llama.context_length": 2048})
    write_gguf(files / "big" / "big-00002-of-00002.gguf", "llama", {})
    write_embedding_model(files / "embed.GGUF")
    write_embedding_model(files / "rerank.gguf", {"cls.output.weight": 8})
    write_gguf(files / "flux.gguf", "flux", {})
    (files / "ggml-base.en.bin").write_bytes(b"lmgg" + struct.pack("<ii", 51864, 1500))
    (files / "pytorch_model.bin").write_bytes(b"PK")
    (files / "cut.gguf").write_bytes(b"GGUF\3")
    (files / "loop").symlink_to(files)
    output, found = run("my modèles"), configs(tmp_path)
    assert {name: set(config.tasks) for name, config in found.items()} == {
        "big": {"text"},
        "embed": {"embeddings"},
        "rerank": {"embeddings"},
        "whisper-base.en": {"transcription"},
    }
    assert found["big"].raw["model_param"] == str(files / "big" / "big-00001-of-00002.gguf")
    assert (found["big"].context_size, found["embed"].raw["embeddingsmaxctx"]) == (2048, 512)
    assert (found["rerank"].raw["pooling"], found["embed"].run_embed_separate) == ("rank", True)
    assert "cut.gguf is incomplete" in output
    assert "flux.gguf is not a chat or embedding model" in output


def test_the_users_own_configs_are_never_touched(run, tmp_path):
    write_model(tmp_path / "a.gguf")
    write_model(tmp_path / "b.gguf")
    (tmp_path / "kcpps").mkdir()
    theirs = {"tuned.kcpps": '{"model": ["../a.gguf"]}', "B.KCPPS": "not even JSON"}
    for name, content in theirs.items():
        (tmp_path / "kcpps" / name).write_text(content)
    assert "tuned (chat): already in" in run("a.gguf", "b.gguf")
    assert "b-Q4_K_M (chat): already in" in run("b.gguf")
    after = {file.name: file.read_text() for file in (tmp_path / "kcpps").iterdir()}
    assert after == {**theirs, "b-Q4_K_M.kcpps": after["b-Q4_K_M.kcpps"]}


def test_the_folder_comes_from_the_document_and_the_name_stays_inside_it(run, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "c.yaml").write_text("models: {config_dir: kcpps}\nbackend: {mode: vllm}")
    model, projector = write_model(tmp_path / "blob"), write_projector(tmp_path / "eyes")
    run(model, "--config", "site/c.yaml", "--name", "../a,b:c", "--mmproj", projector)
    config = configs(tmp_path / "site")["-a-b-c"]
    assert (config.backend_mode, config.raw["mmproj"]) == ("llama_sdcpp", str(projector))


@pytest.mark.parametrize(
    ("models", "projectors", "pairs"),
    [
        ("a-Q4_0 a-Q8_0", "mmproj-F32 mmproj-F16", {"a-Q4_0": "mmproj-F16", "a-Q8_0": "mmproj-F16"}),
        ("Q8_0/a-Q8_0", "mmproj-model-f16", {"a-Q8_0": "mmproj-model-f16"}),
        ("gemma-4b-it.Q4_0 other", "gemma-4b.mmproj-f16", {"gemma-4b-it.Q4_0": "gemma-4b.mmproj-f16"}),
        ("a b", "mmproj-F16", {}),
        ("a", "mmproj-other-F16", {}),
    ],
)
def test_a_projector_is_paired_only_beyond_doubt(tmp_path, models, projectors, pairs):
    files = [write_model(tmp_path / "m" / f"{name}.gguf") for name in models.split()]
    for name in projectors.split():
        write_projector(tmp_path / "m" / f"{name}.gguf")
    whole = scan_path(tmp_path / "m")
    assert {each.name: each.projector.stem for each in whole.models if each.projector} == pairs
    assert bool(whole.skipped) == (not pairs)
    assert {scan_path(file).models[0].projector for file in files} == {m.projector for m in whole.models}


def test_a_nameless_projector_goes_with_the_only_model_of_its_width(tmp_path):
    write_model(tmp_path / "wide.gguf")
    write_model(tmp_path / "narrow.gguf", {"llama.embedding_length": 2048})
    write_projector(tmp_path / "mmproj.gguf", 2048)
    assert [each.name for each in scan_path(tmp_path).models if each.projector] == ["narrow"]


def test_what_may_disappoint_is_said(tmp_path):
    model = write_model(tmp_path / "m.gguf", {"tokenizer.chat_template": None})
    added = ConfigFolder(tmp_path, hardware=Hardware(2**28, 0)).add(ModelFiles("m", model))
    assert [note[:18] for note in added.notes] == ["It needs more than", "It has no chat tem"]


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Puts a model in Ollama's folder."""

    def store(tag, **layers):
        listed = []
        for kind, content in layers.items():
            digest = hashlib.sha256(content).hexdigest()
            (tmp_path / "o" / "blobs" / f"sha256-{digest}").write_bytes(content)
            listed.append({"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}"})
        manifest = tmp_path / "o" / "manifests" / "registry.ollama.ai" / tag
        manifest.parent.mkdir(parents=True, exist_ok=True)
        manifest.write_text(json.dumps({"layers": listed or None}))

    (tmp_path / "o" / "blobs").mkdir(parents=True)
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "o"))
    return store


def test_ollama_models_keep_their_names_projectors_and_parameters(run, store, tmp_path):
    parameters = b'{"num_ctx": 3000, "temperature": 0.2, "num_thread": 1, "use_mmap": false}'
    projector = write_projector(tmp_path / "p").read_bytes()
    store(
        "library/llava/7b",
        model=write_model(tmp_path / "m").read_bytes(),
        projector=projector,
        params=parameters,
    )
    store("library/pirate/latest", model=(tmp_path / "m").read_bytes(), system=b"Talk like a pirate.")
    store("me/embed/latest", model=write_embedding_model(tmp_path / "e").read_bytes())
    store("library/huge/cloud")
    store("library/odd/latest", model=(tmp_path / "m").read_bytes(), params=b'{"top_k": "many"}')
    said = run("--from", "ollama")
    assert "huge:cloud has no GGUF" in said and "not carried over: use_mmap." in said
    assert "odd:latest cannot be read" in said and "top_k" in said
    assert "wrote" not in run("--from", "ollama")
    found = configs(tmp_path)
    assert list(found) == ["llava:7b", "me/embed", "pirate"]
    assert [each.system_prompt for each in found.values()] == ["", "", "Talk like a pirate."]
    assert (found["llava:7b"].context_size, found["llava:7b"].gendefaults) == (3000, {"temperature": 0.2})
    assert found["llava:7b"].asset("mmproj").path.read_bytes() == projector


def test_a_name_follows_its_model_once_ollama_has_replaced_the_weights(run, store, tmp_path):
    old, new = (write_model(tmp_path / each, {"general.name": each}).read_bytes() for each in ("old", "new"))
    store("library/m/8b", model=old)
    run("--from", "ollama")
    first = configs(tmp_path)["m:8b"]
    saved = first.file.read_text()
    store("library/m/8b", model=new)
    first.model_for("text").path.unlink()
    assert "set aside" in run("--from", "ollama")
    found = {name: each.model_for("text").path.read_bytes() for name, each in configs(tmp_path).items()}
    assert found == {"m:8b": new}
    assert first.file.with_suffix(".kcpps.removed").read_text() == saved


def test_a_prompt_that_changed_in_ollama_is_reported_and_not_taken(run, store, tmp_path):
    weights = write_model(tmp_path / "m").read_bytes()
    store("library/m/8b", model=weights, system=b"Old", params=b'{"stop": ["x"], "temperature": 1}')
    assert "keeps its own" not in run("--from", "ollama") + run("--from", "ollama")
    store("library/m/8b", model=weights, system=b"New")
    assert "It keeps its own router_system_prompt." in run("--from", "ollama")
    assert configs(tmp_path)["m:8b"].system_prompt == "Old"


def test_ollamas_folder_can_be_named_at_either_level(run, store, tmp_path):
    store("library/m/8b", model=write_model(tmp_path / "m").read_bytes())
    (home := tmp_path / "mes données").mkdir()
    (tmp_path / "o").rename(home / "models")
    with pytest.raises(UserError, match="add `--from ollama`"):
        run(home)
    assert "m:8b (chat" in run("--from", "ollama", home)
    assert "already in" in run("--from", "ollama", home / "models")


def test_lm_studio_is_found_where_its_settings_say(run, tmp_path):
    write_model(tmp_path / ".lmstudio" / "models" / "maker" / "usual" / "ggml-model-q4_0.gguf")
    write_model(tmp_path / "disk" / "maker" / "repo" / "moved.gguf")
    run("--from", "lmstudio")
    (tmp_path / ".lmstudio" / "settings.json").write_text(
        json.dumps({"downloadsFolder": str(tmp_path / "disk")})
    )
    run("--from", "lmstudio")
    assert list(configs(tmp_path)) == ["moved", "usual-Q4_0"]


def test_a_file_in_two_commits_of_the_hub_cache_is_added_once(run, hub, tmp_path):
    for readme in (b"first", b"second"):
        hub.repositories["a/Thing"] = {
            "model.gguf": write_model(tmp_path / "m").read_bytes(),
            "README": readme,
        }
        pull_model("a/Thing", update=True)
    run("--from", "hf")
    assert [(name, each.model_for("text").name) for name, each in configs(tmp_path).items()] == [
        ("Thing", "model.gguf")
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Name a file or a folder"),
        ("absent.gguf", "There is no file or folder"),
        ("empty", "No GGUF"),
        ("two/mmproj.gguf", "is a projector"),
        ("two --name x", "for one model"),
        ("two/a.gguf --mmproj two/b.gguf", "b.gguf is not a projector"),
        ("--from jan", "Choose one of: ollama, lmstudio, hf"),
        ("--from lmstudio", "No lmstudio folder"),
    ],
)
def test_mistakes_are_explained_and_write_nothing(run, tmp_path, words, message):
    (tmp_path / "empty").mkdir()
    write_model(tmp_path / "two" / "a.gguf")
    write_model(tmp_path / "two" / "b.gguf")
    write_projector(tmp_path / "two" / "mmproj.gguf")
    with pytest.raises(UserError, match=message):
        run(*words.split())
    assert not configs(tmp_path)


def test_a_context_can_be_chosen_also_for_a_model_that_has_a_config(run, tmp_path):
    write_model(tmp_path / "m.gguf")
    for written in ("8k", "16,384", "16K", "8192"):
        run("m.gguf", "--context", written)
    assert {name: each.context_size for name, each in configs(tmp_path).items()} == {
        "m": 8192,
        "m-16k": 16384,
    }
    assert "32k" in run("m.gguf", "--context", "lots")
    with pytest.raises(UserError, match="trained on 131072 tokens"):
        run("m.gguf", "--context", "256k")


def test_the_chosen_context_keeps_within_a_memory_budget(run, tmp_path):
    write_model(tmp_path / "m.gguf")
    (tmp_path / "config.yaml").write_text("models: {memory_budget: 1GB}")
    assert "--context 32k" in run("m.gguf", "--config", "config.yaml")
    assert configs(tmp_path)["m"].context_size == 6144
