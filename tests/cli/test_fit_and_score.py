import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from modelyard.cli.main import app
from tests.support.outcomes import HARD, graded_lines, write_outcomes
from tests.support.routing import decision, keywords, leaf, routing_document

LINES = list(graded_lines(400))
HARD_SHARE = sum(line["prompt"].startswith(HARD) for line in LINES) / len(LINES)


@pytest.fixture(autouse=True)
def outcomes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_outcomes(tmp_path / "outcomes.jsonl", LINES)


def route(*arguments):
    return CliRunner().invoke(app, ["route", *arguments])


def configure(*decisions, **sections):
    document = routing_document(*decisions, models=["small", "big", "other"], default="small", **sections)
    Path("config.yaml").write_text(json.dumps(document))


def scored(*arguments):
    return json.loads(route("score", "outcomes.jsonl", "--json", *arguments).stdout)


def test_fit_draws_the_curves_and_prints_a_line_that_works():
    printed = route("fit", "outcomes.jsonl", "--output", "mine.router").stdout
    assert all(words in printed for words in ("random mixing", "oracle", "too little data"))
    assert len(ElementTree.parse("mine.svg").findall("{*}polyline")) == 3
    configure()
    with Path("config.yaml").open("r+") as config:
        sections = [f"{key}: {json.dumps(value)}" for key, value in json.load(config).items()]
        config.seek(0)
        config.write("\n".join([*sections, printed.splitlines()[-1].strip()]))
    assert "predicted to score" in route("preview", HARD, "--model", "smart").stdout
    result = route("score", "outcomes.jsonl", "--model", "smart")
    assert "not fitted on" in result.stderr
    assert "This config keeps 100.0% of big's quality" in result.stdout


def test_a_models_name_stays_text_in_the_picture():
    Path("outcomes.jsonl").write_text(Path("outcomes.jsonl").read_text().replace("big", "<b>&\\u001b"))
    assert "\x1b" not in route("fit", "outcomes.jsonl").stdout
    assert "<b>&" in [each.text for each in ElementTree.parse("router.svg").findall("{*}text")]


def test_fit_does_not_overwrite_the_outcomes():
    assert "would be overwritten" in str(route("fit", "outcomes.jsonl", "-o", "./outcomes.jsonl").exception)


def test_hand_written_rules_are_scored():
    configure(decision("proofs", leaf("keyword", "prove"), models=["big"]), signals=keywords("prove"))
    config = scored()["config"]
    assert config["point"] == pytest.approx({"quality": 1, "cost": 0.1 + 0.9 * HARD_SHARE})
    assert config["random_quality"] < 0.9
    assert [it["shares"] for it in config["decisions"]] == [{"small": 1}, {"big": 1}]


def test_a_threshold_is_suggested_only_for_a_signal_that_tells():
    configure(
        decision("wrong", leaf("keyword", "red"), models=["big"]),
        decision("backwards", leaf("keyword", "greet"), models=["big"]),
        signals=keywords("red", "greet"),
    )
    config = scored()["config"]
    [threshold] = config["thresholds"]
    assert (threshold["signal"], threshold["is_above"], threshold["value"]) == ("keyword:greet", False, 0.5)
    assert threshold["point"] == pytest.approx({"quality": 1, "cost": 0.1 + 0.9 * HARD_SHARE})
    assert config["useless_signals"] == ["keyword:red"]
    assert "keyword:greet < 0.5" in route("score", "outcomes.jsonl").stdout


def test_weights_are_scored_by_their_shares():
    configure(top={"model_groups": {"mix": {"models": [{"model": "small", "weight": 3}, "big"]}}})
    assert scored("--model", "mix")["config"]["point"]["cost"] == pytest.approx(0.325)


def test_prompts_for_a_model_without_outcomes_are_counted():
    configure(decision("proofs", leaf("keyword", "prove"), models=["other"]), signals=keywords("prove"))
    assert scored()["unscored"] == {'go to "other", which has no outcomes': round(400 * HARD_SHARE)}
    assert "Too few prompts" in str(route("score", "outcomes.jsonl", "--model", "other").exception)


def test_probes_give_their_scores():
    configure(decision("proofs", leaf("keyword", "prove"), models=["big"]), signals=keywords("prove"))
    variants = [{"id": "hit", "query": "prove it"}, {"id": "miss", "query": "show it"}]
    Path("probes").write_text(
        json.dumps({"decisions": [{"expected_decision": "proofs", "variants": variants}]})
    )
    report = json.loads(route("probe", "probes", "--json").stdout)
    assert (report["accuracy"], report["decisions"]) == (0.5, {"proofs": {"precision": 1, "recall": 0.5}})
    assert [(it["selected_model"], it["signal_values"].get("keyword:prove")) for it in report["probes"]] == [
        ("big", 1),
        ("small", None),
    ]
