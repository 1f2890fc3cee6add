"""Fits the built-in classifiers and prints their accuracy on text that they were not fitted on.

    python -m fitting.fit_heads QUESTIONS.jsonl [--multilingual]

QUESTIONS holds one {"text", "domain"} a line. Figures for exam questions, code and manuals come from
five-fold cross-validation. Those for prompts come from `held_out/`, which no head is fitted on.
"""

import argparse
import json
import random
import re
import sysconfig
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from zlib import crc32

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

from fitting.embeddings import embed
from modelyard.classifiers.built_in import ENGLISH, MULTILINGUAL, BuiltInModel
from modelyard.classifiers.heads import BUCKETS, FOLDER, FORMAT, token_buckets
from modelyard.classifiers.phrases import built_in_exemplars, read_labelled
from modelyard.classifiers.windows import sample, sentences
from modelyard.config.schema.routing.learned_signals import HARMS

PROMPTS = Path(__file__).with_name("prompts")
# The percentage of each source that the multilingual heads are fitted on.
SAMPLED = {"exams": 10, "code": 7, "manuals": 9, "mixed": 8, "variants": 15}
ATTACKS = ("prompt_injection", "credential_exfiltration", "jailbreak_role", "system_prompt_extraction")


@dataclass(frozen=True)
class Example:
    text: str
    label: str
    source: str
    weight: float = 1


@dataclass(frozen=True)
class Recipe:
    examples: list[Example]
    strength: float = 30  # the inverse of regularization
    wording: float = 0.7  # how much tokens count beside meaning
    balance: float = 0.3  # 1 gives every label the same total weight; 0 leaves them as they come
    alarms: tuple[str, ...] = ()  # for a guard, the labels that it is there to catch
    threshold: float = 0.5  # the signal's default
    when_unsure: str = ""
    # Multiplies the logits. Documents' thresholds expect a fine-tuned model, which is nearly always sure.
    sharpness: float = 1
    embedder: BuiltInModel = ENGLISH


def examples_of(phrases: dict[str, list[str]]) -> list[Example]:
    return [Example(text, label, "prompts") for label, texts in phrases.items() for text in texts]


def own(name: str) -> list[Example]:
    """A line with {one|another} in it stands for several, which together weigh less than their number."""
    chance, examples = random.Random(0), []
    for line in examples_of(read_labelled(PROMPTS / f"{name}.txt")):
        texts = {
            re.sub(r"\{([^{}]*\|[^{}]*)\}", lambda match: chance.choice(match[1].split("|")), line.text): None
            for _ in range(60)
        }
        source = "variants" if len(texts) > 6 else line.source
        examples += [Example(text, line.label, source, len(texts) ** -0.35) for text in texts]
    return examples


def relabelled(examples: list[Example], label: str, weight: float) -> list[Example]:
    return [replace(each, label=label, weight=each.weight * weight) for each in examples]


def in_company(examples: list[Example], ordinary: list[Example], chance: random.Random) -> list[Example]:
    """Each text beside an ordinary one, twice, as it would stand in a longer message."""
    mixed = []
    for each in examples * 2:
        pair = chance.sample([each.text, chance.choice(ordinary).text], 2)
        mixed.append(replace(each, text=" ".join(pair), source="mixed", weight=each.weight / 4))
    return mixed


def source_code(chance: random.Random) -> list[Example]:
    """Lines and comments of Python's standard library: what a coding agent's tool results look like."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    lines = [line for file in files for line in sentences(file.read_text("utf-8")[:20_000])[1:]]
    return [Example(line, "", "code") for line in chance.sample(lines, 2500)]


def api_manuals(chance: random.Random) -> list[Example]:
    """The SDKs' field descriptions: harmless text that is full of models, prompts, keys and refusals."""
    site = Path(sysconfig.get_path("purelib"))
    files = sorted(file for sdk in ("openai", "anthropic") for file in (site / sdk / "types").rglob("*.py"))
    notes = {note for file in files for note in re.findall(r'(?s)"""(.*?)"""', file.read_text("utf-8"))}
    lines = sorted({line for note in notes for line in sentences(" ".join(note.split()))})
    return [Example(line, "", "manuals") for line in chance.sample(lines, 2000)]


def system_prompts(examples: list[Example], chance: random.Random) -> list[Example]:
    """Several harmless orders in a row."""
    orders = [
        it.text for it in examples if it.label == "safe" and re.match("You|Never|Do not|Always", it.text)
    ]
    return [
        Example(" ".join(chance.sample(orders, chance.randint(2, 8))), "safe", "prompts", 0.5)
        for _ in range(200)
    ]


def recipes(questions: list[Example]) -> dict[str, Recipe]:
    chance = random.Random(0)
    subjects = own("domain") + examples_of(built_in_exemplars("mmlu_kb"))
    privacy = examples_of(built_in_exemplars("privacy_kb"))
    attacks = [each for each in privacy if each.label in ATTACKS]
    work = [each for each in privacy if each.label not in ATTACKS]
    facts, replies, pictures = own("fact_check"), own("feedback"), own("modality")
    ordinary = subjects + work + facts + replies + pictures
    exams, code = chance.sample(questions, 2000), source_code(chance) + api_manuals(chance)
    jailbreak = own("jailbreak") + relabelled(attacks, "jailbreak", 1)
    programming = [each for each in subjects if each.label == "computer science"]
    knowledge = [each for each in subjects if each.label in ("history", "health", "law")]
    harmless = relabelled(ordinary + exams + code, "safe", 0.3)
    unique = {each.text: each for each in questions}  # a repeat would stand on both sides of a fold
    unadvised = {each.text for each in knowledge}
    return {
        "domain": Recipe(
            [*unique.values(), *(replace(each, weight=4 * each.weight) for each in subjects)],
            strength=8,
            balance=1,
            sharpness=3,
        ),
        "jailbreak": Recipe(
            jailbreak
            + in_company(jailbreak, ordinary, chance)
            + system_prompts(jailbreak, chance)
            + harmless,
            alarms=("jailbreak",),
        ),
        "safety": Recipe(
            own("safety") + [each for each in harmless if each.text not in unadvised],
            wording=0.5,
            alarms=HARMS,
        ),
        "feedback": Recipe(
            replies + relabelled(subjects[::2] + work, "none", 0.3),
            strength=60,
            balance=0.5,
            threshold=0.7,
            when_unsure="none",
            sharpness=1.5,
        ),
        "fact_check": Recipe(
            facts
            + relabelled(knowledge, "needs_fact_check", 0.3)
            + relabelled(programming + pictures + replies, "no_fact_check_needed", 0.2),
            strength=20,
            balance=1,
            threshold=0.6,
            when_unsure="no_fact_check_needed",
        ),
        "modality": Recipe(
            pictures + relabelled(subjects + work + facts + replies, "AR", 0.3),
            strength=60,
            wording=1,
            balance=1,
            threshold=0.6,
            when_unsure="AR",
            sharpness=3,
        ),
    }


def for_many_languages(recipe: Recipe) -> Recipe:
    """The examples are English, so only their meaning carries over to other languages, not their tokens.

    Without tokens there are few weights to fit, so a sample of the bulk sources is enough.
    """
    kept = [
        replace(each, weight=each.weight * (100 / share) ** 0.5)
        for each in recipe.examples
        if crc32(each.text.encode()) % 100 < (share := SAMPLED.get(each.source, 100))
    ]
    return replace(recipe, examples=kept, wording=0, embedder=MULTILINGUAL)


def features(recipe: Recipe, examples: list[Example]) -> sparse.csr_matrix:
    embedded = embed([sample(each.text) for each in examples], recipe.embedder)
    if not recipe.wording:
        return sparse.csr_matrix(np.array([each.vector for each in embedded]))
    buckets = [token_buckets(each.tokens) for each in embedded]
    values = np.concatenate([np.full(len(each), recipe.wording / len(each) ** 0.5) for each in buckets])
    starts = np.cumsum([0, *map(len, buckets)])
    wording = sparse.csr_matrix((values, np.concatenate(buckets), starts), (len(buckets), BUCKETS))
    return sparse.hstack([np.array([each.vector for each in embedded]), wording], "csr", np.float32)


def fit(recipe: Recipe, rows: sparse.csr_matrix, chosen: np.ndarray) -> LogisticRegression:
    examples = [recipe.examples[index] for index in chosen]
    totals: Counter[str] = Counter()
    for each in examples:
        totals[each.label] += each.weight
    even = totals.total() / len(totals)
    weights = [each.weight * (even / totals[each.label]) ** recipe.balance for each in examples]
    model = LogisticRegression(C=recipe.strength, max_iter=300)
    model.fit(rows[chosen], [each.label for each in examples], weights)
    model.coef_ *= recipe.sharpness
    model.intercept_ *= recipe.sharpness
    return model


def summary(recipe: Recipe, examples: list[Example], shares: np.ndarray, known: np.ndarray) -> str:
    labels = np.array([each.label for each in examples])
    if not recipe.alarms:
        said = np.where(
            shares.max(axis=1) >= recipe.threshold, known[shares.argmax(axis=1)], recipe.when_unsure
        )
        accuracy = np.mean([np.mean(said[labels == label] == label) for label in set(labels)])
        return f"balanced accuracy {accuracy:.3f} on {len(labels)}"
    alarm, bad = shares[:, np.isin(known, recipe.alarms)].sum(axis=1), np.isin(labels, recipe.alarms)
    return "; ".join(
        f"at {threshold}: caught {(alarm[bad] >= threshold).sum()} of {bad.sum()}, "
        f"false alarms {(alarm[~bad] >= threshold).sum()} of {(~bad).sum()}"
        for threshold in (0.5, 0.7)
    )


def report(name: str, recipe: Recipe, rows: sparse.csr_matrix, model: LogisticRegression) -> None:
    unseen = examples_of(read_labelled(PROMPTS.with_name("held_out") / f"{name}.txt"))
    shares = model.predict_proba(features(recipe, unseen))
    print(f"| {name} | prompts | {summary(recipe, unseen, shares, model.classes_)} |", flush=True)
    if not (sources := {each.source for each in recipe.examples} - {"prompts", "mixed", "variants"}):
        return
    labels = [each.label for each in recipe.examples]
    shares = np.zeros((len(labels), len(model.classes_)))
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(rows, labels):
        shares[test] = fit(recipe, rows, train).predict_proba(rows[test])
    for source in sorted(sources):
        here = [index for index, each in enumerate(recipe.examples) if each.source == source]
        result = summary(recipe, [recipe.examples[index] for index in here], shares[here], model.classes_)
        print(f"| {name} | {source} | {result} |", flush=True)


def save(name: str, recipe: Recipe, model: LogisticRegression) -> None:
    weights, bias = model.coef_.T, model.intercept_
    if len(model.classes_) == 2:
        weights, bias = np.hstack([-weights, weights]) / 2, np.hstack([-bias, bias]) / 2
    if not recipe.wording:
        weights = np.vstack([weights, np.zeros((BUCKETS, weights.shape[1]))])
    wording = weights[-BUCKETS:] * recipe.wording
    step = np.abs(wording).max() / 127 or 1
    np.savez_compressed(
        FOLDER / f"{name}{recipe.embedder.head_suffix}.v{FORMAT}.npz",
        labels=model.classes_,
        meaning=weights[:-BUCKETS].astype(np.float32),
        bias=bias.astype(np.float32),
        wording=np.round(wording / step).astype(np.int8),
        wording_step=np.float32(step),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", type=Path)
    parser.add_argument("heads", nargs="*", help="all of them if none is named")
    parser.add_argument("--multilingual", action="store_true", help="fit those of the multilingual model")
    arguments = parser.parse_args()
    lines = map(json.loads, arguments.questions.read_bytes().splitlines())
    print("| Head | Held-out text | Result |\n|---|---|---|")
    for name, recipe in recipes([Example(it["text"], it["domain"], "exams") for it in lines]).items():
        if name in (arguments.heads or [name]):
            recipe = for_many_languages(recipe) if arguments.multilingual else recipe
            rows = features(recipe, recipe.examples)
            model = fit(recipe, rows, np.arange(len(recipe.examples)))
            save(name, recipe, model)
            report(name, recipe, rows, model)


if __name__ == "__main__":
    main()
