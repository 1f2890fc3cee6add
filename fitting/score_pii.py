"""Prints how much the built-in `pii` signal flags, with a rule that allows organizations and places.

    python -m fitting.score_pii FOLDER            # the half of the samples that is kept aside
    python -m fitting.score_pii FOLDER --working  # the other half, with each mistake
    python -m fitting.score_pii --code FILE...    # each file as one prompt

FOLDER has `synthetic`, `credentials` and `ordinary.jsonl.gz`; fitting/README.md describes them.
"""

import argparse
import asyncio
import gzip
import json
import tempfile
import zlib
from collections import Counter
from pathlib import Path

from modelyard.config.load import load_config
from modelyard.protocols.openai.chat.dialect import CHAT
from modelyard.routing.resources import Resources
from modelyard.routing.signals.learned import SIGNALS
from modelyard.routing.signals.signal import SignalSetup
from modelyard.routing.signals.view import View

IDENTIFIERS = {
    *("PERSON", "STREET_ADDRESS", "CREDIT_CARD", "PHONE_NUMBER", "EMAIL_ADDRESS", "IBAN_CODE", "US_SSN"),
    *("IP_ADDRESS", "US_DRIVER_LICENSE"),
}
THRESHOLD = 0.9


async def guard(allowed=("ORGANIZATION", "GPE")):
    """Gives an async function from a user's turn to the types that make the rule match."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "config.yaml"
        file.write_text(
            json.dumps({"routing": {"signals": {"pii": [{"name": "p", "pii_types_allowed": allowed}]}}})
        )
        config = load_config(file)
    routing = config.document.routing
    setup = SignalSetup(config, None, "default", routing, Resources(config, None, None), {"pii": ["p"]})
    signal = await SIGNALS["pii"].compile(routing.signals.pii, setup)

    async def types_in(text):
        body = json.dumps({"model": "auto", "messages": [{"role": "user", "content": text}]}).encode()
        reading = await signal.read(View(CHAT.read_call("POST", "/v1/chat/completions", {}, body)))
        return sorted(kind for kind, score in reading.labels["p"].items() if score >= THRESHOLD)

    return types_in


def half(folder, name, key, is_working):
    with gzip.open(folder / f"{name}.jsonl.gz") as lines:
        rows = map(json.loads, lines)
        return [row for row in rows if (zlib.crc32(str(row[key]).encode()) % 2 == 0) == is_working]


async def score_samples(folder, is_working):
    # Whole templates are kept aside. Ordinary prompts have none, so they are split one by one.
    people, secrets = (half(folder, name, "group", is_working) for name in ("synthetic", "credentials"))
    found = [(row, IDENTIFIERS & {span["type"] for span in row["spans"]}) for row in people]
    sets = (
        ("With an identifier", True, [row for row, types in found if types]),
        ("With one that is not a name", True, [row for row, types in found if types - {"PERSON"}]),
        ("With a credential", True, [row for row in secrets if row["secret"]]),
        ("With a lookalike of one", False, [row for row in secrets if not row["secret"]]),
        ("Ordinary", False, half(folder, "ordinary", "text", is_working)),
    )
    types_in = await guard()
    for title, is_personal, rows in sets:
        flagged = 0
        for row in rows:
            types = await types_in(row["text"])
            flagged += bool(types)
            if is_working and bool(types) != is_personal:
                print(f"  wrong: {types} {row['text'][:200]!r}")
        print(f"{title}: {flagged} of {len(rows)} flagged ({flagged / len(rows):.1%})")


async def score_code(files):
    types_in, counts, flagged = await guard(), Counter(), 0
    for file in files:
        types = await types_in(file.read_text("utf-8", errors="replace"))
        counts.update(types)
        if types:
            flagged += 1
            print(f"  {file}: {types}")
    print(f"{flagged} of {len(files)} files flagged: {dict(counts)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--working", action="store_true")
    parser.add_argument("--code", action="store_true")
    options = parser.parse_args()
    asyncio.run(
        score_code(options.paths) if options.code else score_samples(options.paths[0], options.working)
    )
