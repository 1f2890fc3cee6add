"""The operator and a real API server, with a gateway process for each pod."""

import contextlib
import re

import httpx
import pytest

from modelyard.kube.kinds import CONFIG_MAP, DEPLOYMENT, POD, ROUTER, SECRET
from modelyard.kube.pod_report import REPORT_PATH, SECRETS_VARIABLE
from tests.support.backend import fails
from tests.support.gateway import HELLO
from tests.support.process import serving
from tests.support.routers import endpoint, environment_of

pytestmark = [pytest.mark.xdist_group("kubernetes"), pytest.mark.usefixtures("operator")]

GUARDED = {
    "prompt_guard": {"enabled": True, "model_id": "./no-such-guard"},
    "routing": {"signals": {"jailbreak": [{"name": "attack"}]}},
    "decisions": [
        {
            "name": "block",
            "rules": {"operator": "AND", "conditions": [{"type": "jailbreak", "name": "attack"}]},
            "plugins": [{"type": "fast_response", "configuration": {"message": "No."}}],
        }
    ],
}


class Node:
    """Does the work of the Deployment controller and the kubelet, when told to."""

    def __init__(
        self,
        namespace,
        folder,
        cleanup,
    ):
        self._namespace, self._folder, self._cleanup = namespace, folder, cleanup
        self.backend = None  # if set, pods call it for every Service, and their file is not the ConfigMap's
        self.urls, self._templates = {}, {}

    def sync(self, name):
        folder = self._folder / name
        (folder / "secrets").mkdir(parents=True, exist_ok=True)
        for file, text in self._namespace.get(CONFIG_MAP, "r")["data"].items():
            if self.backend:
                text = re.sub(r"\S+\.svc\.cluster\.local:\d+", self.backend.endpoint, text)
            (folder / "next").write_text(text)
            (folder / "next").replace(folder / file)
        for source in self._templates[name]["spec"]["volumes"][2]["projected"]["sources"]:
            (item,) = source["secret"]["items"]
            value = self._namespace.secret(source["secret"]["name"])[item["key"]]
            (folder / "secrets" / item["path"]).write_text(value)

    async def start(self, name):
        template = self._templates[name] = self._namespace.get(DEPLOYMENT, "r")["spec"]["template"]
        self.sync(name)
        folder = self._folder / name
        own = {SECRETS_VARIABLE: str(folder / "secrets"), "MODELYARD_HOME": str(folder / "home")}
        with pytest.MonkeyPatch.context() as patch:
            for variable, value in (environment_of(self._namespace, template) | own).items():
                patch.setenv(variable, value)
            where = ("--config", folder / "config.yaml", "--host", "127.0.0.1", "--port", 0)
            server = await self._cleanup.enter_async_context(serving(*where))
        await server.has_said("Serving on")
        self.urls[name] = server.url
        template["spec"]["containers"][0]["ports"][0]["containerPort"] = int(
            re.findall(r"\d+", server.url)[-1]
        )
        self.add(name, template, {"podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]})

    def add(self, name, template, status):
        self._namespace.send("POST", POD, "", json=POD.object(name, **template)).raise_for_status()
        self._namespace.patch(POD, f"{name}/status", {"status": status})

    def finish_rollout(self, *ended):
        for name in ended:
            self._namespace.delete(POD, name)
        deployment = self._namespace.get(DEPLOYMENT, "r")
        counts = dict.fromkeys(
            ("replicas", "updatedReplicas", "readyReplicas"), deployment["spec"]["replicas"]
        )
        status = {"observedGeneration": deployment["metadata"]["generation"], **counts}
        self._namespace.patch(DEPLOYMENT, "r/status", {"status": status})

    async def get(self, name, path, key):
        async with httpx.AsyncClient(headers={"authorization": f"Bearer {key}"}) as http:
            return await http.get(self.urls[name] + path)


@pytest.fixture
def node(namespace, tmp_path, cleanup, monkeypatch):
    monkeypatch.setattr("modelyard.kube.informer._LONGEST_PAUSE", 0.5)
    monkeypatch.setattr("modelyard.kube.operator.operating._RESYNC_SECONDS", 1)
    return Node(namespace, tmp_path, cleanup)


def message_of(status):
    return status["conditions"][0]["message"]


async def test_applied_waits_for_every_pod_and_names_one_that_refuses(namespace, declare, node):
    await declare(replicas=2)
    await node.start("a")
    await node.start("b")
    node.finish_rollout()
    await namespace.status(ROUTER, "r", "Applied")
    key = namespace.secret("r-keys")["MODELYARD_API_KEY"]
    assert (await node.get("a", REPORT_PATH, key)).status_code == 404

    assert message_of(await declare(replicas=2, config=GUARDED)) == "Not yet in force in a, b."
    node.sync("b")
    refusal = message_of(await namespace.status(ROUTER, "r", "UpdateFailed"))
    assert "The pod b refused" in refusal
    assert "no-such-guard" in refusal

    await declare(replicas=2, vllmEndpoints=[endpoint("other")])
    node.sync("a")
    await namespace.until(ROUTER, "r", lambda it: message_of(it["status"]) == "Not yet in force in b.")
    node.sync("b")
    await namespace.status(ROUTER, "r", "Applied")
    for name in "ab":
        assert '"other"' in (await node.get(name, "/v1/models", key)).text


async def test_new_keys_reach_the_pods_whatever_the_spec(namespace, declare, node):
    await declare()
    await node.start("a")
    node.finish_rollout()
    await namespace.status(ROUTER, "r", "Applied")

    @contextlib.asynccontextmanager
    async def replacing_pods():
        before = namespace.get(DEPLOYMENT, "r")["spec"]["template"]
        yield
        await namespace.until(DEPLOYMENT, "r", lambda it: it["spec"]["template"] != before)
        await namespace.until(SECRET, "r-keys", bool)

    old = namespace.secret("r-keys")
    for outcome, fault in (
        ("UpdateFailed", {"resources": {"limits": {"cpu": "x"}}}),
        ("ValidationFailed", {"config": {"decisions": [{"name": "d", "modelRefs": [{"model": "no"}]}]}}),
    ):
        await declare(outcome, **fault)
        async with replacing_pods():
            namespace.delete(SECRET, "r-keys")
    assert message_of(await declare()) == "Not yet in force in a."
    await node.start("b")
    node.finish_rollout("a")
    await namespace.status(ROUTER, "r", "Applied")
    for keys, status in ((old, 401), (namespace.secret("r-keys"), 200)):
        assert (await node.get("b", "/v1/models", keys["MODELYARD_API_KEY"])).status_code == status

    async with replacing_pods():
        namespace.patch(SECRET, "r-keys", {"stringData": {"MODELYARD_API_KEY": "my-own-choice-of-key"}})
        node.sync("b")
    await namespace.status(ROUTER, "r", "Applying")


async def test_an_inline_secret_reaches_only_a_secret_and_new_pods(namespace, declare, node, backend):
    async def header_sent_by(name):
        headers = {"x-api-key": namespace.secret("r-keys")["MODELYARD_API_KEY"]}
        async with httpx.AsyncClient(headers=headers) as http:
            await http.post(
                f"{node.urls[name]}/v1/chat/completions", json={"model": "auto", "messages": HELLO}
            )
        return backend.requests.pop().headers["x-token"]

    def config(secret):
        plugin = {"type": "header_mutation", "configuration": {"add": [{"name": "x-token", "value": secret}]}}
        return {"decisions": [{"name": "all", "modelRefs": [{"model": "small"}], "plugins": [plugin]}]}

    node.backend = backend
    await declare(config=config("$first ${HOME}"))
    await node.start("a")
    assert await header_sent_by("a") == "$first ${HOME}"
    await declare(config=config("second"))
    node.sync("a")
    await node.start("b")
    assert [await header_sent_by(name) for name in "ab"] == ["$first ${HOME}", "second"]
    assert "second" not in str(namespace.get(CONFIG_MAP, "r"))


async def test_pods_that_cannot_start_or_be_asked_are_named(namespace, declare, node, backend):
    await declare()
    template = namespace.get(DEPLOYMENT, "r")["spec"]["template"]
    container = {
        "name": "modelyard",
        "image": "any",
        "imageID": "",
        "ready": False,
        "restartCount": 1,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"exitCode": 1, "message": "The guard cannot be loaded."}},
    }
    node.add("a", template, {"containerStatuses": [container]})
    status = await namespace.status(ROUTER, "r", "UpdateFailed")
    assert message_of(status) == "The pod a cannot start.\nThe guard cannot be loaded."

    backend.script(*[fails(404)] * 100)  # as an older image answers
    template["spec"]["containers"][0]["ports"][0]["containerPort"] = int(backend.endpoint.partition(":")[2])
    node.add("b", template, {"podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]})
    node.finish_rollout("a")
    assert "version of the image" in message_of(await namespace.status(ROUTER, "r", "Unconfirmed"))
