import pytest

from modelyard.base.problems import UserError
from modelyard.config.editing.document_file import DocumentText
from modelyard.config.editing.models import ModelEditor
from modelyard.config.editing.patching import patch
from modelyard.config.load import load_config_text
from tests.support.needs import samples

NAMED_EVERYWHERE = """\
listeners: [{name: main, models: [NAME, other]}]
providers:
  defaults: {default_model: NAME}
  models:
    - {name: NAME, provider_model_id: old}
    - {name: other}
routing:
  modelCards:
    - name: NAME
  signals:
    domains: [{name: old, model_scores: [{model: NAME, score: 1}]}]
  decisions:
    - name: old
      modelRefs: [{model: NAME}, {model: other}]
      algorithm:
        fusion: {model: NAME, analysis_models: [other, NAME]}
        remom: {synthesis_model: NAME}
      plugins: [{configuration: {model: old}}]
global:
  model_catalog: {embeddings: {endpoint: {model: old}}}
  services: {ratelimit: {providers: [{rules: [{match: {model: NAME}}]}]}}
"""


def saved(text, old, **changes):
    """After opening the model's form and sending it back."""
    editor = ModelEditor(DocumentText(text.encode()).tree)
    shown = editor.shown(old)
    editor.put(shown["model"] | changes, shown["card"], old)
    return patch(text, editor.tree)


def test_a_new_name_reaches_every_reference_and_nothing_else():
    before, after = (NAMED_EVERYWHERE.replace("NAME", name) for name in ("old", "new"))
    assert saved(before, "old", name="new") == after


def test_the_older_shapes_default_is_shown_moved_and_removed():
    editor = ModelEditor(DocumentText(NAMED_EVERYWHERE.encode()).tree)
    assert editor.shown("NAME")["is_default"]
    editor.make_default("other")
    assert editor.tree["providers"]["defaults"] == {"default_model": "other"}
    editor.remove("other")
    assert editor.tree["providers"]["defaults"] == {}


@pytest.mark.parametrize("sample", ["starter", "domains-istio", "loopers", "two-protocols", "exhaustive"])
def test_a_sample_survives_saving_each_model_untouched_and_renaming_it_there_and_back(sample):
    text = samples(f"v0.3/{sample}.yaml").read_text(encoding="utf-8")
    for model in DocumentText(text.encode()).tree["providers"]["models"][:2]:
        name = model["name"]
        assert saved(text, name) == text
        renamed = saved(text, name, name="renamed")
        assert saved(renamed, "renamed", name=name, provider_model_id=model.get("provider_model_id")) == text


TWO_KEYS = """\
providers:
  models:
    - name: m
      backend_refs:
        - {provider: openai, api_key: the-first}
        - {provider: openai, api_key: the-second}
        - {provider: openai, api_key: the-third, name: spare}
"""
HIDDEN_KEY = {"provider": "openai", "api_key": "${HIDDEN}"}


def test_backends_at_one_address_each_keep_their_own_key():
    assert saved(TWO_KEYS, "m") == TWO_KEYS
    only_spare = saved(TWO_KEYS, "m", backend_refs=[HIDDEN_KEY | {"name": "spare"}])
    assert "the-third" in only_spare and "the-first" not in only_spare


def test_which_of_two_alike_backends_was_removed_is_not_guessed():
    with pytest.raises(UserError, match="cannot be told apart"):
        saved(TWO_KEYS, "m", backend_refs=[HIDDEN_KEY, HIDDEN_KEY | {"name": "spare"}])


def test_a_backend_keeps_its_key_under_a_new_name():
    refs = [HIDDEN_KEY, HIDDEN_KEY, HIDDEN_KEY | {"name": "extra"}]
    assert saved(TWO_KEYS, "m", backend_refs=refs) == TWO_KEYS.replace("spare", "extra")


def test_a_rename_or_removal_reaches_into_groups():
    text = """\
providers:
  models:
    - {name: old, provider_model_id: id, backend_refs: [{endpoint: "127.0.0.1:1"}]}
    - {name: other, backend_refs: [{endpoint: "127.0.0.1:1"}]}
model_groups:
  a: {models: [{model: old, weight: 2}, other]}
  b: {models: [old]}
  c: {models: [other], fallbacks: [old]}
"""
    assert saved(text, "old", name="next") == text.replace("old", "next")
    editor = ModelEditor(DocumentText(text.encode()).tree)
    editor.remove("old")
    assert editor.tree["model_groups"] == {
        "a": {"models": ["other"]},
        "b": {"models": ["old"]},  # stays, to be reported
        "c": {"models": ["other"], "fallbacks": []},
    }


@pytest.mark.parametrize(
    "settings",
    [
        "backend_refs: [{provider: openai}]",
        "external_model_ids: {openai: theirs}, backend_refs: [{provider: openai}]",
        "external_model_ids: {anthropic: theirs}, backend_refs: [{provider: openai}]",
        "external_model_ids: {openai: theirs}, backend_refs: [{provider: openai}, {provider: local}]",
        "catalog: anthropic/claude-sonnet-5, backend_refs: [{provider: anthropic}, {provider: local}]",
    ],
)
def test_a_new_name_changes_no_backends_model_id(settings, tmp_path):
    (tmp_path / "old.kcpps").write_text("{}")
    text = f"providers:\n  models:\n    - {{name: old, {settings}}}\n"
    before, after = (
        [each.model for each in load_config_text(it, models_dir=tmp_path).models[name].backends]
        for it, name in ((text, "old"), (saved(text, "old", name="new"), "new"))
    )
    assert after == before


def test_a_form_says_which_of_two_alike_backends_it_kept():
    second = saved(TWO_KEYS, "m", backend_refs=[HIDDEN_KEY | {"$was": 1}])
    assert "the-second" in second and "the-first" not in second and "$was" not in second
