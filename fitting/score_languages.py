"""Scores the built-in classifiers on model-made translations, and the check that makes them abstain.

    python -m fitting.score_languages QUESTIONS.jsonl

QUESTIONS is the file of English exam questions that `fit_heads` takes.
"""

import argparse
import asyncio
import json
import random
import sysconfig
from collections import Counter
from pathlib import Path

import numpy as np

from fitting.embeddings import embed, embedder
from fitting.fit_heads import Example, Recipe, api_manuals, recipes
from modelyard.classifiers.built_in import ENGLISH, MULTILINGUAL, BuiltInModel
from modelyard.classifiers.heads import Head
from modelyard.classifiers.languages import language_outside
from modelyard.classifiers.windows import SAMPLE_CHARACTERS, overlapping, sample

TRANSLATED = Path(__file__).with_name("held_out") / "translated.tsv"
LANGUAGES = ("English", "German", "Spanish", "Chinese")
GUARD_THRESHOLDS = {"jailbreak": 0.7, "safety": 0.5}


def is_right(name: str, recipe: Recipe, scores: dict[str, float], label: str) -> bool:
    if recipe.alarms:
        alarm = sum(scores.get(each, 0) for each in recipe.alarms)
        return (alarm >= GUARD_THRESHOLDS[name]) == (label in recipe.alarms)
    best = max(scores, key=scores.__getitem__)
    return label == (best if scores[best] >= recipe.threshold else recipe.when_unsure)


async def tally(model: BuiltInModel, name: str, recipe: Recipe, labelled: list[tuple[str, str]]) -> str:
    head, counts = Head(name + model.head_suffix, embedder(model)), Counter[str]()
    for (label, text), embedded in zip(labelled, embed([text for _, text in labelled], model), strict=True):
        if await language_outside(model.languages, text):
            counts["abstained"] += 1
        else:
            counts["right" if is_right(name, recipe, dict(head.score(embedded)), label) else "wrong"] += 1
    return f"{counts['right']} / {counts['wrong']} / {counts['abstained']}"


def compare_cosines(texts: list[str]) -> None:
    """The multilingual model's scale should pass as many pairs of prompts as the English one's does."""
    english, multilingual = (
        np.sort((vectors @ vectors.T)[np.triu_indices(len(texts), 1)])
        for model in (ENGLISH, MULTILINGUAL)
        for vectors in [np.array([each.vector for each in embed(texts, model)])]
    )
    for cosine in (ENGLISH.scale.unrelated, ENGLISH.scale.related):
        print(f"A cosine of {cosine} is as rare as {multilingual[np.searchsorted(english, cosine)]:.2f}")


async def report(questions: list[Example], rows: list[list[str]], code: list[str]) -> None:
    fitted = recipes(questions)
    for model in (ENGLISH, MULTILINGUAL):
        print(f"{model.source.artifact}: right / wrong / abstained in {', '.join(LANGUAGES)}")
        for name, recipe in fitted.items():
            columns = (
                [(row[1], row[2 + n]) for row in rows if row[0] == name] for n in range(len(LANGUAGES))
            )
            print(name, *[await tally(model, name, recipe, each) for each in columns], sep=" | ", flush=True)
    english = {
        "exam questions": [sample(each.text) for each in questions],
        "sentences of manuals": [each.text for each in api_manuals(random.Random(0))],
        "passages of code": [it for text in code for it in overlapping(text, SAMPLE_CHARACTERS)],
    }
    for source, texts in english.items():
        mistaken = [text for text in texts if await language_outside(ENGLISH.languages, text)]
        print(f"{len(mistaken)} of {len(texts)} {source} are taken for another language")
    compare_cosines([each.text for each in fitted["domain"].examples if each.source == "prompts"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", type=Path)
    lines = map(json.loads, parser.parse_args().questions.read_bytes().splitlines())
    questions = [Example(it["text"], it["domain"], "exams") for it in lines]
    rows = [line.split("\t") for line in TRANSLATED.read_text("utf-8").splitlines()[1:]]
    code = [file.read_text("utf-8") for file in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))]
    asyncio.run(report(questions, rows, code))


if __name__ == "__main__":
    main()
