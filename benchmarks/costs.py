"""Our cost beside LiteLLM's, for every recording of a real stream.

    python -m benchmarks.costs FOLDER      # of PROVIDER/NAME.jsonl, with one event on each line

A loopback server replays each recording to modelyard, which has no prices configured, and to LiteLLM's SDK.
It exits with 1 if a difference has none of the known causes, which docs/running/costs.md explains.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

from benchmarks.harness.load import KEY
from benchmarks.harness.peers import modelyard, peer_program
from modelyard.config.prices.model_pricing import ModelPricing
from modelyard.config.prices.rates import Rates
from modelyard.config.prices.sellers import TABLE_NAMES
from modelyard.config.prices.table import price_table
from modelyard.protocols.neutral.events import Usage

# Our provider and LiteLLM's for each folder. Two hold recordings of other providers, told by their names.
PROVIDERS = {
    "alibaba": ("dashscope", "dashscope"),
    "azure": ("azure-openai", "azure"),
    "moonshotai": ("moonshot", "moonshot"),
    "google": ("gemini", "gemini"),
    "lmstudio": ("lm-studio", "lm_studio"),
}
REQUESTS = {
    "anthropic": ("/v1/messages", {"max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}),
    "responses": ("/v1/responses", {"input": "Hi"}),
    "openai": ("/v1/chat/completions", {"messages": [{"role": "user", "content": "Hi"}]}),
}
KEY_HEADERS = ("x-api-key", "api-key", "x-goog-api-key", "authorization")
UNEXPLAINED = "UNEXPLAINED"
ADMIN = "benchmark-admin"


def events_in(file):
    for line in file.read_bytes().splitlines():
        with contextlib.suppress(ValueError):  # one recording has a line that is not JSON
            yield json.loads(line)


def read_recording(file):
    """A recording of several turns is cut to its first, since one request gets one reply."""
    events = list(events_in(file))
    ends = ("message_stop", "response.completed", "response.incomplete", "response.failed")
    events = events[: next((at + 1 for at, it in enumerate(events) if it.get("type") in ends), None)]
    kinds = {str(each.get("type")).partition(".")[0] for each in events}
    api = "responses" if "response" in kinds else "anthropic" if "message_start" in kinds else "openai"
    holders = (each.get("response") or each.get("message") or each for each in events)
    model = next((it["model"] for it in holders if type(it) is dict and it.get("model")), "unnamed")
    model = next((each["modelVersion"] for each in events if "modelVersion" in each), model)
    folder = file.parent.name
    if folder in ("open-responses", "openai-compatible"):
        folder = file.name.partition("-")[0]
    ours, theirs = PROVIDERS.get(folder, (folder, folder))
    name = f"{file.parent.name}/{file.stem}"
    return {"name": name, "events": events, "api": api, "model": model, "ours": ours, "theirs": theirs}


def as_chat(events):
    """modelyard calls Gemini through Google's Chat Completions, which reports the same counts like this."""
    counts = {key: value for each in events for key, value in each.get("usageMetadata", {}).items()}
    usage = {
        "prompt_tokens": counts.get("promptTokenCount"),
        "completion_tokens": counts.get("candidatesTokenCount"),
        "total_tokens": counts.get("totalTokenCount"),
        "prompt_tokens_details": {"cached_tokens": counts.get("cachedContentTokenCount")},
    }
    return [{"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}], "usage": usage}]


def replaying(recordings):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            key = next(filter(None, map(self.headers.get, KEY_HEADERS)))
            recording = recordings[int(key.rpartition("-")[2])]
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            is_geminis_own = "GenerateContent" in self.path
            is_recast = recording["ours"] == "gemini" and not is_geminis_own
            for event in as_chat(recording["events"]) if is_recast else recording["events"]:
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
            self.wfile.write(
                b"data: [DONE]\n\n" if recording["api"] == "openai" and not is_geminis_own else b""
            )

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def our_records(recordings):
    models = [
        {
            "name": each["name"],
            "provider_model_id": each["model"],
            "api_format": each["api"],
            "backend_refs": [
                {"provider": each["ours"], "base_url": f"{each['url']}/v1", "api_key": each["key"]}
            ],
        }
        for each in recordings
    ]
    auth = {"inference_keys": [KEY], "admin_keys": [ADMIN]}
    with modelyard({"providers": {"models": models}, "auth": auth}) as server:
        headers = {"authorization": f"Bearer {ADMIN}"}
        with httpx.Client(base_url=f"http://127.0.0.1:{server.port}", headers=headers, timeout=60) as http:
            for each in recordings:
                path, body = REQUESTS[each["api"]]
                http.post(path, json={"model": each["name"], "stream": True, **body})
            time.sleep(1)  # records are made twice a second
            records = http.get("/router/v1/requests", params={"limit": 1000}).json()["data"]
    return {each["model"]: each for each in records}


def their_costs(recordings):
    offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True"}
    python = peer_program("litellm").with_name("python")
    argv = [python, "-P", "-W", "ignore", Path(__file__).parent / "harness/litellm_costs.py"]
    asked = json.dumps([each | {"events": None} for each in recordings])
    answer = subprocess.check_output(argv, input=asked, text=True, env=os.environ | offline)
    return json.loads(answer.splitlines()[-1])


def explain(recording, ours, theirs):
    """Each cause is tested: it must account for the whole of LiteLLM's figure."""
    our_cost, their_cost = (ours["cost"] or {}).get("USD", 0), theirs.get("cost") or 0
    if "error" in theirs and not our_cost:
        return "no billed reply for either"
    if close(our_cost, their_cost):
        return "the same"
    if not their_cost:
        return "LiteLLM cannot read it" if "error" in theirs else "LiteLLM has no price"
    if ours["cost"] is None:
        return "we have no price"
    given, made, cached = ours["input_tokens"], ours["output_tokens"], ours["cached_tokens"]
    for_tokens = their_cost - ((theirs["parts"] or {}).get("tool_usage_cost") or 0)
    seller = TABLE_NAMES.get(recording["ours"], recording["ours"])
    prices = ModelPricing(seller=seller, table=price_table()).rates(recording["model"], given).prices
    at_our_prices = Rates({**prices, "per_request": 0}).cost
    if close(at_our_prices(Usage(given, made, cached)), for_tokens):
        return "fees for tools and searches"
    names = ("input_cost_per_token", "cache_read_input_token_cost", "output_cost_per_token")
    fresh, read, output = (theirs["prices"].get(name) or 0 for name in names)
    if close((given - cached) * fresh + cached * read + made * output, for_tokens):
        return "list prices"
    counts = [it for each in recording["events"] if (it := (each.get("message") or each).get("usage"))]
    iterations = counts[-1].get("iterations", ()) if counts else ()
    if close(sum(it["input_tokens"] * fresh + it["output_tokens"] * output for it in iterations), for_tokens):
        return "a second model"
    first, last = (it.get("cache_creation_input_tokens", 0) for it in (counts[:1] + counts[-1:] or [{}, {}]))
    if close(at_our_prices(Usage(given - last + first, made, cached, first)), for_tokens):
        return "late cache writes"
    return UNEXPLAINED


def close(one, other):
    return abs(one - other) < 1e-9


def report(recordings, ours, theirs):
    causes = Counter()
    print("| Recording | Model | modelyard | LiteLLM | Cause |\n|---|---|---|---|---|")
    for each in recordings:
        our, their = ours[each["name"]], theirs[each["name"]]
        causes[cause := explain(each, our, their)] += 1
        if cause != "the same":
            costs = (f"{cost or 0:.6f}" for cost in ((our["cost"] or {}).get("USD"), their.get("cost")))
            print("|", " | ".join([each["name"], each["model"], *costs, cause]), "|")
    print("\n" + ", ".join(f"{cause}: {count}" for cause, count in causes.most_common()))
    sys.exit(UNEXPLAINED in causes)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    files = sorted(parser.parse_args().folder.glob("*/*.jsonl"))
    recordings = [read_recording(file) for file in files]
    server = replaying(recordings)
    for number, each in enumerate(recordings):
        each |= {"url": f"http://127.0.0.1:{server.server_port}", "key": f"recording-{number}"}
    ours, theirs = our_records(recordings), their_costs(recordings)
    report(recordings, ours, theirs)


if __name__ == "__main__":
    main()
