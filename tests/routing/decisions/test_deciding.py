import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelyard.config.schema.routing.conditions import Condition
from modelyard.config.schema.routing.recipes import RecipeRouting
from modelyard.protocols.errors import GatewayError
from modelyard.routing.decisions.rule_tree import RuleBook
from modelyard.routing.signals.signal import Reading
from tests.support.routing import decision, keywords, leaf, routes, script_signals, tree

X, Y = leaf("keyword", "x"), leaf("keyword", "y")
MATH, LAW, PII = leaf("domain", "math"), leaf("domain", "law"), leaf("pii", "any")
SIGNALS = keywords("x", "y") | {
    "domains": [{"name": "math"}, {"name": "law"}],
    "pii": [{"name": "any"}],
    "embeddings": [{"name": "e", "threshold": 0.5, "candidates": ["e"]}],
}
SCORED = Reading({"math": 0.6, "law": 0.9}, "probability")
DOWN = GatewayError(503, "classifier_unavailable", "It is down.")

trees = st.recursive(
    st.sampled_from("pqr").map(lambda name: leaf("keyword", name)),
    lambda inner: (
        st.builds(tree, st.just("NOT"), inner)
        | st.builds(
            lambda it, children: tree(it, *children),
            st.sampled_from(["AND", "OR"]),
            st.lists(inner, max_size=3),
        )
    ),
)


def kleene(node, values):
    """0 is false, 0.5 unknown and 1 true."""
    if "type" in node:
        return values[node["name"]]
    children = [kleene(child, values) for child in node["conditions"]]
    if node["operator"] == "NOT":
        return 1 - children[0]
    return min(children, default=1) if node["operator"] == "AND" else max(children, default=0)


@given(trees)
@settings(deadline=None, max_examples=200)
def test_masks_agree_with_three_valued_logic(written):
    book = RuleBook(RecipeRouting())
    node = book.tree(Condition.model_validate(written))
    for choice in itertools.product((0, 0.5, 1), repeat=3):
        values = dict(zip("pqr", choice, strict=True))
        true, false = (sum(bit for bit, it in book.leaves.items() if values[it.name] == v) for v in (1, 0))
        assert node.truth(true, false) is {0: False, 0.5: None, 1: True}[kleene(written, values)]


@pytest.mark.parametrize(
    ("winner", "loser"),
    [
        (decision("z", X, priority=2), decision("a", X, priority=1)),
        (decision("z", X, tier=1), decision("a", X, tier=2, priority=9)),
        (decision("z", X), decision("a", X, tier=1, priority=9)),
        (decision("z", X), decision("a", tree("AND"), priority=9)),
        (decision("a", X), decision("z", X)),
        (decision("z"), decision("a", tree("OR"), priority=9)),
        (decision("z", {"conditions": [X, Y]}), decision("a", tree("and", X, Y), priority=9)),
    ],
)
async def test_precedence_ignores_the_files_order(winner, loser):
    for order in ((winner, loser), (loser, winner)):
        assert await (await routes(*order, signals=SIGNALS)).decision("x") == winner["name"]


@pytest.mark.parametrize(
    ("strategy", "others", "winner"),
    [
        ("priority", [decision("law", LAW, priority=1)], "math"),
        ("priority", [decision("tie", LAW, priority=5)], "tie"),
        ("priority", [decision("tie", LAW, priority=5), decision("rule", X)], "math"),
        ("confidence", [decision("law", LAW), decision("rest", priority=9)], "law"),
        ("confidence", [decision("law", tree("AND", LAW, X))], "law"),
        ("confidence", [decision("law", LAW), decision("rule", X)], "math"),
        ("confidence", [decision("law", LAW), decision("rule", X, tier=1)], "law"),
        ("confidence", [decision("both", tree("AND", LAW, MATH))], "math"),
        ("confidence", [decision("similar", leaf("embedding", "e"))], "math"),
    ],
)
async def test_scores_rank_only_when_all_are_of_one_kind(monkeypatch, strategy, others, winner):
    script_signals(monkeypatch, domain=SCORED, embedding=Reading({"e": 0.99}, "similarity"))
    router = await routes(decision("math", MATH, priority=5), *others, signals=SIGNALS, strategy=strategy)
    assert await router.decision("x") == winner


async def test_a_signal_is_read_only_if_it_can_change_the_outcome(monkeypatch):
    read = script_signals(monkeypatch, domain=SCORED)
    router = await routes(
        decision("first", X, priority=3),
        decision("second", tree("AND", MATH, Y), priority=2),
        decision("third", tree("AND", Y, LAW)),
        signals=SIGNALS,
    )
    assert (await router.decision("x y"), await router.decision("neither"), read) == ("first", None, [])
    assert (await router.decision("y"), read) == ("second", ["domain"])


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (MATH, None),
        (tree("NOT", MATH), "d"),
        (tree("NOT", MATH, on_unknown="no_match"), None),
        (MATH | {"on_error": "match"}, "d"),
        (tree("AND", MATH, on_unknown="match"), "d"),
        (tree("OR", MATH, X, on_unknown="fail_request"), "d"),
        (tree("AND", MATH, on_unknown="fail_request"), 503),
        (PII, 503),
        (tree("AND", PII, Y), None),
        (PII | {"on_error": "no_match"}, None),
        (tree("AND", PII, on_unknown="match"), "d"),
    ],
)
async def test_a_failed_signal_follows_the_document_and_a_guard_fails_closed(monkeypatch, rules, expected):
    script_signals(monkeypatch, domain=DOWN, pii=DOWN)
    router = await routes(decision("d", rules), signals=SIGNALS)
    if expected != 503:
        assert await router.decision("x") == expected
        return
    with pytest.raises(GatewayError, match="It is down") as refusal:
        await router.decision("x")
    assert (refusal.value.status, refusal.value.code) == (503, "decision_unresolved")


async def test_an_applied_unknown_policy_is_named(monkeypatch):
    script_signals(monkeypatch, domain=DOWN)
    plan = await (await routes(decision("d", tree("AND", MATH, on_unknown="match")), signals=SIGNALS)).plan()
    assert (b"x-vsr-applied-unknown-policy", b"d=match") in plan.headers


async def test_a_predicate_tests_a_value_or_a_labels_score(monkeypatch):
    script_signals(monkeypatch, classifier=Reading(kind="probability", labels={"risk": {"BAD": 0.7}}))
    signals = {
        "classifiers": [{"name": "risk", "labels": ["BAD"]}],
        "context": [{"name": "n", "min_tokens": 0}],
    }
    router = await routes(
        decision("long", leaf("context", "n", predicate={"gt": 50}), priority=3),
        decision("sure", leaf("classifier", "risk", label="BAD", predicate={"gte": 0.8}), priority=2),
        decision("likely", leaf("classifier", "risk", label="BAD", predicate={"gte": 0.6})),
        signals=signals,
    )
    assert await router.decision("word " * 100) == "long"
    assert (b"x-vsr-selected-confidence", b"0.7000") in (await router.plan()).headers
    assert await router.decision() == "likely"


async def test_a_false_composer_suppresses_complexity(monkeypatch):
    read = script_signals(monkeypatch, complexity=Reading({"c:hard": 0.3}, "similarity"))
    rule = {
        "name": "c",
        "hard": {"candidates": ["h"]},
        "easy": {"candidates": ["e"]},
        "composer": tree("OR", X),
    }
    router = await routes(
        decision("d", leaf("complexity", "c:hard")), signals=SIGNALS | {"complexity": [rule]}
    )
    assert (await router.decision("y"), read) == (None, [])
    assert await router.decision("x") == "d"


def banded(*inputs, scores=(), **mapping):
    outputs = [{"name": "high", "gte": 0.6}, {"name": "some", "gt": 0}, {"name": "none", "lte": 0}]
    projections = {
        "scores": [{"name": "s", "inputs": list(inputs)}, *scores],
        "mappings": [{"name": "m", "source": "s", "outputs": outputs, **mapping}],
    }
    decisions = [
        decision(it["name"], leaf("projection", it["name"]), priority=-n) for n, it in enumerate(outputs)
    ]
    return routes(*decisions, signals=SIGNALS, projections=projections)


async def test_a_band_that_cheap_inputs_settle_needs_no_model(monkeypatch):
    read = script_signals(monkeypatch, domain=SCORED)
    router = await banded(
        X | {"weight": 0.7}, Y | {"weight": -0.5}, MATH | {"weight": 0.2, "value_source": "confidence"}
    )
    assert (await router.decision("x"), await router.decision("y"), read) == ("high", "none", [])
    plan = await router.plan("neither")
    assert (plan.decision.settings.name, plan.evaluation.score("s").exact) == ("some", pytest.approx(0.12))


async def test_scores_read_scores_raw_values_and_metrics(monkeypatch):
    script_signals(
        monkeypatch,
        embedding=Reading(values={"e": 0.25}),
        kb=Reading(metrics={("mmlu_kb", "best_score"): 0.5}),
    )
    inner = [leaf("embedding", "e", weight=2, value_source="raw"), Y | {"weight": 1, "miss": -1}]
    router = await banded(
        leaf("projection", "inner", weight=1, value_source="score"),
        {"type": "kb_metric", "kb": "mmlu_kb", "metric": "best_score", "weight": 4},
        scores=[{"name": "inner", "inputs": inner}],
    )
    assert (await router.plan("x")).evaluation.score("s").exact == 1.5


@pytest.mark.parametrize(
    ("method", "emitted"), [("threshold_bands", ["high"]), ("multi_emit", ["high", "some"])]
)
async def test_a_mapping_emits_its_first_band_or_all(method, emitted):
    matched = (await (await banded(X | {"weight": 0.7}, method=method)).plan("x")).evaluation.matched(
        "projection"
    )
    assert (list(matched), matched["high"]) == (emitted, pytest.approx(0.7685, abs=1e-4))


async def test_a_failed_guard_inside_a_score_fails_closed(monkeypatch):
    script_signals(monkeypatch, pii=DOWN)
    router = await banded(X | {"weight": 1}, PII | {"weight": 1})
    assert await router.decision("x") == "high"
    with pytest.raises(GatewayError, match="pii signal failed"):
        await router.decision("y")


@pytest.mark.parametrize(
    ("matches", "semantics", "kept"),
    [
        ({"math": 0.6, "law": 0.9}, "exclusive", {"law": 0.9}),
        ({"math": 0.6, "law": 0.9}, "softmax_exclusive", {"law": pytest.approx(0.5744, abs=1e-4)}),
        ({}, "exclusive", {"math": 1}),
    ],
)
async def test_a_partition_keeps_one_member(monkeypatch, matches, semantics, kept):
    script_signals(monkeypatch, domain=Reading(matches, "probability"))
    partition = {"name": "p", "members": ["math", "law"], "default": "math", "semantics": semantics}
    router = await routes(decision("d", MATH), signals=SIGNALS, projections={"partitions": [partition]})
    plan = await router.plan()
    assert (plan.evaluation.matched("domain"), bool(plan.decision), plan.confidence) == (
        kept,
        "math" in kept,
        None,
    )
