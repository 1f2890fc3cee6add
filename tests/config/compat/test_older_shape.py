import textwrap

import pytest

from modelyard.config.catalog import OPERATOR_RATING
from modelyard.config.compat.migrate import migrate
from modelyard.config.load import load_config
from tests.config.documents import load, only_error
from tests.support.needs import samples

OLDER = """\
# Our routing.
version: v0.3
x-backend: &backend
  type: sglang # the engine
  endpoint: "${HOST:-127.0.0.1}:8000"
providers:
  defaults:
    default_model: small # cheapest
    default_reasoning_effort: high
    reasoning_families:
      # Takes an effort.
      oss: {type: reasoning_effort, parameter: reasoning_effort}
  models:
    - name: small
      reasoning_family: qwen3
      backend_refs:
        - <<: *backend
          weight: 2
    - name: large
      reasoning_family: oss
      backend_refs:
        - {type: chat, endpoint: 127.0.0.1:8001}
routing:
  modelCards:
    - name: small
      quality_score: 0.5
    # The expensive one.
    - name: large
  decisions:
    - name: all
      modelRefs:
        - {model: small, use_reasoning: true, reasoning_effort: high}
        - {model: large, use_reasoning: false}
global:
  stores:
    semantic_cache: {enabled: false}
"""
OLDER_SAMPLES = [
    *("exhaustive", "privacy", "agent", "feedback", "domains-istio", "multi-provider", "authz-rbac"),
    *("remote-embedding", "loopers", "routing-strategies.values", "crd-base"),
]


def test_the_older_shape_loads_with_the_newer_rules_as_warnings():
    config = load(OLDER)
    small, large = config.models.values()
    assert config.document.providers.defaults.model == "small"
    assert (small.backends[0].provider, large.backends[0].provider) == ("sglang", "vllm")
    assert small.backends[0].reasoning.family.parameter == "enable_thinking"
    assert large.backends[0].reasoning.default_effort == "high"
    assert small.card.quality[""] == {OPERATOR_RATING: 50}
    assert [(each.line, each.key.rpartition(".")[2]) for each in config.warnings] == [
        (32, "reasoning_effort"),
        (33, "use_reasoning"),
    ]


def test_a_problem_names_the_key_as_it_was_written():
    problem = only_error(OLDER.replace("default_model: small", "default_model: smal"))
    assert (problem.line, problem.key) == (8, "providers.defaults.default_model")


def test_the_newer_key_wins():
    config = load(OLDER.replace("  defaults:\n", "  defaults:\n    model: large\n"))
    assert config.document.providers.defaults.model == "large"


@pytest.mark.parametrize(
    "wrapper", ["", "config:\n", "kind: ConfigMap\ndata:\n  config.yaml: |\n"], ids=["plain", "helm", "map"]
)
def test_migrating_keeps_the_meaning_the_comments_and_the_variables(wrapper):
    older = wrapper + textwrap.indent(OLDER, "    ")
    text = migrate(older.encode(), load(older))
    config = load(text)
    assert (config.is_older_shape, config.warnings) == (False, ())
    assert config.models == load(older).models
    for kept in (
        "# Our routing.",
        "# the engine",
        "# Takes an effort.",
        '"${HOST:-127.0.0.1}:8000"',
        "*backend",
    ):
        assert kept in text
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert "model: small # cheapest" in lines
    assert lines[lines.index("# The expensive one.") + 1] == "- name: large"


@pytest.mark.parametrize("name", [*OLDER_SAMPLES, "two-protocols", "fallback.values", "starter", "mom-v1"])
def test_every_real_document_loads(name):
    assert load_config(samples(f"v0.3/{name}.yaml")).is_older_shape == (name in OLDER_SAMPLES)


@pytest.mark.parametrize("name", sorted(set(OLDER_SAMPLES) - {"exhaustive", "multi-provider"}))
def test_a_real_document_migrates_to_the_same_models(name):
    file = samples(f"v0.3/{name}.yaml")
    migrated = load(migrate(file.read_bytes(), load_config(file)), file)
    assert not migrated.is_older_shape
    assert migrated.models == load_config(file).models


def test_migrating_respells_no_number_or_date():
    values = (
        "+1, -0, 1__0.0, 0.1234567890123456789012, 2024-1-1 1:00:00.50, 2024-13-45, ._, 8, '8', &a 1.0, *a"
    )
    text = f"providers:\n  defaults: {{default_reasoning_effort: low}}\nx-values: [{values}]\n"
    assert migrate(text, load(text)) == text.replace("default_reasoning", "reasoning")
