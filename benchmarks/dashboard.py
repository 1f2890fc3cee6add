"""How long the dashboard's pages take to open on a large install, and what an open one does to a stream.

The install has half of its models in the document and half as .kcpps files, and a year of usage.
"""

import argparse
import asyncio
import itertools
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx
from playwright.async_api import async_playwright

from benchmarks.harness.mock import mock_backend
from benchmarks.harness.processes import LOAD_CORE, free_port, print_table, running
from benchmarks.harness.workloads import small, streamed
from modelyard.server.access.owner_token import read_token, sign_in_link
from modelyard.stores.usage import DAY, RECENT_REQUESTS, Sums, UsageStore
from modelyard.telemetry.record import Totals
from tests.support.model_files import write_model
from tests.support.pages import PAGES, launch_chromium

TICK, STREAM_SECONDS = 0.01, 6
# From the click until the page has been painted with its data.
OPEN = """name => new Promise(done => {
    const began = performance.now();
    location.hash = `#/${name}`;
    const look = () => document.querySelector(`[data-key=${name}][data-ready]`)
        ? setTimeout(() => done(performance.now() - began))
        : requestAnimationFrame(look);
    requestAnimationFrame(look);
})"""
# From the navigation until the same.
NOTE_FIRST_PAINT = """window.firstPaint = new Promise(done => {
    const look = () => document.querySelector("[data-ready]")
        ? setTimeout(() => done(performance.now()))
        : requestAnimationFrame(look);
    requestAnimationFrame(look);
})"""


# The floor: a page with one word, which the browser has to paint too.
BLANK = '<!doctype html><link rel="icon" href="data:,"><p data-ready>Blank'


async def first_visits(playwright, title, url, server):
    """Rows for a browser just launched, and for five more profiles, whose caches are empty too."""
    browser, times, costs = await launch_chromium(playwright), [], []
    for _ in range(6):
        page, before = await browser.new_page(), server.cpu_seconds()
        await page.add_init_script(NOTE_FIRST_PAINT)
        await page.goto(url, wait_until="commit")
        times.append(await page.evaluate("firstPaint"))
        costs.append(1000 * (server.cpu_seconds() - before))
        await page.close()
    await browser.close()
    rows = {
        "in a browser just launched": (times[0], costs[0]),
        "in another profile": (statistics.median(times[1:]), statistics.median(costs[1:])),
    }
    return [[f"{title}, {how}", f"{ms:.0f}", "", f"{cpu:.0f}", *[""] * 3] for how, (ms, cpu) in rows.items()]


async def install(home, backend_port, models, rows):
    weights = write_model(home / "weights.gguf")
    (home / "kcpps").mkdir()
    lines = ["providers:", "  models:"]
    for number in range(models // 2):
        settings = {"model_param": str(weights), "contextsize": 4096 + number}
        (home / "kcpps" / f"local-{number}.kcpps").write_text(json.dumps(settings))
        lines += [f"    - name: model-{number}", "      pricing: {prompt_per_1m: 1}", "      backend_refs:"]
        lines += [f"        - endpoint: 127.0.0.1:{backend_port}", f"          api_key: key-of-{number:08}"]
    (home / "config.yaml").write_text("\n".join(lines))
    store, totals = UsageStore(), Totals(requests=3, input_tokens=900, output_tokens=90, cost={"USD": 0.01})
    pairs = [(f"key-{number // models}", f"model-{number % models}") for number in range(rows // 365)]
    for day in range(365):
        await store.add([Sums(time.time() - day * DAY, *pair, totals) for pair in pairs], [])
    await store.close()


async def stream_gaps(http):
    """Median, 99th percentile and longest, in milliseconds."""
    body, times = streamed("model-0", int(STREAM_SECONDS / TICK)), []
    async with http.stream("POST", "/v1/chat/completions", json=body) as response:
        times += [time.perf_counter() async for _ in response.aiter_raw()]
    gaps = sorted(1000 * (later - earlier) for earlier, later in itertools.pairwise(times))
    return [f"{gaps[int(share * (len(gaps) - 1))]:.1f}" for share in (0.5, 0.99, 1)]


async def measure(server, blank):
    url = f"http://127.0.0.1:{server.port}"
    owner = {"x-api-key": read_token()}
    async with (
        httpx.AsyncClient(base_url=url, timeout=120, headers=owner) as http,
        async_playwright() as playwright,
    ):
        for number in range(RECENT_REQUESTS):
            (await http.post("/v1/chat/completions", json=small(f"model-{number % 50}"))).raise_for_status()
        table = [["No dashboard", "", "", "", *await stream_gaps(http)]]
        table += await first_visits(playwright, "Blank page", f"http://127.0.0.1:{blank.port}/", blank)
        table += await first_visits(playwright, "First visit", f"{url}/dashboard/", server)
        page = await (await launch_chromium(playwright)).new_page()
        await page.goto(sign_in_link(url, read_token()))
        await page.wait_for_selector("[data-ready]")
        for name in PAGES:
            times, costs = [], []
            for _ in range(5):
                await page.evaluate(OPEN, "api" if name == "decisions" else "decisions")
                before = server.cpu_seconds()
                times.append(await page.evaluate(OPEN, name))
                costs.append(1000 * (server.cpu_seconds() - before))
            figures = (times[0], statistics.median(times), statistics.median(costs))
            table.append([name, *(f"{each:.0f}" for each in figures), *await stream_gaps(http)])
        gaps = [f"Gap in a {TICK * 1000:g} ms stream: median", "99%", "longest"]
        print_table(["Page", "First opens in, ms", "Opens in, ms", "Server CPU, ms", *gaps], table)

        edit, steps = {"remove": ["model-7"]}, []
        for step in ("preview", "apply"):
            began = time.perf_counter()
            stream = asyncio.create_task(stream_gaps(http))
            (await http.post(f"/router/v1/config/{step}", json=edit)).raise_for_status()
            steps.append([step, f"{time.perf_counter() - began:.2f}", *await stream])
        print_table(["Edit", "Seconds", *gaps], steps)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=1_000_000, help="Of a day, a key and a model.")
    options = parser.parse_args()
    os.sched_setaffinity(0, {LOAD_CORE})
    with tempfile.TemporaryDirectory() as home, mock_backend(TICK) as backend:
        os.environ["MODELYARD_HOME"], port = home, free_port()
        asyncio.run(install(Path(home), backend.port, options.models, options.rows))
        serve = ["-m", "modelyard", "serve", "--config", Path(home, "config.yaml"), "--port", port]
        blank, blank_port = Path(home, "blank"), free_port()
        blank.mkdir()
        (blank / "index.html").write_text(BLANK)
        serve_blank = ["-m", "http.server", "--bind", "127.0.0.1", "--directory", blank, blank_port]
        with (
            running([sys.executable, *serve_blank], blank_port, ready_path="/") as blank_server,
            running([sys.executable, *serve], port, ready_path="/ready") as server,
        ):
            asyncio.run(measure(server, blank_server))


if __name__ == "__main__":
    main()
