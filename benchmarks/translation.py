"""CPU of translated pairs and repaired requests beside LiteLLM, and its growth with a body and a stream.

The gateways take turns for each pair, and with `--rounds` each figure is a median.
"""

import argparse
import base64
import random
import statistics
import time
import tracemalloc
from functools import partial

from benchmarks.harness import peers, workloads
from benchmarks.harness.gemini import gemini_path, gemini_request
from benchmarks.harness.load import event_cpu_us, http_request, measure
from benchmarks.harness.mock import ASKS_FOR_PARTS, MODEL, mock_backend
from benchmarks.harness.processes import print_table
from modelyard.protocols.backend_dialects import target_for
from modelyard.protocols.body import encode_json
from modelyard.protocols.gemini.generation import GEMINI_GENERATE
from tests.support.dialects import API_FORMATS, CROSS_PAIRS, DIALECTS, NAMES, PATHS, native_reply, sent

CLIENTS, STREAMS, EVENTS = 4, 40, 200
PAIRS = [*CROSS_PAIRS, *(("gemini", backend) for backend in NAMES)]


def path_for(client, chat_request):
    return gemini_path(chat_request) if client == "gemini" else PATHS[client]


def in_dialect(client, chat_request):
    """Responses requests say `store: false`, as Codex's do: LiteLLM has no database here to write to."""
    if client == "gemini":
        return gemini_request(chat_request)
    return (
        chat_request if client == "chat" else sent("chat", client, chat_request, model=chat_request["model"])
    )


def our_models(port):
    def model(backend):
        provider = "anthropic" if backend == "messages" else "vllm"
        refs = [{"provider": provider, "endpoint": f"127.0.0.1:{port}", "api_key": "upstream"}]
        return peers.provider_model(name=backend, api_format=API_FORMATS[backend], backend_refs=refs)

    return {"providers": {"models": [model(backend) for backend in NAMES]}}


def litellm_models(port):
    url = f"http://127.0.0.1:{port}"
    return {
        "chat": {"model": f"hosted_vllm/{MODEL}", "api_base": f"{url}/v1", "use_chat_completions_api": True},
        "responses": {"model": f"openai/responses/{MODEL}", "api_base": f"{url}/v1"},
        "messages": {"model": f"anthropic/{MODEL}", "api_base": url},
    }


def one_round(server, client, backend, seconds):
    def request(workload, *size):
        body = workload(backend, *size)
        return http_request(path_for(client, body), in_dialect(client, body))

    return (
        measure(server, request(workloads.coding_agent), clients=CLIENTS, seconds=seconds).cpu_us,
        event_cpu_us(server, partial(request, workloads.streamed), streams=STREAMS, events=EVENTS),
    )


def beside_litellm(pairs, rounds, seconds):
    with (
        mock_backend() as mock,
        peers.modelyard(our_models(mock.port)) as ours,
        peers.litellm(mock.port, litellm_models(mock.port)) as theirs,
    ):
        rows = []
        for client, backend in pairs:
            turns = [(ours, client, backend), (theirs, client, backend), (ours, "chat", "chat")]
            figures = [[f for turn in turns for f in one_round(*turn, seconds)] for _ in range(rounds)]
            large, event, their_large, their_event, relayed_large, relayed = map(
                statistics.median, zip(*figures, strict=True)
            )
            rows.append(
                [
                    f"{client} on {backend}",
                    *(f"{large:,.0f}", f"{their_large:,.0f}", f"1/{their_large / large:.0f}"),
                    *(f"{event:.1f}", f"{their_event:,.0f}", f"1/{their_event / event:.0f}"),
                    f"{event / relayed:.2f}×",
                    f"{large - relayed_large:,.0f}",
                ]
            )
    header = ["CPU µs", "200 KB request", "LiteLLM", "Share", "Streamed event", "LiteLLM", "Share"]
    print_table([*header, "Against a relayed Chat event", "Added to a relayed Chat request"], rows)


# Each is relayed in the backend's own dialect: the client, the provider, the model, and what is added.
REPAIRS = {
    "DeepSeek: past reasoning filled in": ("chat", "deepseek", "deepseek-v4-pro", {}),
    "Mistral: call IDs respelt": ("chat", "mistral", "mistral-large-latest", {}),
    "GPT-5: cap renamed, stop applied": ("chat", "openai", "gpt-5", {"stop": ["END"], "max_tokens": 8}),
    "Claude: forced tool asked for in words": (
        "messages",
        "anthropic",
        "claude-opus-5-5",
        {"tool_choice": {"type": "any"}},
    ),
    "GPT-4.1: checked, nothing to repair": ("chat", "openai", "gpt-4.1", {}),
    "Claude: checked, nothing to repair": ("messages", "anthropic", "claude-opus-5-5", {}),
}


def repairs_beside_litellm(rounds, seconds):
    with mock_backend() as mock:
        models, theirs = our_models(mock.port), {}
        for _, provider, name, _ in REPAIRS.values():
            url = f"http://127.0.0.1:{mock.port}{'' if provider == 'anthropic' else '/v1'}"
            if name not in theirs:
                refs = [{"provider": provider, "base_url": url, "api_key": "upstream"}]
                models["providers"]["models"].append({"name": name, "backend_refs": refs})
            theirs[name] = {"model": f"{provider}/{name}", "api_base": url, "drop_params": True}
        with peers.modelyard(models) as ours, peers.litellm(mock.port, theirs) as litellm:
            rows = []
            for label, (client, _, name, fields) in REPAIRS.items():
                body = in_dialect(client, workloads.coding_agent(client)) | fields
                repaired, relayed = (http_request(PATHS[client], it) for it in (body | {"model": name}, body))
                # To apply a stop sequence modelyard asks for a stream, whose text the mock makes of " word".
                answer = b" word" if "stop" in fields else b"Paris"
                turns = [
                    partial(measure, ours, repaired, expect=answer),
                    partial(measure, litellm, repaired),
                    partial(measure, ours, relayed),
                ]
                figures = [
                    [turn(clients=CLIENTS, seconds=seconds).cpu_us for turn in turns] for _ in range(rounds)
                ]
                own, peer, plain = map(statistics.median, zip(*figures, strict=True))
                rows.append(
                    [label, f"{own:,.0f}", f"{peer:,.0f}", f"1/{peer / own:.0f}", f"{own / plain:.2f}×"]
                )
    print_table(["CPU µs", "200 KB request", "LiteLLM", "Share", "Against a backend with no rules"], rows)


def repaired_event_beside_litellm(rounds):
    plain, odd = {}, {"messages": [{"role": "user", "content": ASKS_FOR_PARTS}]}

    def per_event(server, members):
        def request(count):
            return http_request(PATHS["chat"], workloads.streamed("chat", count) | members)

        return event_cpu_us(server, request, streams=STREAMS, events=EVENTS)

    with mock_backend() as mock:
        theirs = {"chat": {"model": f"mistral/{MODEL}", "api_base": f"http://127.0.0.1:{mock.port}/v1"}}
        with peers.modelyard(our_models(mock.port)) as ours, peers.litellm(mock.port, theirs) as litellm:
            turns = [(ours, odd), (litellm, odd), (ours, plain)]
            figures = [[per_event(*turn) for turn in turns] for _ in range(rounds)]
    own, peer, sound = map(statistics.median, zip(*figures, strict=True))
    print_table(
        ["CPU µs", "Streamed event", "LiteLLM", "Share", "Against a sound event"],
        [
            [
                "Mistral: parts made text",
                f"{own:.1f}",
                f"{peer:,.0f}",
                f"1/{peer / own:.0f}",
                f"{own / sound:.2f}×",
            ]
        ],
    )


def open_exchange(client, backend, path, raw):
    dialect = GEMINI_GENERATE if client == "gemini" else DIALECTS[client]
    return dialect.open_exchange(dialect.read_call("POST", path, {}, raw), target_for(MODEL, [backend]))


def cost(work):
    """CPU seconds at best, and the peak of bytes allocated."""
    times = []
    for _ in range(3):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times), peak


def conversation(size):
    return workloads.coding_agent("m", size, messages=size // 1700)


def picture(size):
    url = f"data:image/png;base64,{base64.b64encode(random.randbytes(size * 3 // 4)).decode()}"
    content = [{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {"url": url}}]
    return {"model": "m", "messages": [{"role": "user", "content": content}]}


def body_cost(client, backend, chat_request):
    path, raw = path_for(client, chat_request), encode_json(in_dialect(client, chat_request))
    seconds, peak = cost(lambda: open_exchange(client, backend, path, raw).body.encode())
    return f"{seconds * 1e9 / len(raw):.1f} ms/MB, {peak / len(raw):.1f}×"


def stream_cost(client, backend, events):
    chat_request = workloads.streamed("m", events)
    path, raw = path_for(client, chat_request), encode_json(in_dialect(client, chat_request))
    half = "word" * (events // 2)
    pieces = native_reply(backend, "", half, [("a", "write", {"text": half})])[1]

    def translate():
        exchange = open_exchange(client, backend, path, raw)
        for piece in pieces:
            exchange.feed(piece)
        exchange.finish()
        assert exchange.error is None

    seconds, peak = cost(translate)
    return f"{seconds * 1e6 / events:.1f} µs, {peak / events:.0f} B"


def growth(pairs):
    sizes, lengths = (200_000, 2_000_000, 20_000_000), (1_000, 10_000, 100_000)
    print_table(
        ["CPU, and peak memory against the body", *(f"{size / 1e6:g} MB" for size in sizes)],
        [
            [" on ".join(pair) + label, *(body_cost(*pair, make(size)) for size in sizes)]
            for make, label in ((conversation, ""), (picture, ", one picture"))
            for pair in pairs
        ],
    )
    print_table(
        ["CPU and peak memory per event", *(f"{length:,} events" for length in lengths)],
        [[" on ".join(pair), *(stream_cost(*pair, length) for length in lengths)] for pair in pairs],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--only", choices=["peer", "repairs", "repaired-event", "growth"])
    parser.add_argument("--client", choices=[*NAMES, "gemini"])
    options = parser.parse_args()
    pairs = [pair for pair in PAIRS if options.client in (None, pair[0])]
    if options.only in (None, "peer"):
        beside_litellm(pairs, options.rounds, options.seconds)
    if options.only in (None, "repairs"):
        repairs_beside_litellm(options.rounds, options.seconds)
    if options.only in (None, "repaired-event"):
        repaired_event_beside_litellm(options.rounds)
    if options.only in (None, "growth"):
        growth(pairs)


if __name__ == "__main__":
    main()
