import json
import logging

import pytest

from modelyard.base.problems import InvalidFile
from modelyard.classifiers.interfaces import ModelFailed

BILLING = {"name": "billing", "threshold": 0.75, "candidates": ["I was charged twice", "refund my invoice"]}
TRAVEL = {"name": "travel", "threshold": 0.75, "candidates": ["book a flight", "find me a hotel"]}


async def test_an_embedding_rule_matches_a_paraphrase_and_nothing_else(signal):
    read = await signal("embedding", "embeddings", [BILLING, TRAVEL])
    assert list((await read("You billed my card two times, I want the money back")).matches) == ["billing"]
    assert list((await read("I need plane tickets and a room")).matches) == ["travel"]
    assert not (await read("Prove that there are infinitely many primes")).matches


async def test_a_follow_up_is_ranked_by_the_turn_before_it(signal):
    read = await signal("embedding", "embeddings", [BILLING, TRAVEL])
    assert list((await read("Book me a flight to Oslo", "Which day?", "go on")).matches) == ["travel"]


async def test_top_k_and_negative_candidates(signal):
    twin = {**BILLING, "name": "twin"}
    denied = {**BILLING, "name": "denied", "negative_candidates": ["I was charged twice"]}
    best_only = await signal("embedding", "embeddings", [BILLING, twin, denied])
    assert len((await best_only("I was charged twice")).matches) == 1
    settings = {"semantic": {"embedding_config": {"top_k": 0}}}
    every = await signal("embedding", "embeddings", [BILLING, twin, denied], embeddings=settings)
    assert set((await every("I was charged twice")).matches) == {"billing", "twin"}


@pytest.mark.parametrize("is_soft", [True, False])
async def test_soft_matching_takes_a_rule_that_falls_short(signal, is_soft):
    settings = {"semantic": {"embedding_config": {"enable_soft_matching": is_soft}}}
    read = await signal("embedding", "embeddings", [{**BILLING, "threshold": 0.999}], embeddings=settings)
    assert bool((await read("Please refund this bill")).matches) is is_soft


async def test_complexity_gives_one_level(signal):
    hard, easy = ["design a distributed system and prove it correct"], ["say hello", "tell me a joke"]
    rule = {"name": "work", "threshold": 0.15, "hard": {"candidates": hard}, "easy": {"candidates": easy}}
    read = await signal("complexity", "complexity", [rule])
    assert list((await read("Design a distributed database with a proof")).matches) == ["work:hard"]
    reading = await read("Got any good jokes?")
    assert list(reading.matches) == ["work:easy"]
    assert reading.values["work:margin"] < -0.15
    assert list((await read("potassium chloride")).matches) == ["work:medium"]


async def test_only_the_longest_streak_of_reasks_matches(signal):
    read = await signal("reask", "reasks", [{"name": "once"}, {"name": "twice", "lookback_turns": 2}])
    asked, again = "How do I reverse a list in Python?", "How can a Python list be reversed?"
    assert not (await read(asked)).matches
    assert not (await read(asked, "So.", "What is the capital of Peru?")).matches
    assert not (await read("continue", "So.", "continue")).matches
    assert list((await read(asked, "So.", again)).matches) == ["once"]
    assert list((await read(asked, "So.", again, "So.", asked)).matches) == ["twice"]


async def test_the_closest_preference_matches(signal):
    rules = [
        {"name": "terse", "examples": ["keep it short"], "threshold": 0.7},
        {"name": "thorough", "examples": ["explain in great detail"], "threshold": 0.7},
    ]
    read = await signal("preference", "preferences", rules)
    assert list((await read("Keep your reply brief")).matches) == ["terse"]
    assert not (await read("Bananas are yellow")).matches


async def test_the_built_in_knowledge_base_tells_private_from_public(signal):
    target = {"kind": "group", "value": "privacy_policy"}
    read = await signal("kb", "kb", [{"name": "own", "kb": "privacy_kb", "target": target, "match": "best"}])
    private, public = await read("Condense our confidential board memo"), await read("Who painted Guernica?")
    assert (list(private.matches), list(public.matches)) == (["own"], [])
    metric = "privacy_kb", "private_vs_public"
    assert private.metrics[metric] > 0 > public.metrics[metric]


async def test_a_documents_manifest_is_read_from_beside_it(signal, tmp_path):
    labels = {"pets": {"exemplars": ["my dog is ill"]}, "cars": {"exemplars": ["my car will not start"]}}
    rules = [{"name": "vet", "kb": "mine", "target": {"kind": "label", "value": "pets"}}]
    kbs = [{"name": "mine", "source": {"path": "."}, "threshold": 0.7}]
    with pytest.raises(InvalidFile, match="no manifest"):
        await signal("kb", "kb", rules, kbs=kbs)
    (tmp_path / "labels.json").write_text(json.dumps({"labels": labels}), "utf-8-sig")
    read = await signal("kb", "kb", rules, kbs=kbs)
    assert list((await read("Our puppy is sick")).matches) == ["vet"]
    assert not (await read("The engine is dead")).matches


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("My Flask app returns a 500 when I post a form", ["code"]),
        ("Can a shop refuse a refund under consumer law?", ["law"]),
        ("Find the roots of x^2 + 4x + 3", ["math"]),
        ("Suggest a name for my sailing boat", []),
    ],
)
async def test_domains_match_by_name_or_category(signal, text, expected):
    rules = [{"name": "code", "mmlu_categories": ["computer_science"]}, {"name": "law"}, {"name": "math"}]
    assert list((await (await signal("domain", "domains", rules))(text)).matches) == expected


async def test_fact_check_gives_one_of_two_verdicts(signal):
    names = ["needs_fact_check", "no_fact_check_needed"]
    read = await signal("fact_check", "fact_check", [{"name": name} for name in names])
    assert list((await read("In which year was the Suez Canal opened?")).matches) == names[:1]
    assert list((await read("Write a limerick about a toad")).matches) == names[1:]


async def test_feedback_counts_only_after_an_answer(signal):
    read = await signal("user_feedback", "user_feedbacks", [{"name": "wrong_answer"}, {"name": "satisfied"}])
    assert not (await read("No, you got that wrong.")).matches
    assert list((await read("2+2?", "5", "No, you got that wrong.")).matches) == ["wrong_answer"]
    assert list((await read("2+2?", "4", "Great, thanks a lot!")).matches) == ["satisfied"]
    assert not (await read("2+2?", "4", "Where do penguins live?")).matches


async def test_modality_by_classifier_and_by_keyword(signal):
    rules = [{"name": name} for name in ("AR", "DIFFUSION", "BOTH")]
    read = await signal("modality", "modality", rules)
    assert list((await read("Draw an owl reading a newspaper")).matches) == ["DIFFUSION"]
    assert list((await read("How do owls hunt?")).matches) == ["AR"]
    detector = {"method": "keyword", "keywords": ["owl"], "both_keywords": ["two owls"]}
    read = await signal("modality", "modality", rules, modules={"modality_detector": detector})
    assert [list((await read(it)).matches) for it in ("Hm", "Owl", "Two owls")] == [
        [it["name"]] for it in rules
    ]


async def test_a_ranking_model_that_cannot_load_is_a_warning_and_then_unknown(signal, caplog):
    with caplog.at_level(logging.WARNING):
        read = await signal("domain", "domains", [{"name": "law"}], system={"domain_classifier": "./gone"})
    assert "gone has no config.json" in caplog.text
    with pytest.raises(ModelFailed):
        await read("Is this legal?")
