"""How long the dashboard's pages take to open on a large install, and what an open one does to a stream.

The install has half of its models in the document and half as .kcpps files, keys and teams, decisions and
groups, and a year of usage. Pages are also opened on the usual install, which is a tenth of it.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import httpx
from playwright.async_api import async_playwright

from benchmarks.harness.company import Size, company_document, fill_keys
from benchmarks.harness.mock import mock_backend
from benchmarks.harness.processes import LOAD_CORE, free_port, print_table, running
from benchmarks.harness.workloads import small, streamed
from modelyard.server.access.owner_token import read_token, sign_in_link
from modelyard.stores.usage import DAY, RECENT_REQUESTS, Sums, UsageStore
from modelyard.telemetry.record import Totals
from tests.support.model_files import write_model
from tests.support.pages import PAGES, launch_chromium

TICK = 0.01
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
        times.append(await asyncio.wait_for(page.evaluate("firstPaint"), 60))
        costs.append(1000 * (server.cpu_seconds() - before))
        await page.close()
    await browser.close()
    rows = {
        "in a browser just launched": (times[0], costs[0]),
        "in another profile": (statistics.median(times[1:]), statistics.median(costs[1:])),
    }
    return [[f"{title}, {how}", f"{ms:.0f}", f"{cpu:.0f}"] for how, (ms, cpu) in rows.items()]


async def install(home, backend_port, size, rows):
    weights, models = write_model(home / "weights.gguf"), size.models
    (home / "kcpps").mkdir()
    for number in range(models // 2):
        settings = {"model_param": str(weights), "contextsize": 4096 + number}
        (home / "kcpps" / f"local-{number}.kcpps").write_text(json.dumps(settings))
    (home / "config.yaml").write_text(company_document(replace(size, models=models // 2), backend_port))
    await fill_keys(size)
    store, totals = UsageStore(), Totals(requests=3, input_tokens=900, output_tokens=90, cost={"USD": 0.01})
    pairs = [(f"key-{number // models}", f"model-{number % models}") for number in range(rows // 365)]
    for day in range(365):
        await store.add([Sums(time.time() - day * DAY, *pair, totals) for pair in pairs], [])
    await store.close()


async def stream_gaps(http, seconds):
    """Median, 99th percentile and longest, in milliseconds."""
    body, times = streamed("model-0", int(seconds / TICK)), []
    async with http.stream("POST", "/v1/chat/completions", json=body) as response:
        times += [time.perf_counter() async for _ in response.aiter_raw()]
    gaps = sorted(1000 * (later - earlier) for earlier, later in itertools.pairwise(times))
    return [f"{gaps[int(share * (len(gaps) - 1))]:.1f}" for share in (0.5, 0.99, 1)]


@contextlib.asynccontextmanager
async def gateway(backend, size, rows):
    """The server, and its owner's client. Its list of recent requests is full."""
    with tempfile.TemporaryDirectory() as home:
        os.environ["MODELYARD_HOME"], port = home, free_port()
        await install(Path(home), backend.port, size, rows)
        serve = ["-m", "modelyard", "serve", "--config", Path(home, "config.yaml"), "--port", port]
        with running([sys.executable, *serve], port, ready_path="/ready") as server:
            url, owner = f"http://127.0.0.1:{port}", {"x-api-key": read_token()}
            async with httpx.AsyncClient(base_url=url, timeout=120, headers=owner) as http:
                for number in range(RECENT_REQUESTS):
                    body = small(f"model-{number % 50}")
                    (await http.post("/v1/chat/completions", json=body)).raise_for_status()
                yield server, http


async def open_pages(playwright, server):
    """Yields each page while it is open, with the milliseconds that it took: first, usually, and in CPU."""
    browser = await launch_chromium(playwright)
    page = await browser.new_page()
    tools = await page.context.new_cdp_session(page)
    await tools.send("Performance.enable")

    async def cpu_seconds():
        metrics = (await tools.send("Performance.getMetrics"))["metrics"]
        return server.cpu_seconds(), next(it["value"] for it in metrics if it["name"] == "ThreadTime")

    await page.goto(sign_in_link(f"http://127.0.0.1:{server.port}", read_token()))
    await page.wait_for_selector("[data-ready]")
    for name in PAGES:
        taken = []
        for _ in range(5):
            await page.evaluate(OPEN, "backends" if name == "api" else "api")
            before = await cpu_seconds()
            opening = await page.evaluate(OPEN, name)
            spent = (1000 * (now - then) for now, then in zip(await cpu_seconds(), before, strict=True))
            taken.append((opening, *spent))
        yield name, [f"{it:.0f}" for it in (taken[0][0], *map(statistics.median, zip(*taken, strict=True)))]
    await browser.close()


async def print_first_visits(playwright, server):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "index.html").write_text(BLANK)
        port = free_port()
        argv = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "--directory", folder, port]
        with running(argv, port, ready_path="/") as blank:
            rows = await first_visits(playwright, "Blank page", f"http://127.0.0.1:{port}/", blank)
    link = sign_in_link(f"http://127.0.0.1:{server.port}", read_token())
    rows += await first_visits(playwright, "First visit", link, server)
    print_table(["With an empty cache", "Opens in, ms", "Server CPU, ms"], rows)


async def edits(http, seconds):
    for step in ("preview", "apply"):
        began = time.perf_counter()
        stream = asyncio.create_task(stream_gaps(http, seconds))
        (await http.post(f"/router/v1/config/{step}", json={"remove": ["model-499"]})).raise_for_status()
        yield [step, f"{time.perf_counter() - began:.2f}", *await stream]


async def measure(backend, rows, seconds):
    async with async_playwright() as playwright:
        async with gateway(backend, Size(), rows // 10) as (server, _):
            usual = {name: figures[1] async for name, figures in open_pages(playwright, server)}
        async with gateway(backend, Size().times(10), rows) as (server, http):
            table = [["No dashboard", *[""] * 5, *await stream_gaps(http, seconds)]]
            async for name, figures in open_pages(playwright, server):
                table.append([name, *figures, usual[name], *await stream_gaps(http, seconds)])
            times = ["First opens in, ms", "Opens in, ms", "Server CPU, ms", "Page CPU, ms", "At a tenth, ms"]
            gaps = [f"Gap in a {TICK * 1000:g} ms stream: median", "99%", "longest"]
            print_table(["Page", *times, *gaps], table)
            await print_first_visits(playwright, server)
            print_table(["Edit", "Seconds", *gaps], [row async for row in edits(http, seconds)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="Of a day, a key and a model.")
    parser.add_argument("--seconds", type=float, default=3.5, help="Of streaming beside each page.")
    options = parser.parse_args()
    with mock_backend(TICK) as backend:
        os.sched_setaffinity(0, {LOAD_CORE})
        asyncio.run(measure(backend, options.rows, options.seconds))


if __name__ == "__main__":
    main()
