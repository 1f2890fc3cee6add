"""Whatever happens in whatever order: a name keeps its meaning, its unchanged holders, and its privacy.

The master is the real one, on a virtual clock. Its nodes are simulated at the link.
"""

import asyncio
import itertools
import json
import selectors
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from modelyard.cluster.home import Home
from modelyard.cluster.link import Link, Unreachable
from modelyard.cluster.master import Master
from modelyard.cluster.messages import (
    CHANGED_HEADER,
    EXPECTS_HEADER,
    Heartbeat,
    Holdings,
    ModelOffer,
    read_identity,
)
from modelyard.config.load import load_config_text
from modelyard.delivery.failure import AttemptFailed, Cause
from modelyard.local.yard import Yard
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.openai.chat.dialect import CHAT
from tests.support.cluster import TOKEN

NODES = ("a", "b", "c")
NAMES = ("llm", "llm-2", "llm-3", "llm-4", "llm-2-2", "big", "big-2", "x", "x-2")
HEARTBEAT = 2.0

SYNC = ("sync",)

nodes, weights = st.sampled_from(NODES), st.sampled_from("AAB")
llms = st.tuples(nodes, st.just("llm"))
files = st.tuples(nodes, st.sampled_from(["llm"] * 6 + ["big", "big", "llm-2", "x"]))
writes = st.tuples(st.just("write"), files, st.sampled_from(["plain", "plain", "serves x"]), weights)
events = st.one_of(
    writes,
    st.tuples(st.just("write"), llms, st.just("plain"), weights),
    st.tuples(st.just("copy_in"), files, weights),
    st.tuples(st.sampled_from(["revert", "delete", "touch", "lose_weights", "finish_hashing"]), files),
    st.tuples(st.sampled_from(["leave", "join", "join"]), nodes),
    st.just(("restart_master",)),
)
# After an event, requests may come before the master has heard of it, or after.
steps = st.tuples(events, st.sampled_from([("ask",), SYNC, SYNC, ("pause",)]))


class VirtualLoop(asyncio.SelectorEventLoop):
    """Jumps to its next timer, and does the work of threads at once."""

    now = 0.0

    def __init__(self):
        loop = self

        class Selector(selectors.SelectSelector):
            def select(self, timeout=None):
                loop.now += timeout
                return []

        super().__init__(Selector())

    def time(self):
        return self.now

    def run_in_executor(self, executor, work, *arguments):
        async def run():
            return work(*arguments)

        return self.create_task(run())


@dataclass(frozen=True, eq=False)
class File:
    """One version of a config and its weights. Any change makes a new one."""

    settings: str
    weights: str | None


class Machine:
    def __init__(self, name):
        self.name, self.is_up = name, True
        self.files, self.earlier, self.unhashed = {}, {}, set()

    def put(self, local_id, file):
        before = self.served_by()
        self.earlier[local_id] = self.files.pop(local_id, None)
        if file:
            self.files[local_id] = file
        if before in self.files and before not in (local_id, self.served_by()):
            self.files[before] = replace(self.files[before])  # this machine has taken the name from it

    def served_by(self):
        serving = [local_id for local_id, file in self.files.items() if file.settings == "serves x"]
        return serving[0] if len(serving) == 1 and "x" not in self.files else None

    def offer(self, local_id):
        file = self.files[local_id]
        return ModelOffer(
            *(local_id, "vllm", {"text": CHAT.name}, file.settings.replace(" ", "-")),
            model_hash="missing"
            if file.weights is None
            else None
            if local_id in self.unhashed
            else file.weights,
            problem=None if file.weights else "there is no such file",
            served_names=("x",) if self.served_by() == local_id else (),
        )

    def answer(self, path):
        if not self.is_up:
            raise Unreachable(self.name, "it is off")
        offers = list(map(self.offer, self.files))
        revision = repr(offers)
        return Holdings(self.name, revision, offers) if path == "models" else Heartbeat(self.name, revision)


class Simulation:
    def __init__(self, config):
        self.config, self.machines = config, {name: Machine(name) for name in NODES}
        self.meanings = {}  # by name, what last answered to it
        self.holders = {name: {} for name in NAMES}  # the version of each file that answered to it

    async def start_master(self):
        self.master = Master(Yard(runs_engines=False), self.config)
        await self.master.start(self.config)

    async def restart_master(self):
        """As after a kill: what it had yet to write is lost."""
        with mock.patch("modelyard.cluster.master.write_atomically"):
            await self.master.stop()
        await self.start_master()

    async def write(self, place, settings, weights):
        self._put(place, File(settings, weights))

    async def copy_in(self, place, weights):
        self._put(place, File("plain", weights), is_hashed=False)

    async def revert(self, place):
        earlier = self.machines[place[0]].earlier.get(place[1])
        self._put(place, earlier and replace(earlier))

    async def delete(self, place):
        self._put(place, None)

    async def touch(self, place):
        if file := self._file(place):
            self._put(place, replace(file), is_hashed=False)

    async def lose_weights(self, place):
        if file := self._file(place):
            self._put(place, replace(file, weights=None))

    async def finish_hashing(self, place):
        self.machines[place[0]].unhashed.discard(place[1])

    async def leave(self, node):
        self.machines[node].is_up = False

    async def join(self, node):
        self.machines[node].is_up = True

    async def pause(self):
        await asyncio.sleep(HEARTBEAT / 4)

    async def sync(self):
        await asyncio.sleep(HEARTBEAT + 0.1)
        await self.ask(has_heard_all=True)

    async def ask(self, has_heard_all=False):
        for name in NAMES:
            unchanged = {place for place, file in self.holders[name].items() if self._file(place) is file}
            model = self.master.find(name, "text")
            assert model or not unchanged, f"{name} could go to a provider"
            answers = await self._answers(model) if model else {}
            for place, file in answers.items():
                meaning = file.settings, file.weights
                assert meaning == self.meanings.get(name) or not unchanged, f"{name} changed its meaning"
                self.meanings[name], self.holders[name][place] = meaning, file
                unchanged.add(place)
            if has_heard_all:
                assert {it for it in unchanged if self.machines[it[0]].is_up} <= answers.keys(), (
                    f"{name} was lost"
                )

    async def check_all_is_settled(self):
        """Once everything is up and hashed, copies share one ID, and each working model has one."""
        for machine in self.machines.values():
            machine.is_up, machine.unhashed = True, set()
        await self.sync()
        public_ids = {
            (node.id, local_id): self.master.registry.public_id(node, local_id)
            for node in self.master.nodes
            for local_id, record in node.records.items()
            if not record.problem
        }
        assert None not in public_ids.values()
        for one, other in itertools.combinations(public_ids, 2):
            are_copies = one[1] == other[1] and vars(self._file(one)) == vars(self._file(other))
            assert (public_ids[one] == public_ids[other]) == are_copies

    async def _answers(self, model):
        """From every machine that a request might be sent to."""
        answers, call = {}, Call(CHAT, "POST", "/", {}, b"{}")
        for replica in model.replicas:
            try:
                contract = replica.backend.contract(call)
                (await replica.backend.lease(call)).release()
            except GatewayError:
                continue
            machine = self.machines[replica.backend.host.id]
            local_id = (
                machine.served_by()
                if contract.model not in machine.files and contract.model == "x"
                else contract.model
            )
            if not machine.is_up or local_id not in machine.files:
                continue
            if not machine.offer(local_id).identity.meets(read_identity(contract.headers[EXPECTS_HEADER])):
                refusal = AttemptFailed(Cause.STATUS, GatewayError(503, "", ""), {CHANGED_HEADER: b"1"})
                assert await model.catch_up(replica, refusal)
                return answers | await self._answers(model)
            if machine.files[local_id].weights:
                answers[machine.name, local_id] = machine.files[local_id]
        return answers

    def _file(self, place):
        return self.machines[place[0]].files.get(place[1])

    def _put(self, place, file, is_hashed=True):
        machine = self.machines[place[0]]
        machine.put(place[1], file)
        (machine.unhashed.discard if is_hashed else machine.unhashed.add)(place[1])


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setattr(
        Home, "refresh", lambda home, age: asyncio.sleep(0)
    )  # the master has no models itself
    monkeypatch.setattr("modelyard.cluster.member._REFRESH_SECONDS", 60)
    monkeypatch.setattr("modelyard.cluster.master.write_atomically", Path.write_bytes)
    cluster = {"role": "master", "token": TOKEN, "slave_urls": NODES, "store_dir": str(tmp_path / "store")}
    return load_config_text(json.dumps({"cluster": cluster}))


def wrote(node, local_id, weights, settings="plain", then=SYNC):
    return ("write", (node, local_id), settings, weights), then


SHARED = [wrote("a", "llm", "A"), wrote("b", "llm", "A")]
SERVED = [wrote("a", "llm", "A", "serves x"), wrote("b", "big", "B", "serves x")]


@settings(max_examples=150, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(history=st.lists(steps, min_size=15, max_size=40))
@example(history=[*SHARED, (("leave", "a"), ("restart_master",)), wrote("b", "llm", "B")])
@example(history=[*SHARED, wrote("b", "llm", "B", then=("ask",)), wrote("a", "llm", "B")])
@example(history=[*SERVED, (("restart_master",), SYNC), wrote("c", "x", "B")])
def test_names_stay_true(config, history):
    shutil.rmtree(config.document.cluster.store_dir, ignore_errors=True)
    cluster, loop = Simulation(config), VirtualLoop()

    async def answer(link, path, *_):
        return cluster.machines[link.url].answer(path)

    async def play():
        await cluster.start_master()
        try:
            for action, *arguments in itertools.chain.from_iterable(history):
                await getattr(cluster, action)(*arguments)
            await cluster.check_all_is_settled()
        finally:
            await cluster.master.stop()

    try:
        with mock.patch.object(Link, "ask", answer):
            loop.run_until_complete(play())
    finally:
        loop.close()
