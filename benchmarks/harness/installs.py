"""Generated inputs for the commands: an install, a routing document and a channel of engines."""

import asyncio
import json
import os
import random
import sys
import time

import rattler

from benchmarks.harness.peers import provider_model
from benchmarks.harness.processes import free_port
from modelyard.base.yaml_output import to_yaml
from modelyard.stores.access.keys import SqliteKeys, issue_key
from modelyard.stores.usage import DAY, Sums, Totals, UsageStore
from tests.local.install.test_installing import write_channel
from tests.support.model_files import write_model

_WORDS = "explain compare prove summarize Übersetze código 解释 概念 説明して اشرح مفهوم the of a".split()  # noqa: SIM905


def write_install(home, count, backend_port):
    """`count` provider models, local models and decisions each. Returns the port that it listens on."""
    (home / "kcpps").mkdir(parents=True)
    vocabulary = {"tokenizer.ggml.tokens": [f"token{number}" for number in range(128_000)]}
    weights = write_model(home / "weights.gguf", vocabulary)
    port, numbers = free_port(), range(count)
    for number in numbers:
        os.link(weights, own := home / f"{number}.gguf")
        (home / "kcpps" / f"local-{number}.kcpps").write_text(json.dumps({"model_param": str(own)}))
    keywords = [{"name": f"topic-{n}", "keywords": [f"subject{n}", f"field {n}"]} for n in numbers]
    decisions = [
        {
            "name": f"decision-{n}",
            "rules": {"type": "keyword", "name": f"topic-{n}"},
            "modelRefs": [{"model": f"model-{n}"}, {"model": f"local-{n}"}],
        }
        for n in numbers
    ]
    models = [provider_model(backend_port, name=f"model-{n}") for n in numbers]
    engine = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "${PORT}"]
    document = {
        "server": {"bind": f"127.0.0.1:{port}"},
        "models": {"declared": {"idle": {"command": engine, "health_path": "/"}}},
        "providers": {"defaults": {"model": "model-0"}, "models": models},
        "routing": {"signals": {"keywords": keywords}, "decisions": decisions},
    }
    (home / "config.yaml").write_text(to_yaml(document))
    document["providers"]["defaults"] = {"default_model": "model-0"}
    (home / "older.yaml").write_text(to_yaml(document))
    probes = [
        {
            "expected_decision": f"decision-{n}",
            "variants": [{"id": str(at), "query": f"Question {at} on subject{n}"} for at in range(5)],
        }
        for n in numbers
    ]
    (home / "probes.yaml").write_text(to_yaml({"decisions": probes}))
    return port


def fill_stores(home, count):
    """`count` keys, each with a month's use of ten models."""

    async def fill():
        keys, usage = SqliteKeys(), UsageStore()
        for number in range(count):
            await issue_key(keys, {"name": f"key-{number}"})
        totals = Totals(requests=9, input_tokens=9000, output_tokens=900, cost={"USD": 0.05})
        pairs = [(f"key-{key}", f"model-{model}") for key in range(count) for model in range(10)]
        for day in reversed(range(30)):
            await usage.add([Sums(time.time() - day * DAY, *pair, totals) for pair in pairs], [])
        await keys.close()
        await usage.close()

    os.environ["MODELYARD_HOME"] = str(home)
    asyncio.run(fill())


def write_recipes(file, count):
    """Recipes of 18 KB each, with many kinds of signal, scores, rule trees, selectors and plugins."""
    names = [f"recipe-{number}" for number in range(count)]
    document = {
        "providers": {"models": [provider_model(1, name=name) for name in ("small", "large")]},
        "entrypoints": [{"model_names": [name], "recipe": name} for name in names],
        "recipes": [{"name": name, "routing": _routing(random.Random(name))} for name in names],
    }
    file.write_text(to_yaml(document), encoding="utf-8")


def _routing(chance):
    def phrases(count, words=10):
        return [" ".join(chance.choices(_WORDS, k=words)) for _ in range(count)]

    def leaves(*kinds):
        return [{"type": kind, "name": str(chance.randrange(4))} for kind in kinds]

    def rules(make):
        return [{"name": str(number), **make()} for number in range(4)]

    source = {"type": "regex", "pattern": r"(?m)^\s*\d+[.)]"}
    signals = {
        "keywords": rules(
            lambda: {"method": "regex", "keywords": [f"(?i)({'|'.join(phrases(8, 2))})" for _ in range(5)]}
        ),
        "embeddings": rules(lambda: {"threshold": 0.7, "candidates": phrases(18)}),
        "structure": rules(lambda: {"feature": {"type": "count", "source": source}, "predicate": {"gte": 2}}),
        "context": rules(lambda: {"min_tokens": "8K"}),
        "complexity": [
            {"name": "task", "hard": {"candidates": phrases(9)}, "easy": {"candidates": phrases(9)}}
        ],
    }
    inputs = [each | {"weight": 0.3} for each in leaves("keyword", "embedding", "structure", "context")]
    bands = [{"name": str(number), "gte": number / 4} for number in range(4)]
    factors = [{"factor": factor, "tolerance": 0.1} for factor in ("quality", "cost")]
    decisions = rules(
        lambda: {
            "rules": {
                "operator": "OR",
                "conditions": [
                    {"operator": "AND", "conditions": leaves("keyword", "embedding", "projection")}
                    for _ in range(3)
                ],
            },
            "modelRefs": [{"model": "small"}, {"model": "large"}],
            "algorithm": {
                "type": "multi_factor",
                "multi_factor": {"objective": {"strategy": "lexicographic", "priorities": factors}},
            },
            "plugins": [{"type": "system_prompt", "configuration": {"system_prompt": phrases(1, 30)[0]}}],
        }
    )
    projections = {
        "scores": [{"name": "effort", "inputs": inputs}],
        "mappings": [{"name": "bands", "source": "effort", "outputs": bands}],
    }
    return {"signals": signals, "projections": projections, "decisions": decisions}


def write_installed_engine(home, versions):
    """A channel on disk, whose newest llama.cpp is installed in `home`. Returns the channel's URL."""
    common = {
        "name": "llama.cpp",
        "build": "cpu_0",
        "build_number": 0,
        "subdir": str(rattler.Subdir.current()),
    }
    prefix = home / "engines" / "llama.cpp"
    for file in (prefix / "bin" / "llama-server", prefix / "conda-meta" / f"llama.cpp-{versions}-cpu_0.json"):
        file.parent.mkdir(parents=True)
        file.touch(0o755)
    return write_channel(home / "channel", [common | {"version": str(n + 1)} for n in range(versions)])
