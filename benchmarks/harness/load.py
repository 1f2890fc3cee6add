"""A load generator that costs less than what it measures, and checks every reply."""

import asyncio
import json
import os
import statistics
import time
from dataclasses import dataclass

import httptools
import uvloop

from benchmarks.harness.processes import LOAD_CORE

KEY = "sk-benchmark-7c1e5a90d2b34f68"
_EVENTS_TO_WARM_UP = 20


def http_request(path, body, headers=None):
    data = json.dumps(body, separators=(",", ":")).encode()
    fields = {
        "host": "127.0.0.1",
        "user-agent": "benchmark/1.0",
        "accept": "application/json",
        "authorization": f"Bearer {KEY}",
        "content-type": "application/json",
        "content-length": len(data),
        **(headers or {}),
    }
    lines = [f"POST {path} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items()), "", ""]
    return "\r\n".join(lines).encode() + data


class Client(asyncio.Protocol):
    """One keep-alive connection."""

    @classmethod
    async def connect(cls, port):
        return (await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", port))[1]

    def __init__(self):
        self.pieces = []
        self.on_body = self.pieces.append
        self._parser = httptools.HttpResponseParser(self)
        self.data_received = self._parser.feed_data
        self._done = None

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, exc):
        if self._done is not None and not self._done.done():
            self._done.set_exception(ConnectionError("the server hung up"))

    def on_message_complete(self):
        self._done.set_result((self._parser.get_status_code(), b"".join(self.pieces)))

    def ask(self, request):
        """Resolves to the status and body."""
        self.pieces.clear()
        self._done = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self._done


@dataclass
class Measured:
    cpu_us: float  # the server's, per request
    p50_ms: float
    p99_ms: float


def run(coroutine):
    os.sched_setaffinity(0, {LOAD_CORE})
    return uvloop.run(coroutine)


def measure(server, request, *, clients, seconds, expect=b"Paris", times=1):
    """Keep `clients` requests going for `seconds`. Each must get a 200 that holds `expect` so many times."""
    return run(_measure(server, clients, expect, (request, seconds / 4, times), (request, seconds, times)))


def event_cpu_us(server, request_for, *, streams, events):
    """`request_for` gives the request for a stream of so many events. A short one warms up."""
    rounds = ((request_for(count), 0, count) for count in (_EVENTS_TO_WARM_UP, events))
    return run(_measure(server, streams, b" word", *rounds)).cpu_us / events


async def _measure(server, clients, expect, *rounds):
    """Each round is a request, its seconds, and how often a reply holds `expect`. Only the last counts."""
    latencies = []

    async def keep_asking(client, request, times, until):
        while True:
            began = time.perf_counter()
            status, body = await client.ask(request)
            latencies.append(time.perf_counter() - began)
            if status != 200 or body.count(expect) < times:
                raise RuntimeError(f"a bad reply, {status}: {body[-500:]!r}")
            if time.perf_counter() >= until:
                return

    connections = [await Client.connect(server.port) for _ in range(clients)]
    for request, seconds, times in rounds:
        latencies.clear()
        before, until = server.cpu_seconds(), time.perf_counter() + seconds
        await asyncio.gather(*(keep_asking(client, request, times, until) for client in connections))
    spent = server.cpu_seconds() - before
    for client in connections:
        client.transport.close()
    latencies.sort()
    p99 = latencies[int(len(latencies) * 0.99)]
    return Measured(spent / len(latencies) * 1e6, statistics.median(latencies) * 1e3, p99 * 1e3)
