"""In any order of events: `Applied` is the truth, old keys end, no state is lost, no secret shown."""

import asyncio
import json
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelyard.kube.api import ApiError
from modelyard.kube.kinds import DEPLOYMENT, ROUTER, SECRET
from modelyard.kube.operator import reconcile
from modelyard.kube.operator.operating import Operator
from tests.support.simulated_kubernetes import MemoryApi, Nodes, VirtualLoop

SECONDS_TO_SETTLE = 300
FIRST = {
    "model": "alpha",
    "replicas": 1,
    "password": None,
    "has_volume": True,
    "tag": "1",
    "fault": None,
}
CHOICES = {
    "model": ["alpha", "beta", "unloadable"],
    "replicas": [0, 1, 2, 3],
    "password": [None, "hunter-1", "hunter-2"],  # of a Valkey
    "has_volume": [True, False],
    "tag": ["1", "2"],
    "fault": [None, "invalid", "refused by the server"],
}
edits = st.one_of(*(st.tuples(st.just("edit"), st.just(k), st.sampled_from(v)) for k, v in CHOICES.items()))
others = [
    st.tuples(st.sampled_from(["revert", "delete_keys", "replace_keys", "restart_operator", "cut_off"])),
    st.tuples(st.just("delete_keys")),
    st.tuples(st.sampled_from(["crash_operator_after", "fail_request_after"]), st.integers(0, 30)),
    st.tuples(st.just("evict"), st.integers(0, 5)),
]
steps = st.tuples(
    st.booleans().flatmap(lambda it: edits if it else st.one_of(others)), st.sampled_from([0, 1, 7, 20, 70])
)


def spec_of(choices):
    backend = {"type": "service", "service": {"name": "vllm", "port": 8000}}
    config = {"valkey": {"url": f"valkey://:{choices['password']}@valkey"}} if choices["password"] else {}
    if choices["fault"] == "invalid":
        config["decisions"] = [{"name": "d", "modelRefs": [{"model": "missing"}]}]
    return {
        "vllmEndpoints": [{"name": "e", "model": choices["model"], "backend": backend}],
        "config": config,
        "replicas": choices["replicas"],
        "image": {"tag": choices["tag"]},
        "persistence": {"enabled": choices["has_volume"]},
        "resources": {"limits": {"cpu": "x" if choices["fault"] == "refused by the server" else "1"}},
    }


class Cluster(MemoryApi):
    def __init__(self):
        super().__init__()
        self.nodes = Nodes(self, "r", refuses=lambda config: "unloadable" in config)
        self.history, self.operator, self.mishap, self.breaches = [], None, None, []
        self.keys, self.ended_keys, self.had_state = None, set(), False
        self.mounted_secrets, self.had_volume = set(), False
        self.evicted = []  # since Valkey was set: the keys that such a pod copied stay copied
        self.put(ROUTER, ROUTER.object("r", spec={}))
        self.declare(FIRST)
        self.restart_operator()

    def declare(self, choices):
        self.history.append(choices)
        self.put(ROUTER, self.objects[ROUTER, "r"] | {"spec": spec_of(choices)})

    def edit(self, key, value):
        self.declare(self.history[-1] | {key: value})

    def revert(self):
        self.declare(self.history[-2:][0])

    def delete_keys(self):
        self.remove(SECRET, "r-keys")

    def replace_keys(self):
        own = dict.fromkeys(["MODELYARD_API_KEY", "MODELYARD_ADMIN_KEY"], f"own-{random.random()}")
        self.put(SECRET, SECRET.object("r-keys", stringData=own))

    def evict(self, index):
        if pods := self.nodes.pods:
            self.evicted.append(pods[index % len(pods)])
            self.nodes.end(self.evicted[-1])

    def cut_off(self):
        self.nodes.is_cut_off = not self.nodes.is_cut_off

    def restart_operator(self):
        if self.operator:
            self.operator.cancel()
        self.operator = asyncio.create_task(Operator(self, "image", self.nodes.ask).run())

    def crash_operator_after(self, requests):
        self.mishap = ["crash", requests]

    def fail_request_after(self, requests):
        self.mishap = ["fail", requests]

    async def on_request(self):
        if self.mishap and self.mishap[1]:
            self.mishap[1] -= 1
        elif self.mishap:
            (kind, _), self.mishap = self.mishap, None
            if kind == "fail":
                raise ApiError(500, "etcd is away")
            self.restart_operator()
            await asyncio.Future()

    def on_write(self, kind, body):
        try:
            self._check_write(kind, body)
        except AssertionError as breach:  # the operator would report it as its own failure
            self.breaches.append(breach)

    def _check_write(self, kind, body):
        choices = self.history[-1]
        assert kind in (SECRET, ROUTER) or "hunter" not in json.dumps(body)
        if body["metadata"]["name"] == "r-keys":
            self.ended_keys |= {pod.variables.get("MODELYARD_API_KEY") for pod in self.nodes.pods}
        if kind == DEPLOYMENT:
            pod = json.dumps(body["spec"]["template"])
            had_state, self.had_state = self.had_state, "persistentVolumeClaim" in pod or "_SECRET_" in pod
            assert self.had_state or not had_state or not choices["has_volume"]
            self.mounted_secrets |= set(re.findall(r"r-(?:keys|secrets-\w+)", pod))
            had_volume, self.had_volume = self.had_volume, "persistentVolumeClaim" in pod
            if had_volume and not self.had_volume and choices["has_volume"]:
                started = [json.dumps(it.template) for it in self.nodes.pods + self.evicted if it.served]
                assert any("persistentVolumeClaim" in it and "_SECRET_" in it for it in started)
            if "_SECRET_" not in pod:
                self.evicted.clear()
        if kind == ROUTER and body["status"]["conditions"][0]["status"] == "True":
            self._check_is_in_force(choices)

    def _check_is_in_force(self, choices):
        serving = [pod for pod in self.nodes.pods if pod.served and not pod.is_terminating]
        assert not choices["fault"]
        assert serving or not choices["replicas"]
        for pod in serving:
            assert choices["model"] in pod.served
            assert pod.template["spec"]["containers"][0]["image"] == f"image:{choices['tag']}"
            assert pod.variables["MODELYARD_API_KEY"] not in self.ended_keys
            passwords = [each for each in pod.variables.values() if "hunter" in each]
            assert passwords == ([f"valkey://:{choices['password']}@valkey"] if choices["password"] else [])

    async def check_all_settles(self):
        self.mishap, self.nodes.is_cut_off = None, False
        await asyncio.sleep(SECONDS_TO_SETTLE)
        choices, router = self.history[-1], self.objects[ROUTER, "r"]
        assert router["status"]["observedGeneration"] == router["metadata"]["generation"]
        would_lose_state = (
            self.had_state and choices["has_volume"] and choices["replicas"] > 1 and not choices["password"]
        )
        is_refused = choices["fault"] or would_lose_state
        cannot_load = choices["model"] == "unloadable" and choices["replicas"]
        expected = ("ValidationFailed", "UpdateFailed") if is_refused or cannot_load else ("Applied",)
        assert router["status"]["conditions"][0]["reason"] in expected
        if expected == ("Applied",):
            self._check_is_in_force(choices)
            assert len([pod for pod in self.nodes.pods if pod.served]) == choices["replicas"]
            kept = {name for kind, name in self.objects if kind == SECRET} & self.mounted_secrets
            assert len(kept) == 1 + bool(choices["password"])
        keys = self.objects[SECRET, "r-keys"]["stringData"]
        if not any("unloadable" in json.dumps(it.get("data", "")) for it in self.objects.values()):
            assert all(pod.variables.items() >= keys.items() for pod in self.nodes.pods)


async def play(history):
    cluster = Cluster()
    nodes = asyncio.create_task(cluster.nodes.run())
    try:
        await asyncio.sleep(30)
        for (action, *arguments), seconds in history:
            getattr(cluster, action)(*arguments)
            await asyncio.sleep(seconds)
        await cluster.check_all_settles()
        cluster.declare(FIRST)
        await cluster.check_all_settles()
        cluster.replace_keys()  # on its own, since any other rollout would bring the new keys too
        await cluster.check_all_settles()
        assert not nodes.done()
    finally:
        for breach in cluster.breaches:
            raise breach


@pytest.fixture(autouse=True, scope="module")
def _remember_configs():
    """Checking a document takes far longer than the rest of a reconciliation."""
    known, compute = {}, reconcile.config_files

    def config_files(spec, *arguments):
        key = repr((spec.vllm_endpoints, spec.config))
        if key not in known:
            try:
                known[key] = compute(spec, *arguments)
            except Exception as refusal:
                known[key] = refusal
        if isinstance(known[key], Exception):
            raise known[key].with_traceback(None)
        return known[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reconcile, "config_files", config_files)
        patch.setattr(reconcile.log, "disabled", True)
        yield


@settings(max_examples=40, deadline=None)
@given(st.lists(steps, min_size=6, max_size=20))
def test_the_rules_hold_and_everything_settles(history):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(play(history))
