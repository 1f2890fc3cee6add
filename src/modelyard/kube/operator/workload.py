"""The objects that run a SemanticRouter. Each has the router's name."""

import hashlib
from typing import Any

from modelyard.config.compat.older_shape import entries, section
from modelyard.config.schema.local import Limits
from modelyard.kube.kinds import (
    AUTOSCALER,
    CLAIM,
    CONFIG_MAP,
    DEPLOYMENT,
    INGRESS,
    SERVICE,
    SERVICE_ACCOUNT,
    Json,
    Kind,
)
from modelyard.kube.operator.keys import KEY_VARIABLES
from modelyard.kube.operator.router_document import (
    CONFIG_FILE,
    CONFIG_FOLDER,
    VALKEY_VARIABLE,
    ConfigFiles,
    is_secrets_name,
    secrets_name,
)
from modelyard.kube.operator.router_spec import Image, Probe, RouterSpec, Store
from modelyard.kube.pod_report import SECRETS_VARIABLE, TOKEN_VARIABLE

KEYS_ANNOTATION = "modelyard/keys"  # a random value, changed to give the pods new Secrets
FORMER_SECRETS_ANNOTATION = "modelyard/former-secrets"  # to be deleted, once no pod needs them
_SERVERS_ANNOTATION = "modelyard/servers"  # changing Valkey servers also needs new pods
_SECRETS_ANNOTATION = "modelyard/secrets"  # and so does changing which Secrets fill which variables
_STORE_ANNOTATION = "modelyard/store"
_SECRETS_FOLDER = "/var/run/secrets/modelyard"
_USER = 10001  # the image's UID
_STATE_FOLDER = "/home/modelyard/.local"
_PRE_STOP_SECONDS = 5  # time for a terminating pod to leave the Service's endpoints


def pod_labels(name: str) -> dict[str, str]:
    return {"app.kubernetes.io/name": "modelyard-router", "app.kubernetes.io/instance": name}


def keys_name(name: str) -> str:
    return f"{name}-keys"


def stamps_of(pod: Json) -> list[str | None]:
    """Of a pod or its template. Where they differ, one cannot take the config that is meant for the other."""
    annotations = section(pod, "metadata", "annotations")
    return [annotations.get(each) for each in (KEYS_ANNOTATION, _SERVERS_ANNOTATION, _SECRETS_ANNOTATION)]


def has_volume(deployment: Json | None) -> bool:
    return any("persistentVolumeClaim" in each for each in entries(_pod_of(deployment), "volumes"))


def store_of(deployment: Json) -> Store:
    if section(deployment, "metadata", "annotations").get(_STORE_ANNOTATION) == "valkey":
        return "valkey"
    return "volume" if has_volume(deployment) else "pod"


def former_secrets(name: str, before: Json | None, after: Json) -> list[str]:
    """The Secrets of inline secrets that a Deployment has had, and no longer needs."""
    noted = section(before, "metadata", "annotations").get(FORMER_SECRETS_ANNOTATION, "").split()
    former = {*noted, *_secrets_used(before)} - _secrets_used(after)
    return sorted(each for each in former if is_secrets_name(name, each))


def _secrets_used(deployment: Json | None) -> set[str]:
    variables = (it for each in entries(_pod_of(deployment), "containers") for it in entries(each, "env"))
    return {section(each, "valueFrom", "secretKeyRef").get("name", "") for each in variables}


def _pod_of(deployment: Json | None) -> Json:
    pod: Json = section(deployment, "spec", "template", "spec")
    return pod


def workload(
    name: str, spec: RouterSpec, files: ConfigFiles, image: str, *, keys: str, token: str
) -> dict[Kind, Json]:
    account, api_port = spec.service_account, spec.service.api
    port = {"name": "http", "port": api_port.port, "targetPort": "http"}
    service = {"type": spec.service.type, "selector": pod_labels(name), "ports": [port]}
    objects = {
        SERVICE: SERVICE.object(name, spec=service),
        CONFIG_MAP: CONFIG_MAP.object(name, data=files.texts),
    }
    if account.create:
        annotated = _non_empty(annotations=account.annotations)
        objects[SERVICE_ACCOUNT] = SERVICE_ACCOUNT.object(account.name or name, metadata=annotated)
    if spec.has_volume and not spec.persistence.existing_claim:
        objects[CLAIM] = _claim(name, spec)
    secrets = _secret_entries(name, spec, files)
    stamps = {
        KEYS_ANNOTATION: keys,
        _SERVERS_ANNOTATION: files.servers,
        _SECRETS_ANNOTATION: hashlib.sha256(repr(secrets).encode()).hexdigest()[:12],
    }
    objects[DEPLOYMENT] = _deployment(name, spec, _container(spec, image, secrets, token), secrets, stamps)
    if spec.autoscaling.enabled:
        objects[AUTOSCALER] = _autoscaler(name, spec)
    if spec.ingress.enabled:
        objects[INGRESS] = _ingress(name, spec)
    return objects


def _non_empty(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value not in (None, "", [], {})}


def _secret_entries(name: str, spec: RouterSpec, files: ConfigFiles) -> dict[str, Json]:
    """The name and key of the Secret that fills each variable, unless `spec.env` sets that."""
    found = {variable: {"name": keys_name(name), "key": variable} for variable in KEY_VARIABLES.values()}
    found |= {each: {"name": secrets_name(name, files), "key": each} for each in sorted(files.secrets)}
    if password := spec.valkey_password:
        found[VALKEY_VARIABLE] = {"name": password.name, "key": password.key}
    own = {each.get("name") for each in spec.env}
    return {variable: entry for variable, entry in found.items() if variable not in own}


def _deployment(
    name: str, spec: RouterSpec, container: Json, secrets: dict[str, Json], stamps: dict[str, str]
) -> Json:
    # The kubelet keeps these files current, so a pod can tell when its variables no longer are.
    mounted = [
        {"secret": {"name": it["name"], "items": [{"key": it["key"], "path": variable}], "optional": True}}
        for variable, it in secrets.items()
    ]
    account = spec.service_account
    claim = {"persistentVolumeClaim": {"claimName": spec.persistence.existing_claim or name}}
    pod = _non_empty(
        containers=[container],
        volumes=[
            {"name": "config", "configMap": {"name": name}},
            {"name": "state", **(claim if spec.has_volume else {"emptyDir": {}})},
            {"name": "secrets", "projected": {"sources": mounted}},
        ],
        serviceAccountName=account.name or (name if account.create else None),
        automountServiceAccountToken=False,
        enableServiceLinks=False,  # a Service named modelyard would set MODELYARD_PORT and the like
        terminationGracePeriodSeconds=int(Limits().drain_timeout) + 2 * _PRE_STOP_SECONDS,
        securityContext=spec.pod_security_context or {"runAsNonRoot": True, "fsGroup": _USER},
        imagePullSecrets=spec.image_pull_secrets,
        nodeSelector=spec.node_selector,
        tolerations=spec.tolerations,
        affinity=spec.affinity,
    )
    annotations = spec.pod_annotations | stamps
    # A new pod may not be able to mount the volume until the old one has let go of it.
    surge, unavailable = (0, 1) if spec.has_volume else ("25%", 0)
    return DEPLOYMENT.object(
        name,
        metadata={"annotations": {_STORE_ANNOTATION: spec.store}},
        spec=_non_empty(
            replicas=None if spec.autoscaling.enabled else spec.replicas,
            selector={"matchLabels": pod_labels(name)},
            strategy={
                "type": "RollingUpdate",
                "rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable},
            },
            template={"metadata": {"labels": pod_labels(name), "annotations": annotations}, "spec": pod},
        ),
    )


def _container(spec: RouterSpec, image: str, secrets: dict[str, Json], token: str) -> Json:
    variables: list[Json] = [
        {"name": TOKEN_VARIABLE, "value": token},
        {"name": SECRETS_VARIABLE, "value": _SECRETS_FOLDER},
        *({"name": variable, "valueFrom": {"secretKeyRef": entry}} for variable, entry in secrets.items()),
    ]
    confined = {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    return _non_empty(
        name="modelyard",
        image=_image(spec.image, image),
        imagePullPolicy=spec.image.pull_policy,
        args=["serve", "--config", f"{CONFIG_FOLDER}/{CONFIG_FILE}", *spec.args],
        env=[*variables, *spec.env],
        ports=[{"name": "http", "containerPort": spec.service.api.target_port}],
        volumeMounts=[
            {"name": "config", "mountPath": CONFIG_FOLDER, "readOnly": True},
            {"name": "state", "mountPath": _STATE_FOLDER},
            {"name": "secrets", "mountPath": _SECRETS_FOLDER, "readOnly": True},
        ],
        terminationMessagePolicy="FallbackToLogsOnError",  # for the status, when the gateway refuses to start
        startupProbe=_probe(spec.startup_probe, "/ready", periodSeconds=2, failureThreshold=300),
        livenessProbe=_probe(spec.liveness_probe, "/health", failureThreshold=6),
        readinessProbe=_probe(spec.readiness_probe, "/ready"),
        lifecycle={"preStop": {"exec": {"command": ["sleep", str(_PRE_STOP_SECONDS)]}}},
        resources=spec.resources or {"requests": {"cpu": "500m", "memory": "512Mi"}},
        securityContext=confined | spec.security_context,
    )


def _image(written: Image, usual: str) -> str:
    if not written.repository and not written.tag:
        image = usual
    else:
        untagged = usual.partition("@")[0]
        folder, slash, last = untagged.rpartition("/")
        repository = written.repository or f"{folder}{slash}{last.partition(':')[0]}"
        image = f"{repository}:{written.tag}" if written.tag else repository
    return f"{written.image_registry.rstrip('/')}/{image}" if written.image_registry else image


def _probe(probe: Probe, path: str, **usual: int) -> Json | None:
    if not probe.enabled:
        return None
    timing = probe.model_dump(by_alias=True, exclude_none=True, include=set(Probe.model_fields) - {"enabled"})
    return {"httpGet": {"path": path, "port": "http"}, "timeoutSeconds": 5, **usual, **timing}


def _claim(name: str, spec: RouterSpec) -> Json:
    volume = spec.persistence
    claim = _non_empty(
        accessModes=[volume.access_mode],
        storageClassName=volume.storage_class_name,
        resources={"requests": {"storage": volume.size}},
    )
    return CLAIM.object(name, metadata=_non_empty(annotations=volume.annotations), spec=claim)


def _autoscaler(name: str, spec: RouterSpec) -> Json:
    scaling = spec.autoscaling
    resources = [
        {"name": resource, "target": {"type": "Utilization", "averageUtilization": percent}}
        for resource, percent in _non_empty(cpu=scaling.cpu, memory=scaling.memory).items()
    ]
    return AUTOSCALER.object(
        name,
        spec={
            "scaleTargetRef": {"apiVersion": DEPLOYMENT.api_version, "kind": DEPLOYMENT.name, "name": name},
            "minReplicas": scaling.min_replicas,
            "maxReplicas": scaling.max_replicas,
            "metrics": [{"type": "Resource", "resource": each} for each in resources],
        },
    )


def _ingress(name: str, spec: RouterSpec) -> Json:
    ingress, rules = spec.ingress, []
    for host in ingress.hosts:
        paths = []
        for path in host.paths:
            service = {"name": name, "port": {"number": path.service_port or spec.service.api.port}}
            paths.append({"path": path.path, "pathType": path.path_type, "backend": {"service": service}})
        rules.append(_non_empty(host=host.host, http={"paths": paths}))
    return INGRESS.object(
        name,
        metadata=_non_empty(annotations=ingress.annotations),
        spec=_non_empty(ingressClassName=ingress.class_name, rules=rules, tls=ingress.tls),
    )
