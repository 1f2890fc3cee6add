"""The response cache: the CPU of a hit, a lookup among 100,000 meanings, and how often a hit is wrong.
Then stored responses: what a turn costs in a conversation that goes on by `previous_response_id`.

`question_pairs.tsv` is model-written and model-labelled. The threshold and rules were chosen on its
`fit` pairs, and then tried on its `check` pairs.
"""

import asyncio
import contextlib
import csv
import json
import math
import sqlite3
import statistics
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.harness import workloads
from benchmarks.harness.load import Client, http_request, measure, run
from benchmarks.harness.mock import mock_backend
from benchmarks.harness.peers import ALIAS, modelyard, provider_model
from benchmarks.harness.processes import print_table
from modelyard.classifiers.runtime import ClassifierRuntime
from modelyard.config.schema.services.model_catalog import ModelCatalog
from modelyard.config.schema.services.stores import ResponseCacheStore
from modelyard.protocols.call import ANONYMOUS
from modelyard.routing.plugins.caching.questions import is_near_miss, particulars, plain_form, wording
from modelyard.stores.answers import CachedAnswer, MemoryAnswers, QuestionVector

ENTRIES = 100_000
TURN_BYTES = 1000
THRESHOLD = ResponseCacheStore().similarity_threshold


def cost_of_a_hit():
    def recipe(name, *plugins):
        decision = {"name": name, "modelRefs": [{"model": ALIAS}], "plugins": plugins}
        return {"name": name, "routing": {"decisions": [decision]}}

    cache = {"type": "response_cache", "configuration": {"mode": "exact"}}
    recipes = [recipe("routed"), recipe("cached", cache)]
    entrypoints = [{"model_names": [each["name"]], "recipe": each["name"]} for each in recipes]
    loads = {
        "Small": workloads.small,
        "200 KB": workloads.coding_agent,
        "Stream of 50": lambda model: workloads.streamed(model, 50),
    }
    rows = []
    with mock_backend(tick=0.001) as mock:
        providers = {"models": [provider_model(mock.port)]}
        with modelyard({"providers": providers, "recipes": recipes, "entrypoints": entrypoints}) as server:
            for name, load in loads.items():
                requests = (
                    http_request("/v1/chat/completions", load(it)) for it in (ALIAS, "routed", "cached")
                )
                costs = [
                    measure(server, request, clients=16, seconds=1.5, expect=b"choices").cpu_us
                    for request in requests
                ]
                rows.append([name, *(f"{cost:.0f}" for cost in costs), f"{costs[0] / costs[2]:.2f}x"])
    print_table(
        ["CPU µs per request", "Relayed", "Routed and relayed", "Routed, exact hit", "Relay / hit"], rows
    )


async def converse(server, turns):
    """At each of these lengths, the mean CPU seconds of the last ten turns."""
    client, body = await Client.connect(server.port), {"model": ALIAS}
    for turn in range(1, max(turns) + 1):
        if turn + 9 in turns:
            before = server.cpu_seconds()
        body["input"] = f"Turn {turn}. ".ljust(TURN_BYTES, "x")
        status, reply = await client.ask(http_request("/v1/responses", body))
        assert status == 200, reply
        body["previous_response_id"] = json.loads(reply)["id"]
        if turn in turns:
            yield turn, (server.cpu_seconds() - before) / 10
    client.transport.close()


async def cost_of_a_chain(server):
    """Beside it, the same history sent whole each time, and not stored."""
    rows, file = [], server.config_file.parent / "state" / "responses.sqlite"
    client = await Client.connect(server.port)

    async def send_whole(turns):
        said = {"role": "user", "content": "x" * TURN_BYTES}, {"role": "assistant", "content": "Paris."}
        request = http_request("/v1/responses", {"model": ALIAS, "input": said * turns, "store": False})
        before = server.cpu_seconds()
        for _ in range(10):
            assert (await client.ask(request))[0] == 200
        return (server.cpu_seconds() - before) / 10

    await client.ask(http_request("/v1/responses", {"model": ALIAS, "input": "Open the store."}))
    await send_whole(1)
    async for turns, seconds in converse(server, (10, 100, 1000)):
        with contextlib.closing(sqlite3.connect(file)) as store:
            (size,) = store.execute(
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            ).fetchone()
        figures = seconds * 1e3, await send_whole(turns) * 1e3, turns * TURN_BYTES / 1e6, size / 1e6
        rows.append([f"{turns:,}", *(f"{each:.2f}" for each in figures)])
    client.transport.close()
    print_table(["Turns", "CPU ms a turn", "Sent whole, unstored", "MB said", "MB stored"], rows)


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


async def cost_of_a_lookup(real):
    """All in one group, the worst case. Entries are blends of real embeddings, so they crowd as those do."""
    chance = np.random.default_rng(0)
    store, answer = MemoryAnswers(ENTRIES, 2**30, "fifo"), CachedAnswer(b"", b"", "", [], 0, [])
    blends = (
        real[chance.integers(len(real), size=ENTRIES)] + 0.6 * real[chance.integers(len(real), size=ENTRIES)]
    )
    vectors = unit(unit(blends) + 0.4 * unit(chance.standard_normal(blends.shape, np.float32)))
    for number, vector in enumerate(vectors):
        await store.put(b"%d" % number, answer, math.inf, QuestionVector(b"", vector))
    times, found = [], 0
    for vector in vectors[:: ENTRIES // 500]:
        meaning = QuestionVector(b"", unit(vector + 0.3 * unit(chance.standard_normal(len(vector)))))
        began = time.thread_time()
        found += await store.nearest(meaning, THRESHOLD) is not None
        times.append((time.thread_time() - began) * 1e3)
    p99 = statistics.quantiles(times, n=100)[-1]
    print_table(
        ["Entries", "Lookup, CPU ms (median)", "p99", "Neighbours found, at cosine 0.96"],
        [[f"{ENTRIES:,}", f"{statistics.median(times):.2f}", f"{p99:.2f}", f"{found} of {len(times)}"]],
    )


async def hits_on_pairs():
    with Path(__file__).with_name("question_pairs.tsv").open(encoding="utf-8") as file:
        pairs = list(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    embedder, outcomes, real = await ClassifierRuntime(ModelCatalog(), None).embedder(), defaultdict(list), []
    for use, kind, first, second in pairs:
        real += list(await embedder.embed([plain_form(first), plain_form(second)], ANONYMOUS))
        agree = particulars(first) == particulars(second) and not is_near_miss(
            wording(first), wording(second)
        )
        outcomes[use, kind].append((float(real[-1] @ real[-2]), agree))
    looser = (0.9, 0.8)
    print_table(
        [
            "Set",
            "Difference",
            "Pairs",
            f"Hits at {THRESHOLD}",
            *(f"at {it}" for it in looser),
            f"By cosine {THRESHOLD} alone",
        ],
        [
            [*key, len(each)]
            + [sum(agree and cosine >= least for cosine, agree in each) for least in (THRESHOLD, *looser)]
            + [sum(cosine >= THRESHOLD for cosine, _ in each)]
            for key, each in outcomes.items()
        ],
    )
    return np.array(real)


async def meanings():
    await cost_of_a_lookup(await hits_on_pairs())


def chains():
    with mock_backend() as mock, modelyard({"providers": {"models": [provider_model(mock.port)]}}) as server:
        run(cost_of_a_chain(server))


if __name__ == "__main__":
    asyncio.run(meanings())
    cost_of_a_hit()
    chains()
