"""Asks a router's pods what they serve, and judges whether its spec is in force.

The spec is in force when the Deployment has no pod of an older template, every pod that can take a request
has loaded the present config with the present Secrets, and one of them stays unless none is wanted.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import httpx2

from modelyard.base.hosts import bracketed
from modelyard.config.compat.older_shape import entries, section
from modelyard.kube.api import Api
from modelyard.kube.kinds import POD, Json, name_of
from modelyard.kube.operator.workload import pod_labels, stamps_of
from modelyard.kube.pod_report import REPORT_PATH, TOKEN_VARIABLE, PodReport
from modelyard.kube.status import StatusCondition

# Returns a pod's report, or why it gave none.
Ask = Callable[[Json], Awaitable[PodReport | str]]

_SECONDS_TO_ANSWER = 5
_WAITS_THAT_END = ("ContainerCreating", "PodInitializing")


class Pod(NamedTuple):
    resource: Json
    answer: PodReport | str

    @property
    def name(self) -> str:
        return name_of(self.resource)

    @property
    def is_terminating(self) -> bool:
        return "deletionTimestamp" in self.resource["metadata"]

    @property
    def may_serve(self) -> bool:
        """A terminating pod stays ready for a while after it has closed its port."""
        if isinstance(self.answer, PodReport):
            return True
        conditions = entries(section(self.resource, "status"), "conditions")
        is_ready = any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)
        return is_ready and not self.is_terminating

    @property
    def trouble(self) -> str:
        """Why its container does not start."""
        for container in entries(section(self.resource, "status"), "containerStatuses"):
            waiting = section(container, "state", "waiting")
            if waiting and waiting.get("reason") not in _WAITS_THAT_END:
                last_words = section(container, "lastState", "terminated").get("message")
                return str(last_words or waiting.get("message") or waiting.get("reason"))
        return ""

    def is_of(self, deployment: Json) -> bool:
        return stamps_of(self.resource) == stamps_of(deployment["spec"]["template"])


async def ask_over_http(http: httpx2.AsyncClient, pod: Json) -> PodReport | str:
    try:
        container = next(each for each in pod["spec"]["containers"] if each["name"] == "modelyard")
        token = next(each["value"] for each in container["env"] if each["name"] == TOKEN_VARIABLE)
        address = f"{bracketed(pod['status']['podIP'])}:{container['ports'][0]['containerPort']}"
    except (KeyError, StopIteration):
        return "it has not started, or is not one that this operator made"
    try:
        async with asyncio.timeout(_SECONDS_TO_ANSWER):
            headers = {"authorization": f"Bearer {token}"}
            response = await http.get(f"http://{address}{REPORT_PATH}", headers=headers)
    except (httpx2.HTTPError, TimeoutError) as error:
        return f"{address} does not answer ({type(error).__name__}). Let the operator's pod reach that port"
    try:
        body = response.json()
        return PodReport(*(body[field] for field in PodReport._fields))
    except (ValueError, KeyError, TypeError):
        return f"it answered {response.status_code}. Give it the operator's version of the image"


async def pods_of(api: Api, name: str, ask: Ask) -> list[Pod]:
    listed = await api.get_all(POD, ",".join(map("=".join, pod_labels(name).items())))
    # An ended pod's address may be another's by now.
    alive = [
        it for it in listed["items"] if section(it, "status").get("phase") not in ("Failed", "Succeeded")
    ]
    return list(map(Pod, alive, await asyncio.gather(*map(ask, alive))))


def have_old_secrets(deployment: Json, pods: list[Pod]) -> bool:
    """Pods of an older template do not count, since they are being replaced already."""
    return any(
        isinstance(pod.answer, PodReport) and pod.answer.has_old_secrets and pod.is_of(deployment)
        for pod in pods
    )


def judge(deployment: Json, pods: list[Pod], config: str) -> StatusCondition:
    """The condition `Applied`, for a Deployment that matches the spec and the digest of its config."""
    current = [pod for pod in pods if pod.is_of(deployment)]
    serving = [pod for pod in pods if pod.may_serve]
    behind = [pod.name for pod in serving if pod.answer != PodReport(config) or pod not in current]
    status = section(deployment, "status")
    is_rolled_out = status.get("observedGeneration") == deployment["metadata"]["generation"] and (
        status.get("updatedReplicas", 0) == status.get("replicas", 0)
    )
    has_enough = deployment["spec"]["replicas"] == 0 or any(not pod.is_terminating for pod in serving)
    if is_rolled_out and has_enough and not behind:
        return StatusCondition("Applied", True, "Applied")
    for pod in current:
        if isinstance(pod.answer, PodReport) and pod.answer.config == config and pod.answer.refusal:
            message = f"The pod {pod.name} refused the config, and serves an older one.\n{pod.answer.refusal}"
            return StatusCondition("Applied", False, "UpdateFailed", message)
        if pod.trouble:
            return StatusCondition(
                "Applied", False, "UpdateFailed", f"The pod {pod.name} cannot start.\n{pod.trouble}"
            )
    for pod in current:
        if pod.may_serve and isinstance(pod.answer, str):
            message = f"The pod {pod.name} does not say what it serves: {pod.answer}."
            return StatusCondition("Applied", False, "Unconfirmed", message)
    message = f"Not yet in force in {', '.join(behind)}." if behind else "Waiting for the pods."
    return StatusCondition("Applied", False, "Applying", message)
