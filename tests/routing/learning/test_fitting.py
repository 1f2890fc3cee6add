import random
from pathlib import Path

import msgspec
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from modelyard.base.problems import UserError
from modelyard.routing.learning.features import features_of
from modelyard.routing.learning.fitted import read_router
from modelyard.routing.learning.fitting import fit
from modelyard.routing.learning.outcomes import GradedPrompt
from modelyard.routing.learning.report import report_on
from modelyard.routing.learning.table import tabulate
from tests.support.outcomes import EASY, HARD, fitted_file, graded_lines

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def table_of(lines, wanted=()):
    return tabulate(msgspec.convert(list(lines), list[GradedPrompt]), wanted)


def report_of(lines):
    router = fit(table_of(lines))
    return report_on(router.trials.among(range(len(router.models))), router.models)


def test_it_learns_where_the_small_model_is_enough():
    report = report_of(graded_lines())
    [aim] = [each for each in report.aims if each.keep_quality == 0.99]
    assert (report.best_model, report.warnings) == ("big", [])
    assert aim.oracle_cost < aim.learned_cost <= aim.delivered.cost < 0.4 < 0.9 < aim.random_cost


def test_it_learns_in_a_script_without_spaces():
    lines = list(graded_lines(300))
    for line in lines:
        line["prompt"] = (
            line["prompt"].replace(HARD, "请严格证明这个定理").replace(EASY, "请热情问候这位客人")
        )
    assert report_of(lines).apgr > 0.75


def test_noise_is_not_mistaken_for_a_gain():
    report = report_of(graded_lines(small_on_easy=0.6, small_on_hard=0.6))
    assert report.apgr == pytest.approx(0.5, abs=0.04)
    assert "no better than random mixing" in report.warnings[0]


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({"costs": (0.01, 0.001)}, '"big" is both the best and the cheapest'),
        ({"costs": (0.01, 0)}, '"big" is both the best and the cheapest'),
        ({"small_on_hard": 0.95}, '"small" is both the best and the cheapest'),
        ({}, "100 prompts are too little data"),
    ],
)
def test_it_says_when_routing_cannot_pay(options, warning):
    assert warning in report_of(graded_lines(100, **options)).warnings[0]


@pytest.mark.parametrize("cost", [0, None])
def test_among_free_models_the_cost_is_the_share_of_calls(cost):
    report = report_of(graded_lines(costs=(cost, cost)))
    assert report.cost_counts_calls
    assert report.aims[1].delivered.cost == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize(("count", "wanted"), [(0, ()), (19, ()), (100, ["big"])])
def test_too_little_data_is_refused(count, wanted):
    with pytest.raises(UserError, match="too little data"):
        table_of(graded_lines(count), wanted)


def test_missing_outcomes_are_not_taken_for_failures():
    lines = list(graded_lines(400))
    for line in lines[:50]:
        del line["outcomes"]["big"]
    for line in lines[50:100]:
        line["outcomes"]["big"] = {"score": None}
    for line in lines[100:110]:
        line["outcomes"] |= {"rare": {"score": 1}, "small": {"score": 1}}
    assert [note[:21] for note in table_of(lines).notes] == ['"rare" is left out: i', "100 prompts lack a mo"]
    scores, costs = fit(table_of(lines)).predictor.predict(f"{EASY}: red lamp 0-7")
    assert [scores[0], *costs] == pytest.approx([0.95, 0.01, 0.001], rel=0.06)


def test_the_order_and_the_splitting_of_lines_change_nothing():
    lines = list(graded_lines(60))
    split = [{**line, "outcomes": {name: it}} for line in lines for name, it in line["outcomes"].items()] * 2
    random.Random(0).shuffle(split)
    assert report_of(split) == report_of(lines)


@pytest.mark.parametrize("prompt", ["", " \n", "\ud83d", "İ" * 3000, "word " * 100_000])
def test_any_text_has_features(prompt):
    assert np.isfinite(features_of(prompt).counts).all()


def test_the_file_holds_no_words_nor_a_trace_of_rare_ones(tmp_path):
    lines = list(graded_lines(60))
    lines[0]["prompt"] += " swordfish"
    file = fitted_file(tmp_path, lines)
    assert not any(word in file.read_bytes().lower() for word in (b"swordfish", b"theorem", b"guest"))
    buckets = read_router(file).predictor.buckets
    assert [features_of(word).buckets[0] in buckets for word in ("swordfish", "theorem")] == [False, True]


def test_a_file_of_version_1_predicts_what_it_did():
    router = read_router(Path(__file__).with_name("version-1.safetensors"))
    scores, costs = router.predictor.predict(f"{HARD}: 2 + 2,\nred lamp.")
    assert (router.models, [*scores, *costs]) == (
        ["big", "small"],
        pytest.approx([0.98916, 0.29141, 0.01, 0.001], rel=1e-3),
    )


def test_a_file_that_cannot_be_used_is_named(tmp_path):
    file = fitted_file(tmp_path, graded_lines(30))
    arrays, about, whole = load_file(file), safe_open(file, "numpy").metadata(), file.read_bytes()
    save_file(arrays, tmp_path / "newer", about | {"version": "2"})
    save_file(arrays | {"phases": arrays["phases"][:3]}, tmp_path / "misfit", about)
    save_file(arrays, tmp_path / "foreign")
    (tmp_path / "cut").write_bytes(whole[:-100])
    damaged = dict.fromkeys(["misfit", "foreign", "cut", "outcomes.jsonl"], "is not a fitted router")
    for name, words in {"newer": "was fitted by a newer", "absent": "cannot be read", **damaged}.items():
        with pytest.raises(UserError, match=f"{name} {words}"):
            read_router(tmp_path / name)
