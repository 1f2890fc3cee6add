"""Finds the scale on which documents' similarity thresholds route as their authors meant.

    python -m fitting.calibrate FOLDER

FOLDER holds documents NAME.yaml, each with a NAME.probes.yaml. Each is scored in turn with the scale that
suits the others best. Probes seldom hang on a similarity, so many scales tie; of those, the one nearest
to `usual_scale` is taken. The last row is fitted on all of them, and belongs in `classifiers/calibration.py`.
"""

import argparse
import asyncio
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from fitting.embeddings import embed
from fitting.fit_heads import own
from modelyard.classifiers.calibration import BUILT_IN, OWN_COSINES, Scale
from modelyard.classifiers.phrases import PhraseBank
from modelyard.config.load import load_config
from modelyard.config.schema.routing.knowledge_bases import PrototypeScoring
from modelyard.gateway.directory import Directory
from modelyard.gateway.providers import Providers
from modelyard.local.yard import Yard
from modelyard.routing.probes import read_probes, run_probes
from modelyard.routing.router import build_router

GRID = np.array(list(product(np.arange(0.3, 0.76, 0.05), (0.5, 0.75, 1, 1.5, 2), (0.5, 0.6, 0.7, 0.8))))
SCALES = [
    replace(BUILT_IN, related=related, margin_gain=gain, repeated=repeated)
    for related, gain, repeated in GRID.round(2).tolist()
]


async def passes(probes_file: Path, scales: list[Scale]) -> np.ndarray:
    """For each scale, whether each probe got its decision."""
    config, yard = load_config(document_of(probes_file)), Yard()
    router = await build_router(config, Directory(Providers(yard).build(config.models), yard), None)
    embedder = await router.resources.classifiers.embedder()
    probes, rows = read_probes(probes_file), []
    for embedder.scale in scales:
        rows.append([result.passed for result in await run_probes(router, probes)])
    return np.array(rows)


def usual_scale(documents: list[Path]) -> np.ndarray:
    """Margins as they are, and a usual threshold that one everyday prompt in 300 passes by chance."""
    everyday = [each.text for each in own("domain") if each.weight == 1]
    scores = []
    for file in documents:
        for rule in load_config(file).document.routing.signals.embeddings:
            bank = PhraseBank(np.array([each.vector for each in embed(rule.candidates)]), PrototypeScoring())
            scores += [bank.score(each.vector) for each in embed(everyday)]
    return np.array([np.quantile(scores, 299 / 300) if scores else BUILT_IN.related, 1, BUILT_IN.repeated])


def best(passed: np.ndarray, documents: list[Path]) -> int:
    tied = np.flatnonzero(passed == passed.max())
    distances = np.linalg.norm((GRID[tied] - usual_scale(documents)) / GRID.std(axis=0), axis=1)
    return int(tied[distances.argmin()])


def document_of(probes_file: Path) -> Path:
    return probes_file.with_name(probes_file.name.replace(".probes", ""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    files = sorted(parser.parse_args().folder.glob("*.probes.yaml"))
    results = {file.name: asyncio.run(passes(file, [*SCALES, OWN_COSINES])) for file in files}
    passed = {name: rows[:-1].sum(axis=1) for name, rows in results.items()}
    total = sum(passed.values())
    print("| Scored | Passed | Of | With plain cosines | Scale |\n|---|---|---|---|---|")
    for name, rows in results.items():
        chosen = best(total - passed[name], [document_of(file) for file in files if file.name != name])
        print(f"| {name} | {passed[name][chosen]} | {rows.shape[1]} | {rows[-1].sum()} | {SCALES[chosen]} |")
    chosen = best(total, list(map(document_of, files)))
    print(f"| all, not held out | {total[chosen]} | | | {SCALES[chosen]} |")


if __name__ == "__main__":
    main()
