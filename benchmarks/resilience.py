"""What failures, reloads and slow clients cost, and what being ready for them costs."""

import argparse
import asyncio
import contextlib
import itertools
import json
import resource
import statistics
import threading
from collections import Counter
from functools import partial

from benchmarks.harness import counted, peers, workloads
from benchmarks.harness.load import Client, http_request, measure, run
from benchmarks.harness.mock import mock_backend
from benchmarks.harness.processes import free_port, print_table

CHAT = "/v1/chat/completions"
# By default only three requests may be retrying at once, and a replica that dies takes more with it.
RETRIES = {"retry_count": 3, "retry_on": "5xx", "retry_budget_percent": 100, "consecutive_5xx": 3}


def document(*models, **sections):
    return {"providers": {"models": list(models)}, **sections}


def mixed_requests():
    """Each with the words that end a whole answer."""
    small, stream = workloads.small(peers.ALIAS), workloads.streamed(peers.ALIAS, 10)
    responses = {
        "model": peers.ALIAS,
        "input": "Hello",
        "store": False,
        "stream": True,
        "max_output_tokens": 16,
    }
    return [
        *[(http_request(CHAT, small), b"Paris")] * 4,
        (http_request(CHAT, workloads.coding_agent(peers.ALIAS)), b"Paris"),
        (http_request("/v1/messages", {**small, "max_tokens": 10}), b"Paris"),
        *[(http_request(CHAT, stream), b"[DONE]")] * 2,
        (http_request("/v1/messages", stream), b"message_stop"),
        (http_request("/v1/responses", responses), b"response.completed"),
    ]


async def ask_and_count(port, requests, happened):
    client = await Client.connect(port)
    for request, ending in requests:
        status, body = await client.ask(request)
        last_event = body.rstrip().rpartition(b"\n")[2]
        if status == 200 and ending in body:
            happened["whole answers"] += 1
        elif status == 200 and b" word" in body and b'"error"' in last_event:
            happened["streams cut mid-answer, ending in an error event"] += 1
        else:
            happened["other errors"] += 1
            print(status, body[-300:])


def churn(total=50_000, clients=64):
    ports, happened, done = [free_port() for _ in range(3)], Counter(), threading.Event()

    def config(turn):
        reliability = {**RETRIES, "base_ejection_time": "200ms", "total_timeout": f"{300 + turn}s"}
        return document(
            peers.provider_model(*ports, reliability=reliability), auth={"inference_keys": [peers.KEY]}
        )

    def kill_replicas_in_turn(replicas, stack):
        for turn in itertools.cycle(range(3)):
            if done.wait(0.7):
                return
            replicas[turn].process.kill()
            replicas[turn].process.wait()
            happened["replicas killed"] += 1
            replicas[turn] = stack.enter_context(mock_backend(0.004, ports[turn]))

    def reload_every_second(server):
        for turn in itertools.count(1):
            if done.wait(1):
                return
            server.config_file.write_text(json.dumps(config(turn)))
            happened["reloads"] += 1

    async def load(port):
        requests = itertools.islice(itertools.cycle(mixed_requests()), total)
        await asyncio.gather(*(ask_and_count(port, requests, happened) for _ in range(clients)))

    happened["other errors"] = 0
    with contextlib.ExitStack() as stack:
        replicas = [stack.enter_context(mock_backend(0.004, port)) for port in ports]
        server = stack.enter_context(peers.modelyard(config(0)))
        threads = [
            threading.Thread(target=kill_replicas_in_turn, args=(replicas, stack)),
            threading.Thread(target=reload_every_second, args=(server,)),
        ]
        for thread in threads:
            thread.start()
        try:
            run(load(server.port))
        finally:
            done.set()
            for thread in threads:
                thread.join()
    print_table(
        [f"{total:,} mixed requests", "Count"], [[name, f"{n:,}"] for name, n in sorted(happened.items())]
    )


def slow_streams(count=5000, waves=3):
    """Each stream has an event a second, for eight seconds."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    request = http_request(CHAT, workloads.streamed(peers.ALIAS, 8))

    async def wave(server):
        clients = [await Client.connect(server.port) for _ in range(count)]
        answers = [client.ask(request) for client in clients]
        while not all(client.pieces for client in clients):
            await asyncio.sleep(0.1)
        await asyncio.sleep(1.5)
        assert not any(answer.done() for answer in answers), "the streams did not all run at once"
        peak = server.resident_mb()
        for client in clients[::3]:
            client.transport.abort()
        results = await asyncio.gather(*answers, return_exceptions=True)
        assert all(b"[DONE]" in result[1] for number, result in enumerate(results) if number % 3)
        for client in clients:
            client.transport.close()
        await asyncio.sleep(5)  # for idle connections to the backend to be dropped
        return peak

    def level(server):
        return (
            f"{server.resident_mb():.0f}",
            server.family()[0].num_fds(),
            *counted.tasks_and_allocations(server),
        )

    with (
        mock_backend(1.0) as mock,
        peers.modelyard(document(peers.provider_model(mock.port)), module=counted.__name__) as server,
    ):
        idle, rows = server.resident_mb(), [["before", "", *level(server)]]
        for number in range(1, waves + 1):
            peak = run(wave(server))
            rows.append([f"after wave {number}", f"{(peak - idle) * 1000 / count:.1f}", *level(server)])
    print_table(
        [f"{count:,} slow streams", "KB each at the peak", "MB", "Descriptors", "Tasks", "Live allocations"],
        rows,
    )


def stalled_reader(seconds=10):
    """The backend would send without end; the client reads nothing."""

    async def stall(server):
        client = await Client.connect(server.port)
        client.transport.pause_reading()
        client.transport.write(http_request(CHAT, workloads.streamed(peers.ALIAS, 10**9)))
        sizes = []
        for _ in range(2):
            await asyncio.sleep(seconds / 2)
            sizes.append(server.resident_mb())
        return sizes

    with mock_backend(0) as mock, peers.modelyard(document(peers.provider_model(mock.port))) as server:
        before = server.resident_mb()
        sizes = [before, *run(stall(server))]
    header = ["A client that stops reading", "Before", f"After {seconds / 2:g} s", f"After {seconds} s"]
    print_table(header, [["Resident MB", *(f"{size:.1f}" for size in sizes)]])


def cost_of_readiness(rounds=5):
    """The same decision over the same replicas. With fallback, an answer is collected from a stream."""

    def config(ports, retries, falls_back):
        settings = {"reliability": RETRIES} if retries else {}
        models = [peers.provider_model(*ports, name=name, **settings) for name in ("first", "second")]
        decision = {"name": "all", "modelRefs": [{"model": "first"}, {"model": "second"}]}
        return document(*models, routing={"decisions": [{**decision, "fallback": {"enabled": falls_back}}]})

    set_ups = {"None": (False, False), "Retries and ejection": (True, False), "And fallback": (True, True)}
    requests = [http_request(CHAT, body) for body in (workloads.small("auto"), workloads.streamed("auto", 8))]
    cost = partial(measure, clients=16, seconds=0.3, expect=b"choices")
    with contextlib.ExitStack() as stack:
        ports = [stack.enter_context(mock_backend(tick=0.001)).port for _ in range(2)]
        servers = [stack.enter_context(peers.modelyard(config(ports, *each))) for each in set_ups.values()]
        columns = []
        for request in requests:
            taken = [[cost(server, request).cpu_us for server in servers] for _ in range(rounds)]
            medians = [*map(statistics.median, zip(*taken, strict=True))]
            columns.append([f"{each:.1f} ({each / medians[0] - 1:+.0%})" for each in medians])
    header = ["CPU µs (added)", "A whole answer", "A stream of 8 events"]
    print_table(header, zip(set_ups, *columns, strict=True))


def main():
    parts = {part.__name__: part for part in (churn, slow_streams, stalled_reader, cost_of_readiness)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=parts, default=list(parts))
    for name in parser.parse_args().only:
        parts[name]()


if __name__ == "__main__":
    main()
