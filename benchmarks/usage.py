"""What logs, metrics and usage cost a request, and how long usage queries take on a large store.

The first is the CPU time of all threads, with requests noted at a steady 20,000 a second and no HTTP.
"""

import argparse
import asyncio
import json
import os
import random
import statistics
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta

import uvloop

from benchmarks.harness.processes import print_table
from modelyard.config.load import load_config_text
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.call import Caller
from modelyard.protocols.neutral.events import Usage
from modelyard.protocols.openai.chat.dialect import CHAT
from modelyard.stores.usage import DAY, Sums, UsageStore
from modelyard.stores.usage_report import report_series, report_usage
from modelyard.telemetry.logs import configure_logs, start_logging
from modelyard.telemetry.record import Totals

BURST, BURSTS, RATE = 1000, 40, 20_000
TRAFFIC = {
    "One key and model": (1, 1, False, "readable"),
    "The same, logged as JSON": (1, 1, False, "json"),
    "50 keys, 10 priced models": (50, 10, True, "readable"),
}


async def cpu_per_request(keys, models, is_priced, log_format):
    pricing = {"pricing": {"prompt_per_1m": 1, "completion_per_1m": 4}} if is_priced else {}
    backend = {"backend_refs": [{"provider": "vllm", "endpoint": "127.0.0.1:1"}], **pricing}
    listed = [{"name": f"model-{n}", **backend} for n in range(models)]
    config = load_config_text(
        json.dumps({"providers": {"models": listed}, "logging": {"format": log_format}})
    )
    gateway, calls = Gateway(), []
    await gateway.apply(config)
    configure_logs(config.document.logging)
    recorder = gateway.recorder
    for _ in range(BURST):
        call = CHAT.read_call("POST", "/", {}, b'{"model": "model-%d"}' % random.randrange(models))
        call.caller, trace = Caller(key_name=f"key-{random.randrange(keys)}"), call.trace
        trace.model, trace.backend, trace.usage = call.model, "first", Usage(random.randrange(9000), 150)
        trace.first_output_at = recorder.now()
        calls.append(call)
    began = time.process_time()
    for _ in range(BURSTS):
        for call in calls:
            recorder.note(
                b"0123456789ab-1f2e", "/v1/chat/completions", call.caller, call, 200, None, recorder.now()
            )
        await asyncio.sleep(BURST / RATE)
    await asyncio.sleep(0.3)  # for the log's thread to finish
    await recorder.save()
    spent = time.process_time() - began
    await gateway.stop()
    return spent / (BURST * BURSTS) * 1e6


async def query_times(rows):
    """A year in which each day sees some of the pairs of 1,000 keys and 1,000 models.

    The keys are in 50 teams. Of the rows, a fifth are of 1,000 end users and a tenth of 100 tags.
    """
    store, now, chance, daily = UsageStore(), time.time(), random.Random(0), rows * 7 // 3650
    pairs = [(n % 1000, chance.randrange(1000)) for n in range(2 * daily)]
    totals = Totals(requests=9, input_tokens=9000, output_tokens=900, cost={"USD": 0.05})
    for day in reversed(range(365)):
        sums = [
            Sums(
                now - day * DAY, f"key-{key}", f"model-{model}", totals, f"team-{key % 50}", f"d-{model % 10}"
            )
            for key, model in chance.sample(pairs, daily)
        ]
        labelled = [
            each._replace(label_kind=kind, label=f"{kind}-{chance.randrange(names)}")
            for kind, names, share in (("end_user", 1000, 2 / 7), ("tag", 100, 1 / 7))
            for each in sums[: round(daily * share)]
        ]
        await store.add(sums + labelled, [])
    today, table = datetime.now(UTC).date(), []
    for by, only in [
        *((by, {}) for by in ("model", "key", "day", "team", "decision", "end_user", "tag")),
        *((by, {}) for by in ("key,model", "team,model", "day,key,model")),
        ("day,model", {"key": "key-7"}),
        ("model", {"team": "team-7"}),
        ("end_user", {"team": "team-7"}),
        ("model", {"tag": "tag-7"}),
    ]:
        figures = [
            await milliseconds(
                report_usage, store, by.split(","), today - timedelta(days - 1), None, only, 1000
            )
            for days in (30, 365)
        ]
        table.append([f"By {by}{''.join(f' of one {name}' for name in only)}", *figures])
    series = [await milliseconds(report_series, store, "day", days, "model-7") for days in (30, 365)]
    await store.close()
    return [*table, ["Series of one model", *series]]


async def milliseconds(query, *arguments):
    times = []
    for _ in range(3):
        began = time.process_time()
        await query(*arguments)
        times.append(time.process_time() - began)
    return f"{statistics.median(times) * 1000:.0f}"


async def run(options):
    costs = [[name, f"{await cpu_per_request(*traffic):.2f}"] for name, traffic in TRAFFIC.items()]
    print_table(["Recording", "CPU µs a request"], costs)
    if options.rows:
        print_table(
            [f"CPU ms at {options.rows:,} rows", "30 days", "365 days"], await query_times(options.rows)
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rows",
        type=int,
        default=1_000_000,
        help="Of a day, a key, a model and perhaps a label. 0 for none.",
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as log:
        os.environ["MODELYARD_HOME"] = home
        terminal = os.dup(sys.stderr.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
        try:
            start_logging()
            uvloop.run(run(options))
        finally:
            os.dup2(terminal, sys.stderr.fileno())


if __name__ == "__main__":
    main()
