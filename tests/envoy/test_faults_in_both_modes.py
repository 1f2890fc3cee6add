"""One table of faults, put to the standalone gateway and to a real Envoy.

Each scenario has its own decision, models and backends, so they run side by side.
"""

import asyncio
from dataclasses import dataclass, field

import pytest

from tests.support.backend import after, chunk, fails, resets, responds, says, sse, stalls, streams
from tests.support.gateway import document, events_of, provider_model

OPENING, WORD = chunk({"role": "assistant"}), chunk({"content": "Hel"})
ERROR_EVENT = sse({"error": {"message": "it broke"}})
LIMITED = {"retry_count": 1, "retry_on": "retriable-status-codes", "retriable_status_codes": [429]}
REFUSES = "refuses"


def retry(on, count=1, **more):
    return {"retry_count": count, "retry_on": on, **more}


@dataclass
class Fault:
    """An outcome is the status, the requests to the model, and those to the model it may fall back to."""

    script: list | str
    outcome: tuple
    model: dict = field(default_factory=dict)
    decision: dict = field(default_factory=dict)
    fallback: dict | None = None
    has_dead_replica: bool = False
    stream: bool = False
    ends_in_error: bool = False
    behind_envoy: tuple | None = None  # the outcome there, where it differs

    @property
    def is_timed(self):
        return any(
            key.endswith("timeout") for key in {**self.model, **self.decision, **(self.fallback or {})}
        )


FAULTS = {
    "nothing is retried by default": Fault([fails(503)], (503, 1, 0)),
    "a reset is not retried by default": Fault([resets], (503, 1, 0), {"retry_count": 2}),
    "a refused connection": Fault(REFUSES, (503, 0, 0), {"retry_count": 2}),
    "a retry tries another replica": Fault([], (200, 1, 0), {"retry_count": 1}, has_dead_replica=True),
    "a decision lends the default conditions": Fault(
        [], (200, 1, 0), decision={"retry_count": 1}, has_dead_replica=True
    ),
    "per-try and idle spare a flowing stream": Fault(
        [says(*"abcdefghijklmn", gap=0.25)],
        (200, 1, 0),
        {"per_try_timeout": "3s", "idle_timeout": "3s"},
        stream=True,
    ),
    "5xx retries a 500": Fault([fails(500)], (200, 2, 0), retry("5xx")),
    "5xx retries a reset": Fault([resets], (200, 2, 0), retry("5xx")),
    "5xx leaves a 400": Fault([fails(400)], (400, 1, 0), retry("5xx")),
    "5xx retries a stream": Fault([fails(503)], (200, 2, 0), retry("5xx"), stream=True),
    "the last status is given": Fault([fails(500), fails(503), fails(529)], (529, 3, 0), retry("5xx", 2)),
    "gateway-error leaves a 500": Fault([fails(500)], (500, 1, 0), retry("gateway-error")),
    "gateway-error retries a 502": Fault([fails(502)], (200, 2, 0), retry("gateway-error")),
    "gateway-error retries a 529": Fault([fails(529)], (200, 2, 0), retry("gateway-error")),
    "a listed 503 stands for 529": Fault(
        [fails(529)], (200, 2, 0), {**LIMITED, "retriable_status_codes": [503]}
    ),
    "a decision's gateway-error retries a 529": Fault(
        [fails(529)], (200, 2, 0), decision=retry("gateway-error")
    ),
    "gateway-error wakes no list": Fault(
        [fails(429)], (429, 1, 0), {**LIMITED, "retry_on": "reset"}, {"retry_on": "gateway-error"}
    ),
    "gateway-error retries a reset": Fault([resets], (200, 2, 0), retry("gateway-error")),
    "reset leaves a 503": Fault([fails(503)], (503, 1, 0), retry("reset")),
    "reset retries a per-try timeout": Fault([stalls], (200, 2, 0), retry("reset", per_try_timeout="3s")),
    "a reset after the request": Fault([resets], (503, 1, 0), retry("reset-before-request")),
    "retriable-4xx retries a 409": Fault([fails(409)], (200, 2, 0), retry("retriable-4xx")),
    "retriable-4xx leaves a 429": Fault([fails(429)], (429, 1, 0), retry("retriable-4xx")),
    "a listed status": Fault([fails(429)], (200, 2, 0), LIMITED),
    "a list without its word": Fault([fails(429)], (429, 1, 0), {**LIMITED, "retry_on": "5xx"}),
    "a backend's own limiter": Fault(
        [fails(503, headers={"x-envoy-ratelimited": "true"})], (503, 1, 0), retry("5xx")
    ),
    "Retry-After": Fault(
        [fails(429, headers={"retry-after": 1})], (200, 2, 0), {**LIMITED, "retry_after_max": "5s"}
    ),
    "Retry-After over the bound": Fault(
        [fails(429, headers={"retry-after": 600})], (200, 2, 0), {**LIMITED, "retry_after_max": "50ms"}
    ),
    "Retry-After past the total timeout": Fault(
        [fails(429, headers={"retry-after": 19})],
        (504, 1, 0),
        {**LIMITED, "retry_after_max": "20s", "total_timeout": "3s"},
    ),
    "a per-try timeout": Fault([stalls], (504, 1, 0), {"per_try_timeout": "3s"}),
    "the total timeout is not retried": Fault([stalls], (504, 1, 0), retry("5xx", total_timeout="3s")),
    "idle_timeout spares a whole answer": Fault(
        [after(3.5, says("Hi"))], (200, 1, 0), {"idle_timeout": "3s"}
    ),
    "a redirect": Fault([responds(b"", 302, {"location": "/elsewhere"})], (502, 1, 0)),
    "an error inside a 200": Fault([responds({"error": {"message": "no"}})], (502, 1, 0)),
    "a stream that stops early": Fault(
        [streams(OPENING, WORD)], (200, 1, 0), retry("5xx"), stream=True, ends_in_error=True
    ),
    "a stream that goes silent": Fault(
        [streams(OPENING, WORD, then="stall")],
        (200, 1, 0),
        {"idle_timeout": "3s"},
        stream=True,
        ends_in_error=True,
    ),
    "a stream that outlasts the total": Fault(
        [streams(OPENING, WORD, then="stall")],
        (200, 1, 0),
        {"total_timeout": "3s"},
        stream=True,
        ends_in_error=True,
    ),
    # Envoy cannot hold opening events, so it does not retry what fails after them.
    "an error in place of output": Fault(
        [streams(ERROR_EVENT)], (200, 2, 0), retry("5xx"), stream=True, behind_envoy=(502, 1, 0)
    ),
    "a decision adds retries": Fault([resets], (200, 2, 0), decision=retry("reset")),
    "a decision's count replaces": Fault([fails(500)] * 3, (500, 2, 0), retry("5xx", 3), {"retry_count": 1}),
    "a decision turns retries off": Fault([fails(500)], (500, 1, 0), retry("5xx", 3), {"retry_count": 0}),
    "a decision's conditions add": Fault(
        [fails(409), fails(429), fails(418)],
        (200, 4, 0),
        {**LIMITED, "retry_count": 3},
        {"retry_on": "retriable-4xx", "retriable_status_codes": [418]},
    ),
    "conditions with no count": Fault([fails(500)], (500, 1, 0), decision={"retry_on": "5xx"}),
    "a decision shortens the total": Fault([stalls], (504, 1, 0), decision={"total_timeout": "3s"}),
    "a decision turns timeouts off": Fault(
        [after(0.5, says("Hi"))],
        (200, 1, 0),
        {"total_timeout": "200ms", "per_try_timeout": "100ms"},
        {"total_timeout": "0s", "per_try_timeout": "0s"},
    ),
    "fallback on a 503": Fault([fails(503)], (200, 1, 1), fallback={}),
    "fallback on a 529": Fault([fails(529)], (200, 1, 1), fallback={}),
    "fallback spares a slow whole answer": Fault(
        [says(*"abcdefghijklmn", gap=0.25)], (200, 1, 0), fallback={"per_attempt_timeout": "3s"}
    ),
    "fallback from a folded stream's error": Fault(
        [streams(OPENING, WORD, ERROR_EVENT)], (200, 1, 1), fallback={}
    ),
    "fallback of a stream": Fault([fails(503)], (200, 1, 1), fallback={}, stream=True),
    "fallback from an empty reply": Fault([responds(b"", 502)], (200, 1, 1), fallback={}, stream=True),
    "fallback after retries": Fault([fails(503)] * 2, (200, 2, 1), retry("5xx"), fallback={}),
    "fallback from an error event": Fault(
        [streams(OPENING, ERROR_EVENT)], (200, 1, 1), fallback={}, stream=True
    ),
    "no fallback on an unlisted status": Fault([fails(500)], (500, 1, 0), fallback={}),
    "no fallback past max_attempts": Fault([fails(503)], (503, 1, 0), fallback={"max_attempts": 1}),
    "no fallback after output": Fault(
        [streams(OPENING, WORD, ERROR_EVENT)], (200, 1, 0), fallback={}, stream=True, ends_in_error=True
    ),
    # Behind Envoy there is no fallback when no backend answered at all.
    "fallback when refused": Fault(REFUSES, (200, 0, 1), fallback={}, behind_envoy=(503, 0, 0)),
    "fallback on a reset": Fault([resets], (200, 1, 1), fallback={}, behind_envoy=(503, 1, 0)),
    "fallback on a timeout": Fault(
        [stalls], (200, 1, 1), fallback={"per_attempt_timeout": "3s"}, behind_envoy=(504, 1, 0)
    ),
}


async def stage(number, fault, start_backend, nobody):
    """A scenario's models and decision, and the backends to count requests at."""
    first, second = await start_backend(), await start_backend()
    replicas = [nobody] if fault.has_dead_replica or fault.script == REFUSES else []
    if fault.script != REFUSES:
        first.script(*fault.script)
        replicas.append(first)
    models = [
        provider_model(f"first{number}", *replicas, reliability=fault.model),
        provider_model(f"second{number}", second),
    ]
    decision = {
        "name": f"d{number}",
        "rules": {"operator": "AND", "conditions": [{"type": "keyword", "name": f"k{number}"}]},
        "modelRefs": [{"model": each["name"]} for each in models],
        "reliability": fault.decision,
        "fallback": {"enabled": fault.fallback is not None, **(fault.fallback or {})},
    }
    return models, decision, first, second


@pytest.mark.parametrize("mode", ["standalone", "extproc"])
async def test_both_gateways_make_the_same_attempts_and_give_the_same_statuses(
    mode, serve, behind_envoy, start_backend, nobody
):
    staged = [
        await stage(number, fault, start_backend, nobody) for number, fault in enumerate(FAULTS.values())
    ]
    keywords = [{"name": f"k{n}", "operator": "OR", "keywords": [f"fault{n}"]} for n in range(len(staged))]
    routing = {"signals": {"keywords": keywords}, "decisions": [each[1] for each in staged]}
    config = document(*(model for each in staged for model in each[0]), routing=routing)
    gateway = await (serve if mode == "standalone" else behind_envoy)(config)

    async def observe(number, fault):
        messages = [{"role": "user", "content": f"fault{number}"}]
        reply = await gateway.chat("auto", messages=messages, stream=fault.stream)
        last = events_of(reply)[-1] if fault.stream and reply.is_success else reply.json()
        first, second = staged[number][2:]
        if mode == "extproc":
            assert await gateway.sent_by_envoy(f"first{number}") == len(first.requests)
        return reply.status_code, len(first.requests), len(second.requests), "error" in last

    observed = {}
    for is_timed in (False, True):  # the crowd and the first use of everything could eat up a timeout
        batch = {name: (n, it) for n, (name, it) in enumerate(FAULTS.items()) if it.is_timed == is_timed}
        observed |= zip(
            batch, await asyncio.gather(*(observe(*each) for each in batch.values())), strict=True
        )

    expected = {}
    for name, fault in FAULTS.items():
        outcome = (mode == "extproc" and fault.behind_envoy) or fault.outcome
        expected[name] = (*outcome, fault.ends_in_error or outcome[0] != 200)
    assert observed == expected
