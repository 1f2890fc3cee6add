import pytest

from modelyard.config.catalog import OPERATOR_RATING
from tests.config.documents import asking, load, one_model, only_error

QWEN = "qwen/qwen3.8-27b"
INTELLIGENCE = "vllm-sr/intelligence@1.0.0"
MMLU, GENERAL = "tiger-ai-lab/mmlu-pro@1.0.0", "vllm-sr/general@1.0.0"


def with_card(card, **fields):
    name = fields.get("catalog", "m")
    return one_model(sections={"routing": {"modelCards": [{"name": name, **card}]}}, **fields)


def card_of(card, **fields):
    return load(with_card(card, **fields)).models["m"].card


def quality_of(evaluation, **fields):
    return load(one_model(sections={"evaluation": evaluation}, **fields)).models["m"].card.quality


@pytest.mark.parametrize(
    ("declared", "capabilities", "labels"),
    [
        ([], set(), set()),
        (["long_context", "coding"], set(), {"long_context", "coding"}),
        (["image_input", " Vision ", "coding"], {"image_input"}, {"coding"}),
        (["chat", "tool_use", "structured_output"], {"text", "tools", "structured_json"}, set()),
        (["audio", "video"], {"audio_input", "video_input"}, set()),
    ],
)
def test_aliases_are_projected_and_labels_set_apart(declared, capabilities, labels):
    card = card_of({"capabilities": declared})
    assert (card.capabilities, card.labels) == (capabilities, labels)


@pytest.mark.parametrize(
    ("size", "billions"), [("14b", 14), ("350M", 0.35), ("8x7B", 56), ("~1T (35B active)", 1000)]
)
def test_sizes(size, billions):
    assert card_of({"param_size": size}).billions_of_parameters == pytest.approx(billions)


def test_an_override_replaces_only_what_it_sets():
    card = card_of({"context_window_size": 8192}, catalog=QWEN)
    assert (card.context_window, card.billions_of_parameters) == (8192, 27)
    assert "image_input" in card.capabilities


@pytest.mark.parametrize(
    "narrower", [{"capabilities": ["chat", "tools"]}, {"modalities": {"input": ["text"]}}]
)
def test_an_override_can_narrow(narrower):
    capabilities = card_of(narrower, catalog=QWEN).capabilities
    assert "tools" in capabilities
    assert "image_input" not in capabilities


@pytest.mark.parametrize(
    ("card", "words"),
    [
        ({"capabilities": ["audio"]}, "lacks audio_input"),
        ({"modalities": {"output": ["image"]}}, "lacks image"),
        ({"name": "m"}, f"Name the card {QWEN}"),
        ({"name": "nothing"}, "no model has the name"),
    ],
)
def test_an_invalid_card_is_refused(card, words):
    assert words in str(only_error(with_card(card, catalog=QWEN)))


def test_an_alias_that_equals_a_catalog_id_stays_custom():
    assert load(one_model(name=QWEN)).models[QWEN].card.context_window is None


def test_models_whose_makers_take_pdfs_declare_it():
    document = one_model({"provider": "anthropic"}, catalog="anthropic/claude-opus-5")
    assert "file_input" in load(document).models["m"].card.capabilities


def test_a_card_for_a_kcpps_id_is_kept_for_it(tmp_path):
    (tmp_path / "small.kcpps").write_text("{}")
    config = load({"routing": {"modelCards": [{"name": "small", "tags": ["fast"]}]}}, models_dir=tmp_path)
    assert config.local_cards["small"].labels == {"fast"}


def test_a_reference_must_name_a_model_and_one_of_its_loras():
    document = with_card({"loras": [{"name": "lawyer"}]})
    assert load(asking(document, lora_name="lawyer")).warnings == ()
    assert load(asking(document, model="lawyer")).warnings == ()
    assert 'Did you mean "lawyer"' in only_error(asking(document, lora_name="lawer")).remedy
    assert only_error(asking(document, model="other")).message == 'there is no model "other"'


def test_a_record_counts_only_at_its_own_effort_and_only_complete_indices_exist():
    records = [
        {"model": "m", "benchmark": MMLU, "metrics": {"accuracy": 0.7}, "reasoning_effort": "high"},
        {"model": "m", "benchmark": "idavidrein/gpqa-diamond@1.0.0", "metrics": {"accuracy": 0.5}},
        {"model": "m", "benchmark": OPERATOR_RATING, "metrics": {"score": 0.25}},
    ]
    assert quality_of({"records": records}) == {"high": {GENERAL: 70}, "": {OPERATOR_RATING: 25}}


def test_a_record_completes_what_the_catalog_knows():
    record = {"model": QWEN, "benchmark": MMLU, "metrics": {"accuracy": 0.8}, "reasoning_effort": "xhigh"}
    quality = quality_of({"records": [record]}, catalog=QWEN)
    assert quality["xhigh"][INTELLIGENCE] == pytest.approx(0.2 * 80 + 0.4 * 62.2 + 0.2 * 68.5 + 0.2 * 79.8)
    assert INTELLIGENCE not in quality["low"]


def own_index(metric=None, value=30, **index):
    metrics = [{"id": "a", "range": [0, 200], **(metric or {})}, {"id": "b"}]
    components = [{"benchmark": "us/b@1", "metric": "a", "weight": 3}, {"benchmark": "us/b@1", "metric": "b"}]
    return {
        "benchmarks": [{"id": "us/b@1", "metrics": metrics}],
        "indices": [
            {"id": "us/i@1", "components": components, "missing": {"policy": "reported_only"}, **index}
        ],
        "records": [{"model": "m", "benchmark": "us/b@1", "metrics": {"a": value}}],
    }


POINTS = [{"input": 0, "output": 0}, {"input": 20, "output": 0.5}, {"input": 40, "output": 0.7}]


@pytest.mark.parametrize(
    ("evaluation", "score"),
    [
        (own_index(), 15),
        (own_index(scale=[0, 10]), 1.5),
        (own_index({"direction": "lower_is_better"}), 85),
        (own_index({"normalization": {"type": "linear_clamp", "min": 20, "max": 60}}), 25),
        (own_index({"normalization": {"type": "logistic", "x0": 30}}), 50),
        (own_index({"normalization": {"type": "piecewise_linear", "points": POINTS}}), 60),
        (own_index(missing={"policy": "require_coverage", "minimum": 0.75}), 15),
        (own_index(missing={"policy": "require_coverage", "minimum": 0.8}), None),
        (own_index(missing={"policy": "require_all"}), None),
    ],
)
def test_an_index_of_ones_own(evaluation, score):
    assert quality_of(evaluation)[""].get("us/i@1") == score


@pytest.mark.parametrize(
    ("evaluation", "words"),
    [
        (own_index(value=201), "from 0 to 200"),
        (own_index(components=[{"index": "us/i@1"}]), "made of itself"),
        (own_index(components=[{"benchmark": "us/b@1", "metric": "c"}]), 'no metric "c"'),
        (own_index(id=GENERAL), "defined already"),
        ({"records": [{"model": "x", "benchmark": MMLU, "metrics": {}}]}, 'the card "x"'),
    ],
)
def test_an_invalid_evaluation_is_refused(evaluation, words):
    assert words in str(only_error(one_model(sections={"evaluation": evaluation})))
