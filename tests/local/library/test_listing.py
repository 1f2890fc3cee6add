import json

from modelyard.config.load import load_config
from modelyard.local.library.details import describe_model
from modelyard.local.library.listing import list_models_of
from tests.support.model_files import write_model
from tests.support.stand_ins import write_kcpps


def test_the_list_follows_every_change_to_the_files(tmp_path, home, monkeypatch):
    def listed():
        return [(each.id, each.kind, each.size, bool(each.problem)) for each in list_models_of(None)]

    monkeypatch.chdir(tmp_path)
    assert listed() == []
    (tmp_path / "w.gguf").write_bytes(b"12345")
    file = write_kcpps(home / "kcpps", "a", model_param=str(tmp_path / "w.gguf"))
    assert listed() == listed() == [("a", "chat", 5, False)]
    file.write_text(json.dumps({"embeddingsmodel": str(tmp_path / "w.gguf"), "pooling": "rank"}))
    assert listed() == [("a", "reranking", 5, False)]
    (tmp_path / "w.gguf").unlink()
    assert listed() == [("a", "reranking", None, True)]
    file.unlink()
    (tmp_path / "project" / "kcpps").mkdir(parents=True)
    (tmp_path / "project" / "kcpps" / "b.kcpps").write_text("{")
    assert listed() == []
    monkeypatch.chdir(tmp_path / "project")
    assert listed() == [("b", "invalid", None, True)]


def test_the_list_follows_the_document_and_its_variables(tmp_path, monkeypatch):
    file = tmp_path / "config.yaml"
    file.write_text("providers: {models: [{name: '${NAME}', backend_refs: [{provider: openai}]}]}")
    for name in ("one", "two"):
        monkeypatch.setenv("NAME", name)
        assert [(each.id, each.kind, each.source) for each in list_models_of(file)] == [
            (name, "hosted", "openai")
        ]


def test_a_description_has_the_headers_facts_and_no_secret(tmp_path, home):
    write_model(tmp_path / "w.gguf")
    write_kcpps(home / "kcpps", "a", model_param=str(tmp_path / "w.gguf"), contextsize=512, password="hush")
    facts = describe_model(load_config(None), "A")
    assert (facts["architecture"], facts["context"], facts["files"]) == (
        "llama",
        512,
        [str(tmp_path / "w.gguf")],
    )
    assert "hush" not in json.dumps(facts)
