import pytest

from modelyard.base.folders import saved_document
from modelyard.base.problems import UserError
from modelyard.config.editing.hosted import add_hosted, is_hosted_name, remove_hosted
from modelyard.config.load import load_config
from modelyard.config.stored_keys import read_keys

CLAUDE = "anthropic/claude-sonnet-5"


@pytest.mark.parametrize(
    ("reference", "variable", "provider", "upstream"),
    [
        (CLAUDE, "ANTHROPIC_API_KEY", "anthropic", "claude-sonnet-5"),
        ("openai/not-in-the-catalog", "OPENAI_API_KEY", "openai", "not-in-the-catalog"),
        ("google/gemini-2.5-pro", "GOOGLE_API_KEY", "gemini", "gemini-2.5-pro"),
        (f"openrouter/{CLAUDE}", "OPENROUTER_API_KEY", "openrouter", CLAUDE),
        ("together/maker/model", "TOGETHER_API_KEY", "together", "maker/model"),
    ],
)
def test_the_usual_variable_is_all_that_it_takes(reference, variable, provider, upstream, monkeypatch):
    monkeypatch.setenv(variable, "sk-secret")
    assert is_hosted_name(reference)
    add_hosted(reference, None)
    monkeypatch.delenv(variable)  # as in a gateway that was started before it was set
    config = load_config(None)
    (backend,) = config.models[reference].backends
    assert (backend.provider, backend.model, config.warnings) == (provider, upstream, ())
    assert any(b"sk-secret" in value for value in backend.headers.values())
    assert "sk-secret" not in saved_document().read_text()


def test_adding_again_changes_the_key_and_removing_forgets_it(monkeypatch):
    for key in ("old", "new"):
        monkeypatch.setenv("ANTHROPIC_API_KEY", key)
        add_hosted(CLAUDE, None)
    assert [each.key for each in read_keys().values()] == ["new"]
    remove_hosted(CLAUDE, None)
    assert (load_config(None).models, read_keys()) == ({}, {})


def test_a_named_document_gets_the_variables_name(tmp_path, monkeypatch):
    file = tmp_path / "team.yaml"
    file.write_text("version: v0.3  # ours\n")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-secret")
    add_hosted(CLAUDE, file, "big")
    assert "# ours" in file.read_text()
    assert (load_config(file).document.providers.models[0].backend_refs[0].api_key_env, read_keys()) == (
        "ANTHROPIC_API_KEY",
        {},
    )
    with pytest.raises(UserError, match="Another model is named"):
        add_hosted("anthropic/claude-opus-5", file, "big")


def test_without_the_key_nothing_is_written(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    with pytest.raises(UserError, match="Set ANTHROPIC_API_KEY"):
        add_hosted(CLAUDE, None)
    assert not saved_document().exists()
