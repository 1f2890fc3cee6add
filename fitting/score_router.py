"""Measures the learned selector on public outcomes, for the table in fitting/README.md.

    OMP_NUM_THREADS=1 python fitting/score_router.py FOLDER

FOLDER holds two-models.jsonl.gz, mmlu-pro.jsonl.gz and math-and-code.jsonl.gz. A quarter of the prompts is
held out, by hash. To try a change of method, pass --tuning, which leaves that quarter out altogether and
measures on another.
"""

import argparse
import asyncio
import hashlib
import json
import random
import tempfile
import time
from pathlib import Path

import numpy as np

from modelyard.config.load import load_config_text
from modelyard.config.schema.routing.algorithms import LearnedSettings
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.openai.chat.dialect import CHAT
from modelyard.routing.learning.fitted import write_router
from modelyard.routing.learning.fitting import fit
from modelyard.routing.learning.outcomes import read_outcomes
from modelyard.routing.learning.policy import policy_for
from modelyard.routing.learning.table import tabulate
from modelyard.routing.learning.trials import Trials

SETS = ("two-models", "mmlu-pro", "math-and-code")
AIMS = (0.99, 0.95, 0.9)
SMALL_FITS = 5


def quarter(graded):
    return hashlib.sha256(graded.prompt.encode()).digest()[0] // 64


def trials_on(router, graded):
    table = tabulate(graded)
    scores, costs = map(np.array, zip(*map(router.predictor.predict, table.prompts), strict=True))
    return Trials(scores, costs, table.scores, table.costs)


def delivered(router, unseen, aim):
    """The quality and the cost on unseen prompts, at the price that the selector would set."""
    own = router.trials.among(range(len(router.models)))
    policy = policy_for(own, LearnedSettings(file=Path(), keep_quality=aim))
    chosen = policy.merits(unseen.predicted_scores, unseen.predicted_costs).argmax(axis=1)
    return [each[np.arange(len(chosen)), chosen].mean() for each in unseen.relative]


async def seconds_for_a_choice(router, graded):
    """CPU time for all of routing a call to a group, of which the selector is a part."""
    with tempfile.TemporaryDirectory() as folder:
        write_router(router, file := Path(folder, "router.safetensors"))
        models = [{"name": it, "backend_refs": [{"endpoint": "127.0.0.1:9"}]} for it in router.models]
        groups = {"smart": {"models": router.models, "learned": str(file)}}
        config = load_config_text(json.dumps({"providers": {"models": models}, "model_groups": groups}))
        routing = await (gateway := Gateway()).rehearse(config)
    bodies = ({"model": "smart", "messages": [{"role": "user", "content": it.prompt}]} for it in graded)
    calls = [CHAT.read_call("POST", "/v1/chat/completions", {}, json.dumps(it).encode()) for it in bodies]
    began = time.process_time()
    for call in calls:
        await routing.route(call)
    seconds = time.process_time() - began
    await routing.close()
    await gateway.stop()
    return seconds / len(calls)


def measure(name, seen, held_out):
    began = time.process_time()
    router = fit(tabulate(seen))
    print(f"\n{name}: fitted on {len(seen):,} prompts in {time.process_time() - began:.1f} s of CPU")
    print(f"  CPU for a choice: {asyncio.run(seconds_for_a_choice(router, held_out)) * 1000:.2f} ms")
    unseen = trials_on(router, held_out)
    for label, trials in (
        ("cross-validated", router.trials.among(range(len(router.models)))),
        ("held out", unseen),
    ):
        learned, mixing = (curve.cost_of(0.99) for curve in (trials.learned(), trials.random_mixing()))
        print(f"  Cost at 99%, {label} ({len(trials.scores):,}): {learned:.3f}; random {mixing:.3f}")
    for aim in AIMS:
        print(
            "  keep_quality {}: delivers {:.3f} at a cost of {:.3f}".format(
                aim, *delivered(router, unseen, aim)
            )
        )
    if name != "two-models":
        return
    mmlu, held_mmlu = ([it for it in part if it.group.startswith("mmlu/")] for part in (seen, held_out))
    print(f"  APGR on MMLU, held out ({len(held_mmlu):,}): {trials_on(router, held_mmlu).apgr():.3f}")
    for seed in range(SMALL_FITS):
        small = fit(tabulate(random.Random(seed).sample(mmlu, 1000)))
        unseen = trials_on(small, held_mmlu)
        quality, cost = delivered(small, unseen, 0.99)
        print(
            f"  From 1,000: APGR {unseen.apgr():.3f}; keep_quality 0.99 delivers {quality:.3f} at {cost:.3f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tuning", action="store_true")
    arguments = parser.parse_args()
    measured = 1 if arguments.tuning else 0
    for name in SETS:
        graded = read_outcomes(arguments.folder / f"{name}.jsonl.gz")
        seen = [each for each in graded if quarter(each) > measured]
        measure(name, seen, [each for each in graded if quarter(each) == measured])


if __name__ == "__main__":
    main()
