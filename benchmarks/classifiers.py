"""What the signals that need a model cost, and whether they disturb flowing streams.

    python -m benchmarks.classifiers

Accuracy is measured by `fitting.fit_heads`, `fitting.score_pii` and `fitting.calibrate`.
"""

import asyncio
import itertools
import json
import random
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness.load import Client, http_request, run
from benchmarks.harness.mock import MODEL, mock_backend
from benchmarks.harness.processes import free_port, print_table, running
from modelyard.classifiers.built_in import ENGLISH
from modelyard.classifiers.inference.encoder import Encoder
from modelyard.classifiers.inference.model_files import find_files
from modelyard.config.load import load_config
from modelyard.gateway.directory import Directory
from modelyard.gateway.providers import Providers
from modelyard.local.yard import Yard
from modelyard.protocols.openai.chat.dialect import CHAT
from modelyard.routing.router import build_router

RULES = {
    "embedding": ("embeddings", {"name": "a", "threshold": 0.9, "candidates": ["refund my invoice"]}),
    "domain": ("domains", {"name": "law"}),
    "complexity": (
        "complexity",
        {"name": "a", "hard": {"candidates": ["prove this theorem"]}, "easy": {"candidates": ["say hello"]}},
    ),
    "jailbreak": ("jailbreak", {"name": "a"}),
    "pii": ("pii", {"name": "a"}),
}
RANKING = ("embedding", "domain", "complexity")
_chance = random.Random(0)


def document(kinds, port=9):
    signals = {RULES[kind][0]: [RULES[kind][1]] for kind in kinds}
    names = {kind: RULES[kind][1]["name"] + (":hard" if kind == "complexity" else "") for kind in kinds}
    rules = {"operator": "OR", "conditions": [{"type": kind, "name": name} for kind, name in names.items()]}
    model = {"name": MODEL, "backend_refs": [{"provider": "vllm", "endpoint": f"127.0.0.1:{port}"}]}
    return {
        "providers": {"defaults": {"model": MODEL}, "models": [model]},
        "routing": {
            "signals": signals,
            "decisions": [{"name": "d", "rules": rules, "modelRefs": [{"model": MODEL}]}],
        },
    }


class Prose:
    """Texts that no cache has seen: the licence's sentences, each with its words in a new order."""

    def __init__(self):
        self.encoder = Encoder(find_files(ENGLISH.source))
        text = (Path(__file__).parents[1] / "LICENSE").read_text("utf-8")
        self._sentences = [
            words[:20] for each in text.split(".") if len(words := re.findall(r"\w+", each)) > 8
        ]

    def text(self, tokens):
        made, count = [], 2
        while count < tokens:
            words = _chance.choice(self._sentences)
            made.append(" ".join(_chance.sample(words, len(words))).capitalize() + ".")
            count += len(self.encoder.tokenize(made[-1])[0]) - 2
        return " ".join(made[:-1] or made)


async def reading_ms(folder, kinds, conversations, **catalog):
    """Median processor time, of all threads, to read every one of these signals."""
    file = folder / "config.yaml"
    file.write_text(json.dumps(document(kinds) | {"global": {"model_catalog": catalog}}))
    config, yard = load_config(file), Yard()
    router = await build_router(config, Directory(Providers(yard).build(config.models), yard), None)
    times = []
    for turns in conversations:
        body = {"model": "auto", "messages": [{"role": "user", "content": turn} for turn in turns]}
        call = CHAT.read_call("POST", "/v1/chat/completions", {}, json.dumps(body).encode())
        began = time.process_time()
        evaluation = (await router.begin(router.first_recipe(), call)).evaluation
        await evaluation.read_all()
        times.append(time.process_time() - began)
        if any(reading.unknown for reading in evaluation.readings.values()):
            raise RuntimeError(evaluation.readings)
    return statistics.median(times[1:]) * 1000


def one_pass_ms(prose, texts):
    times = []
    for text in texts:
        began = time.process_time()
        prose.encoder.read(text)
        times.append(time.process_time() - began)
    return statistics.median(times) * 1000


async def costs(folder, prose):
    short, medium, long = ([[prose.text(size)] for _ in range(21)] for size in (40, 512, 8000))
    one_pass = one_pass_ms(prose, [text for [text] in medium])
    together = await reading_ms(folder, (*RANKING, "jailbreak"), medium)
    ranking = [await reading_ms(folder, RANKING, texts) for texts in (short, medium, long)]
    multilingual = [await reading_ms(folder, RANKING, it[:6], multilingual=True) for it in (medium, long)]
    history = [text for [text] in long[:4]]
    named = [[text.replace(".", " for Maria Lopez.")] for [text] in long[:3]]
    growing = [history + [text for [text] in short[:count]] for count in range(21)]
    rows = [
        ("One embedding pass, 512 tokens", one_pass, ""),
        (
            "Embedding, domain, complexity, jailbreak, 512 tokens",
            together,
            f"{together / one_pass:.2f}× (1.2×)",
        ),
        ("Ranking signals, 20 tokens", ranking[0], ""),
        ("Ranking signals, 512 tokens", ranking[1], ""),
        ("Ranking signals, 8,000 tokens", ranking[2], f"{ranking[2] / ranking[1]:.2f}× (1.5×)"),
        ("Multilingual ranking signals, 512 tokens", multilingual[0], ""),
        ("Multilingual ranking signals, 8,000 tokens", multilingual[1], ""),
        ("Jailbreak, 8,000 tokens", await reading_ms(folder, ["jailbreak"], long[:4]), ""),
        ("PII, 8,000 tokens", await reading_ms(folder, ["pii"], long[:4]), ""),
        ("PII, 8,000 tokens and a name in every sentence", await reading_ms(folder, ["pii"], named), ""),
        ("PII, one more turn after 32,000 tokens", await reading_ms(folder, ["pii"], growing), ""),
    ]
    print_table(("Work", "CPU ms", "Ratio (target)"), [(name, f"{ms:.1f}", note) for name, ms, note in rows])


class Listener(Client):
    def __init__(self):
        self.heard = []
        super().__init__()

    def on_chunk_complete(self):
        self.heard.append(time.perf_counter())


async def stream_gaps(port, busy_requests):
    """The p99 gap in ms between the events of 20 streams, and how many requests were classified meanwhile."""
    path, waiting, answered = "/v1/chat/completions", list(busy_requests), 0

    async def keep_busy():
        nonlocal answered
        client = await Client.connect(port)
        try:
            while True:
                status, body = await client.ask(waiting.pop())
                if status != 200:
                    raise RuntimeError(body)
                answered += 1
        finally:
            client.transport.close()

    busy = [asyncio.create_task(keep_busy()) for _ in range(16 if waiting else 0)]
    listeners = [await Listener.connect(port) for _ in range(20)]
    body = {
        "model": MODEL,
        "stream": True,
        "max_tokens": 400,
        "messages": [{"role": "user", "content": "Hi"}],
    }
    await asyncio.gather(*(each.ask(http_request(path, body)) for each in listeners))
    for task in busy:
        if not task.cancel():
            task.result()
    gaps = sorted(b - a for each in listeners for a, b in itertools.pairwise(each.heard))
    return gaps[int(len(gaps) * 0.99)] * 1000, answered


def streams(folder, prose):
    bodies = (
        {"model": "auto", "messages": [{"role": "user", "content": prose.text(512)}]} for _ in range(900)
    )
    requests = [http_request("/v1/chat/completions", body) for body in bodies]
    file, port = folder / "config.yaml", free_port()
    with mock_backend() as backend:
        file.write_text(json.dumps(document(RULES, backend.port)))
        command = [sys.executable, "-m", "modelyard", "serve", "--config", file, "--port", port]
        with running(command, port, env={"MODELYARD_HOME": str(folder)}, ready_path="/ready"):
            (idle, _), (busy, answered) = run(stream_gaps(port, [])), run(stream_gaps(port, requests))
    rows = [
        ("Idle", f"{idle:.1f}", ""),
        (f"Saturated ({answered} requests)", f"{busy:.1f}", f"{busy - idle:.1f} (10)"),
    ]
    print_table(("Classifiers", "p99 gap between events, ms", "Growth (target)"), rows)


def main():
    prose = Prose()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(costs(Path(folder), prose))
        streams(Path(folder), prose)


if __name__ == "__main__":
    main()
