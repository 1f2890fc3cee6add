"""CPU that routing takes for one request, with no model and no socket."""

import asyncio
import random
import statistics
import string
import time

from benchmarks.harness.processes import print_table
from tests.support.routing import chat_call, decision, leaf, routes, tree

DECISIONS, KEYWORDS_EACH, ROUNDS = 100, 10, 5
chance = random.Random(1)


def word(letters=string.ascii_lowercase):
    return "".join(chance.choices(letters, k=chance.randint(3, 10)))


def hundred_decisions(keywords, method):
    """Each tests a keyword rule of its own, and most a context band or the structure as well."""
    sources = [
        {"type": "regex", "pattern": r"\?"},
        {"type": "regex", "pattern": r"(?m)^\d+\. "},
        {"type": "keyword_set", "keywords": ["must", "never", "at most"]},
        {"type": "sequence", "sequences": [["first", "then"]]},
    ]
    signals = {
        "keywords": [
            {"name": f"k{n}", "keywords": keywords[n::DECISIONS], "method": method} for n in range(DECISIONS)
        ],
        "context": [{"name": "short", "max_tokens": 200}, {"name": "long", "min_tokens": 201}],
        "structure": [
            {"name": f"s{n}", "feature": {"type": "count", "source": source}, "predicate": {"gte": 2}}
            for n, source in enumerate(sources)
        ],
    }

    def rules(n):
        own, long, shaped = leaf("keyword", f"k{n}"), leaf("context", "long"), leaf("structure", f"s{n % 4}")
        either = tree("OR", leaf("context", "short"), tree("NOT", shaped))
        return (tree("AND", own, long), tree("AND", own, shaped), tree("AND", own, either))[n % 3]

    decisions = [decision(f"d{n}", rules(n), models="ab", priority=n) for n in range(DECISIONS)]
    return routes(*decisions, signals=signals)


async def one_decision(models, algorithm):
    """Its models have a full record of reply times."""
    offered = decision("d", leaf("keyword", "urgent"), models, algorithm={"type": algorithm})
    router = await routes(offered, signals={"keywords": [{"name": "urgent", "keywords": ["urgent"]}]})
    for model in router.models.values():
        for _ in range(256):
            model.speed.note(chance.random(), chance.random(), 100)
    return router


def message(size, keywords, letters=string.ascii_lowercase):
    words = [word(letters) for _ in range(size // 7)] + keywords + ["why?", "must"] * 2
    text = " ".join(chance.sample(words, len(words))).encode()[:size]
    return text.decode(errors="ignore")


async def microseconds(router, texts, model="auto"):
    """The median round. Every request is parsed afresh."""
    rounds = []
    for _ in range(ROUNDS):
        calls = [chat_call(text, model) for text in texts]
        began = time.process_time()
        for call in calls:
            await router.router.route(call)
        rounds.append((time.process_time() - began) / len(calls) * 1e6)
    return statistics.median(rounds)


async def main():
    keywords = [word() + word() for _ in range(DECISIONS * KEYWORDS_EACH)]
    router, rows = await hundred_decisions(keywords, "literal"), []
    rows.append(("A model named directly, with no card", await microseconds(router, ["Hi"] * 20_000, "a")))
    router.make_local("c", stated_window=8192, capabilities=frozenset(["text"]))
    direct = [message(2048, [])] * 2000
    rows.append(("A local model named directly, 2 KB", await microseconds(router, direct, "c")))
    for label, models, algorithm in (
        ("one model", "a", "static"),
        ("two models", "ab", "static"),
        ("multi_factor over three", "abc", "multi_factor"),
        ("latency_aware over three", "abc", "latency_aware"),
    ):
        small = await one_decision(models, algorithm)
        questions = [f"This is urgent: what is {n} squared?" for n in range(2000)]
        rows.append((f"One keyword rule, a short question; {label}", await microseconds(small, questions)))
    for label, size, hits, letters, count in (
        ("2 KB, no keyword hits", 2048, 0, string.ascii_lowercase, 1000),
        ("2 KB, five keywords hit", 2048, 5, string.ascii_lowercase, 1000),
        ("2 KB of Cyrillic", 2048, 5, "абвгдежзиклмнопрстуфх", 500),
        ("200 KB", 200_000, 5, string.ascii_lowercase, 10),
        ("200 KB of Chinese", 200_000, 5, "港的灯又灭了，。", 10),
        ("2 MB", 2_000_000, 5, string.ascii_lowercase, 6),
    ):
        texts = [message(size, chance.sample(keywords, hits), letters) for _ in range(count)]
        rows.append((f"100 decisions, 1,000 keywords; {label}", await microseconds(router, texts)))
    texts = [message(2048, chance.sample(keywords, 5)) for _ in range(20)]
    for method in ("regex", "bm25", "ngram", "fuzzy"):
        router = await hundred_decisions(keywords, method)
        rows.append((f"The same as {method} keywords; 2 KB", await microseconds(router, texts)))
    print_table(("Work", "CPU, microseconds"), [(label, f"{figure:,.1f}") for label, figure in rows])


if __name__ == "__main__":
    asyncio.run(main())
