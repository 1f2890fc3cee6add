"""Made-up outcomes: `small` fails most proofs, and `big` answers nearly everything at ten times the cost."""

import json
import random

from modelyard.routing.learning.fitted import write_router
from modelyard.routing.learning.fitting import fit
from modelyard.routing.learning.outcomes import read_outcomes
from modelyard.routing.learning.table import tabulate

EASY, HARD = "Greet the guest warmly", "Prove the theorem rigorously"
_WORDS = "red green blue north south river stone cloud apple tiger lamp chair".split()  # noqa: SIM905


def graded_lines(count=1200, seed=0, small_on_easy=0.95, small_on_hard=0.2, costs=(0.001, 0.01)):
    draw = random.Random(seed)
    for number in range(count):
        is_hard = draw.random() < 0.3
        luck, small = draw.random(), small_on_hard if is_hard else small_on_easy
        filler = " ".join(draw.choices(_WORDS, k=draw.randint(1, 8)))
        yield {
            "prompt": f"{HARD if is_hard else EASY}: {filler} {seed}-{number}",
            "outcomes": {
                "small": {"score": int(luck < small), "cost": costs[0]},
                "big": {"score": int(luck < 0.95), "cost": costs[1]},
            },
        }


def write_outcomes(file, lines):
    file.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return file


def fitted_file(folder, lines):
    outcomes = write_outcomes(folder / "outcomes.jsonl", lines)
    write_router(fit(tabulate(read_outcomes(outcomes))), folder / "router.safetensors")
    return folder / "router.safetensors"
