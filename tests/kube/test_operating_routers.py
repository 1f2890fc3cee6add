"""The operator, under its own role."""

import re
from urllib.parse import quote

import pytest

from modelyard.kube.kinds import (
    AUTOSCALER,
    CLAIM,
    CONFIG_MAP,
    DEPLOYMENT,
    INGRESS,
    ROUTER,
    SECRET,
    SERVICE,
    SERVICE_ACCOUNT,
)
from tests.support.gateway import eventually
from tests.support.kubernetes import read_objects
from tests.support.needs import samples
from tests.support.routers import endpoint, environment_of
from tests.support.valkey import PASSWORD, running_valkey

pytestmark = [pytest.mark.xdist_group("kubernetes"), pytest.mark.usefixtures("operator")]

OTHER_POD = {"x-forwarded-for": "10.1.2.3"}


def pod_of(deployment):
    return deployment["spec"]["template"]["spec"]


@pytest.fixture
def run_pod(namespace, serve, backend, tmp_path, monkeypatch):
    """Serves a router's ConfigMap with its pod's environment, and the mock for every backend."""

    def run(name):
        template = namespace.get(DEPLOYMENT, name)["spec"]["template"]
        for variable, value in environment_of(namespace, template).items():
            monkeypatch.setenv(variable, value)
        files = namespace.get(CONFIG_MAP, name)["data"]
        for file, text in files.items():
            (tmp_path / file).write_text(text)
        return serve(re.sub(r"\S+\.svc\.cluster\.local:\d+", backend.endpoint, files["config.yaml"]))

    return run


async def test_the_sample_becomes_a_gateway_that_serves_other_pods_by_key(namespace, run_pod, backend):
    (sample,) = read_objects(samples("v0.3/crd-semanticrouter.yaml").read_text())
    name = sample["metadata"]["name"]
    namespace.apply(sample)
    await namespace.status(ROUTER, name, "Applying")
    for kind in (CONFIG_MAP, DEPLOYMENT, SERVICE, SERVICE_ACCOUNT, CLAIM, SECRET):
        (owner,) = namespace.get(kind, f"{name}-keys" if kind == SECRET else name)["metadata"][
            "ownerReferences"
        ]
        assert (owner["uid"], owner["controller"]) == (namespace.get(ROUTER, name)["metadata"]["uid"], True)
    deployment = namespace.get(DEPLOYMENT, name)
    labels = deployment["spec"]["template"]["metadata"]["labels"]
    assert namespace.get(SERVICE, name)["spec"]["selector"] == labels
    assert pod_of(deployment)["containers"][0]["resources"]["limits"] == {"cpu": "4", "memory": "8Gi"}
    assert "warning" not in namespace.send("PUT", DEPLOYMENT, f"{name}?dryRun=All", json=deployment).headers

    gateway = await run_pod(name)
    key = {"authorization": f"Bearer {namespace.secret(f'{name}-keys')['MODELYARD_API_KEY']}"}
    assert (await gateway.chat("llama3-70b", headers=OTHER_POD)).status_code == 401
    assert (await gateway.chat("llama3-70b", headers=OTHER_POD | key)).status_code == 200
    assert backend.requests[-1].json["model"] == "llama3-70b"


async def test_decisions_reach_the_gateway_and_cannot_read_its_keys(namespace, declare, run_pod, backend):
    prompt = "${MODELYARD_ADMIN_KEY} costs $$5: no\x85\x7f \N{LINE SEPARATOR}\N{ROCKET}\n  on\n"
    decision = {
        "name": "all",
        "modelRefs": [{"model": "large", "lora_name": "legal"}],
        "plugins": [{"type": "system_prompt", "configuration": {"system_prompt": prompt}}],
        "reliability": {"retry_count": 2},
    }
    endpoints = [endpoint("small"), endpoint("large", loras=[{"name": "legal"}])]
    tools = [{"tool": {"type": "function", "function": {"name": "weather"}}, "description": "Rain?"}]
    spec = {"vllmEndpoints": endpoints, "config": {"decisions": [decision]}, "toolsDb": tools}
    namespace.send("POST", ROUTER, "", json=ROUTER.object("r", spec=spec | {"podAnnotations": {"a": prompt}}))
    await namespace.status(ROUTER, "r", "Applying")
    assert namespace.get(DEPLOYMENT, "r")["spec"]["template"]["metadata"]["annotations"]["a"] == prompt
    gateway = await run_pod("r")
    await gateway.chat("auto", headers={"x-api-key": namespace.secret("r-keys")["MODELYARD_API_KEY"]})
    sent, served = backend.requests[-1].json, gateway.service.config.document
    assert (sent["model"], sent["messages"][0]["content"]) == ("legal", prompt)
    assert served.routing.decisions[0].reliability.retry_count == 2
    assert "weather" in served.global_.integrations.tools.tools_db_path.read_text()


async def test_replicas_share_a_limit_through_valkey(namespace, declare, run_pod, cleanup, tmp_path):
    valkey = await cleanup.enter_async_context(running_valkey(tmp_path))
    namespace.apply(SECRET.object("valkey", stringData={"word": PASSWORD}))
    config = {
        "ratelimit": {"providers": [{"rules": [{"name": "r", "unit": "hour", "requests_per_unit": 2}]}]}
    }
    limits, keys = (await declare(replicas=2, config=config))["warnings"]
    assert "each pod counts its own limits" in limits
    assert "each pod keeps its own keys" in keys
    before = namespace.get(DEPLOYMENT, "r")["spec"]["template"]["metadata"]

    config["valkey"] = {"url": f"valkey://127.0.0.1:{valkey.port}"}
    status = await declare(replicas=2, config=config, valkeyPassword={"name": "valkey", "key": "word"})
    assert status["warnings"] == []
    assert namespace.get(DEPLOYMENT, "r")["spec"]["template"]["metadata"] != before  # it takes new pods
    pods, key = [await run_pod("r") for _ in range(2)], namespace.secret("r-keys")["MODELYARD_API_KEY"]
    replies = [await pod.chat("small", headers={"x-api-key": key}) for pod in pods * 2]
    assert [each.status_code for each in replies] == [200, 200, 429, 429]


@pytest.mark.parametrize(
    "url",
    [f"valkey://:{quote(PASSWORD, safe='')}@HOST", f"redis://default:{quote(PASSWORD, safe='')}@HOST/0"],
)
async def test_a_password_in_a_url_works_from_a_secret(namespace, declare, run_pod, cleanup, tmp_path, url):
    valkey = await cleanup.enter_async_context(running_valkey(tmp_path))
    await declare(config={"valkey": {"url": url.replace("HOST", f"127.0.0.1:{valkey.port}")}})
    assert quote(PASSWORD, safe="") not in str(
        [namespace.get(kind, "r") for kind in (CONFIG_MAP, DEPLOYMENT)]
    )
    assert (await run_pod("r")).service.config.document.global_.stores.valkey.server.password == PASSWORD


async def test_no_inline_secret_is_in_the_config_map(namespace, declare):
    exporter = {"type": "otlp", "endpoint": "https://user:hunter1@127.0.0.1:1/v1?api_key=hunter2"}
    await declare(
        config={
            "valkey": {"url": "valkey://127.0.0.1:1", "password": "$HUNTER3"},
            "response_cache": {"backend_type": "valkey", "valkey": {"connection": {"password": "hunter4"}}},
            "observability": {"tracing": {"exporter": exporter}},
        }
    )
    assert "hunter" not in str([namespace.get(kind, "r") for kind in (CONFIG_MAP, DEPLOYMENT)]).lower()
    given = environment_of(namespace, namespace.get(DEPLOYMENT, "r")["spec"]["template"]).values()
    assert {exporter["endpoint"], "$HUNTER3", "hunter4"} <= set(given)


async def test_a_superseded_secret_is_deleted_once_no_pod_needs_it(namespace, declare):
    def names():
        return {it["metadata"]["name"] for it in namespace.send("GET", SECRET, "").json()["items"]}

    namespace.apply(SECRET.object("r-secrets-mine", stringData={"word": "x"}))
    own = [{"name": "OWN", "valueFrom": {"secretKeyRef": {"name": "r-secrets-mine", "key": "word"}}}]
    for password, env in (("one", own), ("two", []), ("three", [])):
        earlier = names()
        await declare(
            replicas=0, env=env, config={"valkey": {"url": "valkey://127.0.0.1:1", "password": password}}
        )
    (latest,) = names() - earlier
    assert len(earlier) == 4
    generation = namespace.get(DEPLOYMENT, "r")["metadata"]["generation"]
    namespace.patch(DEPLOYMENT, "r/status", {"status": {"observedGeneration": generation}})
    await eventually(lambda: names() == {"r-keys", "r-secrets-mine", latest})


async def test_scaling_that_would_leave_keys_and_spending_behind_is_refused(namespace, declare):
    await declare()
    running, valkey = namespace.get(DEPLOYMENT, "r"), {"valkey": {"url": "valkey://127.0.0.1:1"}}
    for scaled in ({"replicas": 2}, {"autoscaling": {"enabled": True}}):
        status = await declare("ValidationFailed", **scaled)
        assert "on the one pod's volume" in status["conditions"][0]["message"]
        assert namespace.get(DEPLOYMENT, "r") == running
    await declare(replicas=0)
    await declare("ValidationFailed", replicas=2)
    status = await declare(replicas=2, config=valkey)
    assert "One pod first copies" in status["conditions"][0]["message"]
    first = namespace.get(DEPLOYMENT, "r")
    assert (first["spec"]["replicas"], "persistentVolumeClaim" in str(pod_of(first))) == (1, True)
    ready = dict.fromkeys(["replicas", "updatedReplicas", "readyReplicas"], 1)
    namespace.patch(
        DEPLOYMENT, "r/status", {"status": ready | {"observedGeneration": first["metadata"]["generation"]}}
    )
    await namespace.until(DEPLOYMENT, "r", lambda it: it["spec"]["replicas"] == 2)
    assert "in Valkey" in (await declare("ValidationFailed", replicas=2))["conditions"][0]["message"]
    await declare(replicas=2, persistence={"enabled": False})
    await declare(replicas=3)  # as a router that has always had several pods


async def test_a_private_decision_uses_private_endpoints_only(namespace, declare, run_pod):
    status = await declare(
        "ValidationFailed", vllmEndpoints=[endpoint("own", private=True), endpoint("own", name="rented")]
    )
    assert "only some of the model's endpoints are private" in status["conditions"][0]["message"]
    decision = {
        "name": "hr",
        "private_only": True,
        "rules": {"operator": "AND", "conditions": [{"type": "keyword", "name": "hello"}]},
        "modelRefs": [{"model": "own"}],
    }
    signals = {"keywords": [{"name": "hello", "operator": "OR", "keywords": ["hello"]}]}
    config = {"routing": {"signals": signals}, "decisions": [decision]}
    await declare(vllmEndpoints=[endpoint("rented"), endpoint("own", private=True)], config=config)
    gateway, key = await run_pod("r"), {"x-api-key": namespace.secret("r-keys")["MODELYARD_API_KEY"]}
    replies = [await gateway.chat(model, headers=key) for model in ("auto", "own", "rented")]
    assert [each.status_code for each in replies] == [200, 200, 403]


async def test_workload_fields_come_and_go(namespace, declare):
    await declare()
    keys, plain = namespace.secret("r-keys"), namespace.get(DEPLOYMENT, "r")["spec"]
    passed_on = {
        "nodeSelector": {"pool": "cpu"},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "imagePullSecrets": [{"name": "pull"}],
    }
    status = await declare(
        **passed_on,
        image={"tag": "2", "pullPolicy": "Always"},
        env=[{"name": "TZ", "value": "UTC"}],
        podAnnotations={"team": "ai"},
        livenessProbe={"enabled": False},
        persistence={"enabled": False},
        readinessProbe={"periodSeconds": 3},
        serviceAccount={"name": "own", "annotations": {"role": "reader"}},
        service={"type": "NodePort", "api": {"port": 80, "targetPort": 9000}},
        autoscaling={"enabled": True, "maxReplicas": 4, "targetMemoryUtilizationPercentage": 70},
        ingress={"enabled": True, "className": "edge", "hosts": [{"host": "ai.test"}]},
    )
    pod = pod_of(namespace.get(DEPLOYMENT, "r"))
    (container,) = pod["containers"]
    (warning,) = status["warnings"]
    assert "the volume r is kept" in warning
    assert {key: pod[key] for key in passed_on} == passed_on
    assert (container["image"], container["env"][-1]["name"]) == ("images.test:5000/modelyard:2", "TZ")
    assert (container.get("livenessProbe"), container["readinessProbe"]["periodSeconds"]) == (None, 3)
    assert namespace.get(SERVICE_ACCOUNT, pod["serviceAccountName"])["metadata"]["annotations"]
    assert container["ports"][0]["containerPort"] == 9000
    assert "port: 9000" in namespace.get(CONFIG_MAP, "r")["data"]["config.yaml"]
    assert [each["port"] for each in namespace.get(SERVICE, "r")["spec"]["ports"]] == [80]
    assert len(namespace.get(AUTOSCALER, "r")["spec"]["metrics"]) == 2
    assert namespace.get(INGRESS, "r")["spec"]["rules"][0]["host"] == "ai.test"
    assert namespace.get(CLAIM, "r")
    assert "persistentVolumeClaim" not in pod["volumes"][1]

    # The autoscaler's count stands, and objects that are in step are not written to.
    namespace.patch(DEPLOYMENT, "r/scale", {"spec": {"replicas": 3}})
    await namespace.until(ROUTER, "r", lambda it: "of 3 pods" in it["status"]["conditions"][1]["message"])
    before = [namespace.get(kind, "r") for kind in (DEPLOYMENT, SERVICE, AUTOSCALER, INGRESS, CONFIG_MAP)]
    namespace.patch(ROUTER, "r", {"spec": {"openshift": {}}})
    await namespace.status(ROUTER, "r", "Applying")
    assert before == [
        namespace.get(kind, "r") for kind in (DEPLOYMENT, SERVICE, AUTOSCALER, INGRESS, CONFIG_MAP)
    ]

    await declare()
    assert namespace.get(DEPLOYMENT, "r")["spec"] == plain
    assert not any(
        namespace.get(*each) for each in ((AUTOSCALER, "r"), (INGRESS, "r"), (SERVICE_ACCOUNT, "own"))
    )
    assert namespace.secret("r-keys") == keys


async def test_drift_is_repaired(namespace, declare):
    await declare(replicas=2)
    sidecar = {"spec": {"containers": [{"name": "extra", "image": "extra"}]}}
    for kind, part, change, media in (
        (DEPLOYMENT, "spec", {"replicas": 7}, "merge-patch+json"),
        (DEPLOYMENT, "spec", {"template": sidecar}, "strategic-merge-patch+json"),
        (SERVICE, "spec", {"ports": [{"name": "http", "port": 9}]}, "merge-patch+json"),
        (CONFIG_MAP, "data", {"config.yaml": ""}, "merge-patch+json"),
    ):
        wanted = namespace.get(kind, "r")[part]
        namespace.patch(kind, "r", {part: change}, media)
        await namespace.until(kind, "r", lambda it, part=part, wanted=wanted: it[part] == wanted)

    template = namespace.get(DEPLOYMENT, "r")["spec"]["template"]
    namespace.delete(SECRET, "r-keys")
    namespace.delete(SERVICE, "r")
    await namespace.until(SERVICE, "r", bool)
    await namespace.until(SECRET, "r-keys", bool)
    await namespace.until(
        DEPLOYMENT, "r", lambda it: it["spec"]["template"] != template
    )  # new keys, new pods


async def test_the_status_follows_the_rollout(namespace, declare):
    assert (await declare(replicas=2))["phase"] == "Pending"
    generation = namespace.get(DEPLOYMENT, "r")["metadata"]["generation"]
    for ready, phase, progressing in ((1, "Progressing", "True"), (2, "Running", "False")):
        pods = {"observedGeneration": generation, "replicas": 2, "updatedReplicas": 2, "readyReplicas": ready}
        namespace.patch(DEPLOYMENT, "r/status", {"status": pods})
        router = await namespace.until(ROUTER, "r", lambda it, phase=phase: it["status"]["phase"] == phase)
        assert router["status"]["readyReplicas"] == ready
        assert [each["status"] for each in router["status"]["conditions"]] == ["False", "True", progressing]


async def test_a_bad_router_changes_nothing_and_idle_fields_are_reported(namespace, declare):
    status = await declare(
        replicas=2,
        replica=3,
        persistence={"enabled": True},
        gateway={"existingRef": {"name": "edge", "namespace": "infra"}},
        config={"strategie": "priority"},
    )
    reported = {each.partition(":")[0] for each in status["warnings"]}
    assert reported == {"spec", "spec.replica", "spec.persistence", "spec.gateway", "spec.config.strategie"}
    good = namespace.get(CONFIG_MAP, "r")
    config = {"decisions": [{"name": "d", "modelRefs": [{"model": "smal"}]}]}
    status = await declare("ValidationFailed", config=config)
    assert 'Did you mean "small"?' in status["conditions"][0]["message"]
    status = await declare(
        "UpdateFailed", vllmEndpoints=[endpoint("other")], resources={"limits": {"cpu": "x"}}
    )
    assert "quantities must match" in status["conditions"][0]["message"]
    assert namespace.get(CONFIG_MAP, "r") == good


async def test_someone_elses_object_is_left_alone(namespace, declare):
    namespace.apply(CONFIG_MAP.object("r", data={"theirs": "kept"}))
    status = await declare("UpdateFailed")
    assert "The ConfigMap r exists" in status["conditions"][0]["message"]
    assert (namespace.get(CONFIG_MAP, "r")["data"], namespace.get(DEPLOYMENT, "r")) == (
        {"theirs": "kept"},
        None,
    )


async def test_backends_are_found_among_the_services(namespace, declare):
    labels = {"app": "stack"}
    endpoints = [
        endpoint("a", backend={"type": "kserve", "inferenceServiceName": "llama"}),
        endpoint("b", backend={"type": "llamastack", "discoveryLabels": labels}),
        endpoint(
            "b", name="b2", backend={"type": "service", "service": {"name": "v", "namespace": "n", "port": 1}}
        ),
    ]
    await declare("ValidationFailed", vllmEndpoints=endpoints)
    headless = {"clusterIP": "None", "ports": [{"port": 80, "targetPort": 8080}]}
    namespace.apply(SERVICE.object("llama-predictor", spec=headless))
    namespace.apply(SERVICE.object("stack", metadata={"labels": labels}, spec={"ports": [{"port": 8321}]}))
    await namespace.status(ROUTER, "r", "Applying")
    (config,) = read_objects(namespace.get(CONFIG_MAP, "r")["data"]["config.yaml"])
    assert [
        [ref["endpoint"] for ref in model["backend_refs"]] for model in config["providers"]["models"]
    ] == [
        [f"llama-predictor.{namespace.name}.svc.cluster.local:8080"],
        [f"stack.{namespace.name}.svc.cluster.local:8321", "v.n.svc.cluster.local:1"],
    ]
