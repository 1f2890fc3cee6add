"""An outcomes file as arrays, with a row for each prompt and a column for each model."""

import hashlib
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from modelyard.base.problems import UserError
from modelyard.config.report import choices
from modelyard.routing.learning.features import Array
from modelyard.routing.learning.outcomes import GradedPrompt

FEWEST_PROMPTS = 20


@dataclass(frozen=True)
class OutcomeTable:
    prompts: list[str]  # in the order of their hashes, so that the order of a file's lines changes nothing
    models: list[str]
    scores: Array  # NaN where there is none
    costs: Array
    notes: list[str]  # on what the file lacks


def tabulate(graded: Sequence[GradedPrompt], wanted: Sequence[str] = ()) -> OutcomeTable:
    """Of the `wanted` models, or else all. A prompt's repeats are averaged. Raises UserError for too few."""
    # Lines that came through different programs may spell one prompt in several ways.
    spellings = {_plain(it): it for it in sorted({each.prompt for each in graded}, reverse=True)}
    answers = [
        (prompt, model, outcome.score, outcome.cost)
        for each in graded
        for prompt in [spellings[_plain(each.prompt)]]
        for model, outcome in (each.outcomes or {}).items()
        if outcome and outcome.score is not None
    ]
    counts = Counter(model for _, model in {answer[:2] for answer in answers})
    for name in wanted:
        if name not in counts:
            raise UserError(f'There are no outcomes for "{name}". {choices(name, sorted(counts))}')
    named = sorted(set(wanted or counts))
    models = [name for name in named if counts[name] >= FEWEST_PROMPTS]
    columns = {name: column for column, name in enumerate(models)}
    answers = [answer for answer in answers if answer[1] in columns]
    prompts = sorted({answer[0] for answer in answers}, key=lambda it: hashlib.sha256(it.encode()).digest())
    rows = {prompt: row for row, prompt in enumerate(prompts)}
    cells = np.array([rows[prompt] * len(models) + columns[model] for prompt, model, *_ in answers], np.intp)
    scores, costs = (
        _means(cells, np.array([answer[field] for answer in answers], float), (len(prompts), len(models)))
        for field in (2, 3)
    )
    complete = int((~np.isnan(scores)).all(axis=1).sum())
    if len(models) < 2 or complete < FEWEST_PROMPTS:
        found = ", ".join(f'{counts[name]:,} for "{name}"' for name in named) or "none"
        raise UserError(
            f"There is too little data. It takes two or more models that were all scored on the same "
            f"{FEWEST_PROMPTS} prompts, and better 1,000. Scored prompts: {found}. Collect more outcomes."
        )
    notes = [f'"{it}" is left out: it has only {counts[it]} outcomes.' for it in named if it not in columns]
    if complete < len(prompts):
        lacking = len(prompts) - complete
        notes.append(f"{lacking:,} prompts lack a model's score. They are learned from, but not measured on.")
    unpriced = np.isnan(costs).all(axis=0)
    if not unpriced.all():
        notes += [f'"{models[it]}" has no costs, so it counts as free.' for it in np.flatnonzero(unpriced)]
    costs[:, unpriced] = 0
    return OutcomeTable(prompts, models, scores, costs, notes)


def _plain(prompt: str) -> str:
    return unicodedata.normalize("NFC", prompt).replace("\r\n", "\n").replace("\u00a0", " ").strip()


def _means(cells: Array, values: Array, shape: tuple[int, int]) -> Array:
    known, size = ~np.isnan(values), shape[0] * shape[1]
    totals, counts = np.bincount(cells[known], values[known], size), np.bincount(cells[known], minlength=size)
    means: Array = np.divide(totals, counts, out=np.full(size, np.nan), where=counts > 0)
    return means.reshape(shape)
