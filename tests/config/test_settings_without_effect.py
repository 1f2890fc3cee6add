import pytest

from modelyard.config.json_schema import json_schema
from tests.config.documents import load, one_model


def warnings(**sections):
    return [(it.key, it.message, it.remedy) for it in load(one_model(sections=sections)).warnings]


def scored(**settings):
    return {
        "signals": {"domains": [{"name": "math", "model_scores": [{"model": "m", "score": 1, **settings}]}]}
    }


DECISION = {"name": "d", "modelRefs": [{"model": "m"}]}


@pytest.mark.parametrize(
    ("sections", "key"),
    [
        ({"routing": {"modelCards": [{"name": "m", "modality": "ar"}]}}, "modality"),
        ({"routing": {"decisions": [DECISION | {"candidateIterations": [{"a": 1}]}]}}, "candidateIterations"),
        ({"routing": scored(use_reasoning=False)}, "use_reasoning"),
        ({"routing": scored(reasoning_effort="high")}, "reasoning_effort"),
        ({"global": {"stores": {"response_cache": {"embedding_model": "bert"}}}}, "embedding_model"),
        ({"global": {"model_catalog": {"modules": {"prompt_guard": {"variant": "x"}}}}}, "variant"),
    ],
)
def test_a_setting_that_nothing_reads_is_reported_once_at_its_key(sections, key):
    [(place, message, remedy)] = warnings(**sections)
    assert place.endswith(key)
    assert message == f"Setting {key} is not supported and has no effect"
    assert remedy


def test_a_sections_settings_share_a_warning_and_a_default_gives_none():
    [(_, message, remedy)] = warnings(routing=scored(use_reasoning=True, reasoning_effort="high"))
    assert "use_reasoning, reasoning_effort" in message
    assert "modelRefs" in remedy
    assert (
        warnings(routing={"decisions": [DECISION | {"candidateIterations": [], "annotations": {"a": 1}}]})
        == []
    )


def test_no_description_admits_to_no_effect_without_a_warning():
    silent = [
        f"{section}.{key}"
        for section, definition in json_schema()["$defs"].items()
        for key, field in definition.get("properties", {}).items()
        if "no effect" in (text := " ".join(field.get("description", "").split())) and "warning" not in text
    ]
    assert silent == []
