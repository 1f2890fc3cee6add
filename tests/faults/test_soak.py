"""Swaps, hang-ups, killed engines, reloads and unloads all at once, on a team's real llama-server."""

import asyncio
import contextlib
import os
import random
import time
from collections import Counter
from functools import partial

import httpx
import psutil
import pytest

from tests.faults.soaked_team import ADMIN_KEY, Team, counts_messages, team_settings
from tests.support.backend import ScriptedBackend, fails
from tests.support.gateway import HELLO, events_of
from tests.support.stand_ins import write_kcpps

pytestmark = pytest.mark.engine

SECONDS = float(os.environ.get("MODELYARD_SOAK_SECONDS", 8))


def outcome_of(response):
    """Fails unless the response is a whole answer or a clear error."""
    if response.status_code != 200:
        assert response.status_code in (502, 503), response.text
        assert response.json()["error"]["message"]
        return "error"
    if response.headers["content-type"] == "application/json":
        assert response.json()["choices"][0]["finish_reason"]
        return "whole"
    *events, last = events_of(response)
    if last != "[DONE]":
        assert last["error"]["message"]
        return "error"
    assert any(choice["finish_reason"] for event in events for choice in event["choices"])
    return "whole"


def engines():
    found = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [child] if child.name() == "llama-server" else []
    return found


class Soak:
    def __init__(self, gateway, config, write_b):
        self.gateway, self.config, self.write_b = gateway, config, write_b
        self.http, self.chance, self.seen = gateway.http, random.Random(1), Counter()
        self.http.headers.update({"connection": "close", "x-api-key": ADMIN_KEY})
        self.others = set(engines())

    async def ask(self, model=None):
        model, stream = model or self.chance.choice("aab"), self.chance.random() < 0.6
        outcome = outcome_of(await self.gateway.chat(model, stream=stream, max_tokens=6))
        self.seen[outcome] += 1
        return outcome

    async def hang_up(self):
        body = {"model": self.chance.choice("ab"), "messages": HELLO, "stream": True, "ignore_eos": True}
        timeout = httpx.Timeout(120, read=self.chance.choice([0.01, 0.2, 2]))
        with contextlib.suppress(httpx.ReadTimeout):
            async with self.http.stream("POST", "/v1/chat/completions", json=body, timeout=timeout) as reply:
                await anext(reply.aiter_bytes())
        self.seen["hang-up"] += 1

    async def unload(self):
        assert (await self.http.post("/router/v1/unload", json={})).status_code == 200
        self.seen["unload"] += 1

    async def cancel_a_load(self):
        order = {"model": self.chance.choice("ab")}
        loading = asyncio.create_task(self.http.post("/router/v1/load", json=order))
        await asyncio.sleep(self.chance.uniform(0, 0.2))
        assert (await self.http.post("/router/v1/unload", json=order)).status_code == 200
        response = await loading
        assert response.is_success or outcome_of(response) == "error"
        self.seen["load" if response.is_success else "failed load"] += 1

    async def reload(self):
        self.seen["reload"] += 1
        number = 64 + self.seen["reload"]
        self.write_b(batchsize=number)
        assert await self.gateway.reload(self.config | {"limits": {"max_queued_requests": number}})

    async def kill(self):
        for engine in set(engines()) - self.others:
            with contextlib.suppress(psutil.NoSuchProcess):
                engine.kill()
                self.seen["kill"] += 1

    async def keep(self, action, pause, deadline):
        while time.monotonic() < deadline or not self.seen["kill"]:
            await asyncio.sleep(self.chance.uniform(0, pause))
            await action()

    async def held_at_rest(self, home):
        await self.unload()
        await self.gateway.service.gateway.recorder.save()
        myself = psutil.Process()
        return Counter(
            processes=len(myself.children(recursive=True)),
            descriptors=myself.num_fds(),
            tasks=len(asyncio.all_tasks()),
            files=len([*home.glob("cache/running/*/scratch/*"), *home.rglob("*.partial")]),
        )


async def test_every_request_ends_clearly_and_nothing_is_left_over(
    serve, cleanup, tmp_path, home, caplog, llama_server, chat_gguf
):
    write = partial(write_kcpps, tmp_path / "kcpps", model_param=chat_gguf, threads=1, contextsize=512)
    write("a")
    write("b", batchsize=64)
    config = {"backend": {"mode": "llama_sdcpp"}, "llama": {"binary_path": str(llama_server)}}
    backends = [await ScriptedBackend(each).start() for each in (counts_messages, fails(500))]
    for backend in backends:
        cleanup.push_async_callback(backend.stop)
    config |= team_settings(*backends)
    soak = Soak(await serve(config), config, partial(write, "b"))
    team = Team(soak.gateway, tmp_path, soak.seen)
    chores = [team.ask_group, team.use_up_a_key, team.change_budget, team.converse]
    await team.found()
    for chore in [*chores, team.back_up]:  # which opens their stores
        await chore()
    await soak.reload()  # the first change opens the audit log
    assert await soak.ask() == "whole"
    before, deadline = await soak.held_at_rest(home), time.monotonic() + SECONDS

    clients = [(soak.ask, 0.1)] * 4 + [(soak.hang_up, 0.5)] * 2
    mishaps = [(soak.unload, 4), (soak.reload, 3), (soak.kill, 4), (soak.cancel_a_load, 3)]
    clients += [*((chore, 0.4) for chore in chores), (team.back_up, 2)]
    await asyncio.gather(*(soak.keep(*each, deadline) for each in clients + mishaps))
    print(dict(soak.seen))
    await team.check_books()

    async with asyncio.timeout(100):  # a model that kept crashing may rest for a while
        for model in "ab":
            while await soak.ask(model) != "whole":
                await asyncio.sleep(0.5)
    for _ in range(100):
        if not (left_over := await soak.held_at_rest(home) - before):
            break
        await asyncio.sleep(0.1)
    assert left_over == {}
    assert [record.exc_info for record in caplog.records if record.exc_info] == []
