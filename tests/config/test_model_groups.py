import pytest

from modelyard.base.patterns import substitute
from modelyard.base.problems import InvalidFile
from modelyard.config.load import load_config_text

MODELS = "providers:\n  models:\n" + "".join(
    f"    - {{name: '{name}', backend_refs: [{{endpoint: '127.0.0.1:1'}}]}}\n"
    for name in ("east", "west", "o/*")
)


def test_a_group_is_an_entrypoint_and_a_decision():
    text = MODELS + "model_groups: {east: {models: [{model: east, weight: 3}, o/a], fallbacks: [west, east]}}"
    config = load_config_text(text)
    [entrypoint], [recipe] = config.document.entrypoints, config.document.recipes
    assert (entrypoint.model_names, entrypoint.recipe, config.warnings) == (("east",), recipe.name, ())
    refs = [(it.model, it.weight, it.tier) for it in recipe.routing.decisions[0].model_refs]
    assert refs == [("east", 3, 0), ("o/a", 1, 0), ("west", 1, 1)]


@pytest.mark.parametrize(
    ("groups", "said"),
    [
        ("{g: {models: [eats]}}", 'Did you mean "east"'),
        ("{g: {models: [east], fallbacks: [nobody]}}", 'there is no model "nobody"'),
        ("{g: {models: []}}", "at least 1"),
        ("{g: {models: [east, east]}}", "listed twice"),
        ("{g: {models: [{model: east, weight: -1}]}}", "weight"),
        ("{g: {models: [east]}, h: {models: [g]}}", '"g" is a group'),
        ("{g: {models: [o/*]}}", "is a pattern"),
        ("{g: {models: [east], algorithm: fastest}}", 'no algorithm "fastest"'),
        ("{west: {models: [east]}}", "also the name of a model"),
    ],
)
def test_a_mistake_is_named(groups, said):
    with pytest.raises(InvalidFile, match=said):
        load_config_text(f"{MODELS}model_groups: {groups}")


@pytest.mark.parametrize(
    ("name", "pattern", "template", "sent"),
    [
        ("openai/gpt-5", "openai/*", "*", "gpt-5"),
        ("claude-opus", "claude-*", "claude-*", "claude-opus"),
        ("eu/opus-fast", "eu/*-fast", "eu.anthropic.*-v1", "eu.anthropic.opus-v1"),
        ("a/b/c", "*/*", "*", "b/c"),
        ("a/b", "*/*", "*:*", "a:b"),
    ],
)
def test_what_a_pattern_sends_upstream(name, pattern, template, sent):
    assert substitute(name, pattern, template) == sent
