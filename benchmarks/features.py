"""What each feature adds to a coding agent's request, at the usual size and at ten times that.

Each feature has a gateway of its own. The tools' results are source code from Python's library, and no
conversation repeats another's, so only a next turn finds anything in a cache.
"""

import argparse
import contextlib
import gzip
import http.client
import io
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.commands import command, cpu_of
from benchmarks.harness import company, peers, workloads
from benchmarks.harness.load import KEY
from benchmarks.harness.mock import mock_backend
from benchmarks.harness.processes import print_table

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SIZES = {"200 KB": 1, "2 MB": 10}
ROUNDS = 2
CHEAP, STRONG = "model-0", "model-1"


class Feature(NamedTuple):
    name: str
    asked: str = CHEAP
    sections: dict | None = None
    model: dict | None = None  # more settings of the cheap model
    headers: dict | None = None
    encode: Callable = bytes


def routing(signals, rules, **decision):
    """No request may match: a match could end the reading early."""
    special = {"name": "special", "priority": 1, "rules": rules, "modelRefs": [{"model": STRONG}], **decision}
    usual = {"name": "usual", "modelRefs": [{"model": CHEAP}]}
    return {"routing": {"signals": signals, "decisions": [special, usual]}}


def private(*allowed):
    rule = {"name": "a", "pii_types_allowed": allowed}
    return routing({"pii": [rule]}, {"type": "pii", "name": "a"}, private_only=True)


def features(port, router_file):
    escalating = routing(
        {"stuck": [{"name": "a"}], "keywords": [{"name": "a", "keywords": ["think hard"]}]},
        {"operator": "OR", "conditions": [{"type": kind, "name": "a"} for kind in ("stuck", "keyword")]},
    )
    parameters = {"remove": ["top_k"], "defaults": {"temperature": 0.7}, "set": {"metadata.team": "a"}}
    bedrock = {"provider": "bedrock", "region": "us-east-1", "base_url": f"http://127.0.0.1:{port}"}
    group = {"models": [CHEAP, STRONG]}
    return [
        Feature("None"),
        Feature("An end user and tags", headers={"x-vsr-end-user": "someone", "x-vsr-tags": "a,b"}),
        Feature("A gzip body", headers={"content-encoding": "gzip"}, encode=gzip.compress),
        Feature("A zstd body", headers={"content-encoding": "zstd"}, encode=zstd.compress),
        Feature("`parameters`", model={"parameters": parameters}),
        Feature("Signed for Bedrock", model={"backend_refs": [bedrock | {"cloud_auth": True}]}),
        Feature("A group", "group", {"model_groups": {"group": group}}),
        Feature("A fitted router", "group", {"model_groups": {"group": group | {"learned": router_file}}}),
        Feature("`stuck` and a keyword", "auto", escalating),
        Feature(
            "The same, with prompts kept", "auto", escalating | {"logging": {"prompts": {"enabled": True}}}
        ),
        Feature(
            "`private_only` on secrets",
            "auto",
            private("PERSON", "ORGANIZATION", "GPE", "EMAIL_ADDRESS", "IP_ADDRESS"),
        ),
    ]


def library_source():
    """Without the modules whose examples hold passwords and the like."""
    texts = (file.read_text("utf-8") for file in sorted(Path(os.__file__).parent.glob("*.py")))
    return "".join(text for text in texts if "passw" not in text.lower())


def two_turns(model, times, source):
    """A conversation's first request and its next, with what `source` has not yet given."""
    request = workloads.coding_agent(model, 200_000 * times, 120 * times, seed=source.tell())
    for message in request["messages"]:
        if message["role"] == "tool":
            message["content"] = source.read(len(message["content"]))
            assert message["content"], "Python's library is too short"
    return request | {"messages": request["messages"][:-2]}, request


def cost(server, feature, request):
    """In milliseconds: of all threads, and of the event loop's alone."""
    headers = {"content-type": "application/json", "x-api-key": KEY, **(feature.headers or {})}
    body = feature.encode(json.dumps(request).encode())
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        before = server.cpu_seconds(), server.loop_cpu_seconds()
        connection.request("POST", "/v1/chat/completions", body, headers)
        reply = connection.getresponse()
        answer = reply.read()
        time.sleep(0.002)  # a thread's time is counted once it sleeps
        after = server.cpu_seconds(), server.loop_cpu_seconds()
    decision = reply.getheader("x-vsr-selected-decision")
    if reply.status != 200 or decision == "special":
        raise RuntimeError(f"{feature.name}: {reply.status}, {decision}, {answer[:300]!r}")
    return [1000 * (now - then) for now, then in zip(after, before, strict=True)]


def row(feature, port, source):
    models = [
        peers.provider_model(port, name=CHEAP) | (feature.model or {}),
        peers.provider_model(port, name=STRONG),
    ]
    cells = [feature.name]
    with peers.modelyard({"providers": {"models": models}, **(feature.sections or {})}) as server:
        cost(server, feature, workloads.coding_agent(feature.asked, 40_000, 10, seed=-1))  # warms up
        for times in SIZES.values():
            pairs = (two_turns(feature.asked, times, source) for _ in range(ROUNDS))
            taken = [[cost(server, feature, request) for request in pair] for pair in pairs]
            cells += ["{:,.1f} ({:,.1f})".format(*min(column)) for column in zip(*taken, strict=True)]
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="part of a row's name")
    options = parser.parse_args()
    os.environ |= {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret"}
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with tempfile.TemporaryDirectory() as folder, mock_backend(tick=0.001) as mock:
        company.write_outcomes(Path(folder, "outcomes.jsonl"), company.Size(prompts=200))
        cpu_of(command("route fit outcomes.jsonl --output router.safetensors"), folder, rounds=1)
        source = library_source()
        rows = [
            row(feature, mock.port, io.StringIO(source))
            for feature in features(mock.port, f"{folder}/router.safetensors")
            if options.only in feature.name
        ]
    columns = (title for size in SIZES for title in (size, "Its next turn"))
    print_table(["CPU ms (on the event loop)", *columns], rows)


if __name__ == "__main__":
    main()
