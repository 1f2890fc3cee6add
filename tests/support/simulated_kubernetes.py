"""One namespace on a virtual clock: an API server in memory, the Deployment controller and the kubelets."""

import asyncio
import itertools
import json
import selectors
from copy import deepcopy
from dataclasses import dataclass, field

from modelyard.kube.api import ApiError
from modelyard.kube.kinds import CONFIG_MAP, DEPLOYMENT, POD, SECRET, name_of
from modelyard.kube.pod_report import PodReport, digest_of

TICK_SECONDS = 5
_TICKS_TO_SYNC = 6  # a kubelet updates a pod's files this seldom


class VirtualLoop(asyncio.SelectorEventLoop):
    """Jumps to the next timer instead of waiting for it, and runs threads' work in line."""

    def __init__(self):
        self._now, selector = 0.0, selectors.SelectSelector()
        selector.select = self._skip
        super().__init__(selector)

    def _skip(self, seconds):
        self._now += seconds
        return []

    def time(self):
        return self._now

    def run_in_executor(self, executor, function, *arguments):
        done = self.create_future()
        done.set_result(function(*arguments))
        return done


def _merged(old, patch):
    if not (isinstance(old, dict) and isinstance(patch, dict)):
        return patch
    return old | {key: _merged(old.get(key), each) for key, each in patch.items()}


class MemoryApi:
    namespace = "test"

    def __init__(self):
        self.objects, self._versions, self._watches = {}, itertools.count(1), []

    async def on_request(self):
        """Where a test makes a request fail."""

    def on_write(self, kind, body):
        """Where a test checks what the operator has written."""

    def put(self, kind, body):
        old = self.objects.get((kind, name_of(body)))
        before = old["metadata"] if old else {"uid": f"uid-{next(self._versions)}", "generation": 0}
        is_changed = not old or old.get("spec") != body.get("spec")
        body = body | {"metadata": body["metadata"] | {key: before[key] for key in ("uid", "generation")}}
        body["metadata"] |= {"resourceVersion": before.get("resourceVersion")}
        if body != old:
            body["metadata"]["generation"] += is_changed
            body["metadata"]["resourceVersion"] = str(next(self._versions))
            self.objects[kind, name_of(body)] = body
            self._tell(kind, "MODIFIED", body)
        return body

    def patch(self, kind, name, change):
        return self.put(kind, _merged(self.objects[kind, name], change))

    def remove(self, kind, name):
        if gone := self.objects.pop((kind, name), None):
            self._tell(kind, "DELETED", gone)

    def _tell(self, kind, event, body):
        for watched, queue in self._watches:
            if watched == kind:
                queue.put_nowait({"type": event, "object": body})

    async def get(self, kind, name):
        await self.on_request()
        return self.objects.get((kind, name))

    async def get_all(self, kind, selector):
        await self.on_request()
        items = [each for (its_kind, _), each in self.objects.items() if its_kind == kind]
        return {"items": items, "metadata": {"resourceVersion": "0"}}

    async def create(self, kind, body, *, is_dry_run=False):
        await self.on_request()
        if (kind, name_of(body)) in self.objects:
            raise ApiError(409, "it exists")
        if not is_dry_run:
            self.on_write(kind, self.put(kind, body))

    async def apply(self, kind, body, *, is_dry_run):
        await self.on_request()
        if '"cpu": "x"' in json.dumps(body):
            raise ApiError(400, "quantities must match")
        if not is_dry_run:
            status = self.objects.get((kind, name_of(body)), {}).get("status", {})
            self.on_write(kind, self.put(kind, body | {"status": status}))

    async def merge(self, kind, path, body, *, is_dry_run=False):
        await self.on_request()
        name, version = path.removesuffix("/status"), body.get("metadata", {}).get("resourceVersion")
        if version and version != self.objects[kind, name]["metadata"]["resourceVersion"]:
            raise ApiError(409, "it has changed")
        if not is_dry_run:
            self.on_write(kind, self.patch(kind, name, body))

    async def delete(self, kind, name):
        await self.on_request()
        self.remove(kind, name)

    async def watch(self, kind, selector, since):
        self._watches.append(watch := (kind, asyncio.Queue()))
        try:
            while True:
                yield await watch[1].get()
        finally:
            self._watches.remove(watch)


@dataclass(eq=False)
class SimulatedPod:
    name: str
    template: dict
    age: int = 0
    file: str = ""
    served: str = ""  # empty until it has started
    outcome: PodReport = field(default_factory=PodReport)
    variables: dict = field(default_factory=dict)
    mounted: dict = field(default_factory=dict)
    is_terminating: bool = False


class Nodes:
    """Runs the Deployment of this name. `refuses(config)` is whether a gateway could not load that."""

    def __init__(self, api, name, refuses):
        self._api, self._name, self._refuses = api, name, refuses
        self.pods, self._numbers = [], itertools.count()
        self.is_cut_off = False  # from the operator

    async def run(self):
        while True:
            await asyncio.sleep(TICK_SECONDS)
            for pod in list(self.pods):
                self._tend(pod)
            if deployment := self._api.objects.get((DEPLOYMENT, self._name)):
                self._roll(deployment)

    async def ask(self, resource):
        pod = next((each for each in self.pods if each.name == name_of(resource)), None)
        if self.is_cut_off or not (pod and pod.served):
            return "it does not answer"
        return pod.outcome._replace(has_old_secrets=pod.variables | pod.mounted != pod.variables)

    def end(self, pod):
        self.pods.remove(pod)
        self._api.remove(POD, pod.name)

    def _secrets(self, pod):
        variables = pod.template["spec"]["containers"][0]["env"]
        sources = {it["name"]: it["valueFrom"]["secretKeyRef"] for it in variables if "valueFrom" in it}
        found = {name: self._api.objects.get((SECRET, it["name"])) for name, it in sources.items()}
        values = {name: it["stringData"][sources[name]["key"]] for name, it in found.items() if it}
        return values, len(values) == len(sources)

    def _tend(self, pod):
        if pod.is_terminating:
            return self.end(pod)
        pod.age += 1
        if pod.served and pod.age % _TICKS_TO_SYNC:
            return None
        pod.mounted, is_complete = self._secrets(pod)
        file, trouble = self._api.objects[CONFIG_MAP, self._name]["data"]["config.yaml"], None
        if not pod.served:
            pod.variables = pod.mounted
            trouble = "CrashLoopBackOff" if self._refuses(file) else None if is_complete else "NoSecret"
        if not trouble and (file != pod.file or not pod.served):
            pod.file = file
            if any(part.partition("}")[0] not in pod.variables for part in file.split("${")[1:]):
                pod.outcome = PodReport()
            elif self._refuses(file):
                pod.outcome = PodReport(digest_of(file.encode()), "the guard cannot be loaded")
            else:
                pod.served, pod.outcome = file, PodReport(digest_of(file.encode()))
        status = {
            "conditions": [{"type": "Ready", "status": str(bool(pod.served))}],
            "containerStatuses": [{"state": {"waiting": {"reason": trouble}} if trouble else {}}],
        }
        return self._api.patch(POD, pod.name, {"status": status})

    def _roll(self, deployment):
        spec = deployment["spec"]
        wanted, alive = spec.get("replicas", 1), [each for each in self.pods if not each.is_terminating]
        new = [each for each in alive if each.template == spec["template"]]
        old = [each for each in alive if each not in new]
        may_end = (
            spec["strategy"]["rollingUpdate"]["maxSurge"] == 0 or sum(bool(it.served) for it in new) >= wanted
        )
        for pod in [*new[wanted:], *(each for each in old if may_end or not each.served)]:
            pod.is_terminating = True
            self._api.patch(POD, pod.name, {"metadata": {"deletionTimestamp": "now"}})
        if len(new) < wanted:
            self.pods.append(pod := SimulatedPod(f"pod-{next(self._numbers)}", deepcopy(spec["template"])))
            self._api.put(POD, POD.object(pod.name, metadata=pod.template["metadata"]))
        alive = [each for each in self.pods if not each.is_terminating]
        status = {
            "observedGeneration": deployment["metadata"]["generation"],
            "replicas": len(alive),
            "updatedReplicas": sum(each.template == spec["template"] for each in alive),
            "readyReplicas": sum(bool(each.served) for each in alive),
        }
        self._api.patch(DEPLOYMENT, self._name, {"status": status})
