"""A SemanticRouter's `spec`. Fields of type `Json` go to the pod unchanged; the API server checks them."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from modelyard.base.problems import Problem
from modelyard.kube.fields import Fields, unknown_fields
from modelyard.kube.kinds import Json
from modelyard.kube.pool_and_route import ModelFields

Store = Literal["valkey", "volume", "pod"]  # where keys made later, teams and spending are kept
Port = Annotated[int, Field(ge=1, le=65535)]
Label = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", max_length=63)]


class ServiceBackend(Fields):
    name: Label
    namespace: Label | None = None
    port: Port


class EndpointBackend(Fields):
    type: Literal["service", "kserve", "llamastack"]
    service: ServiceBackend | None = None
    inference_service_name: Label | None = None
    discovery_labels: dict[str, str] = Field(default_factory=dict)


class VllmEndpoint(ModelFields):
    name: str
    model: str
    weight: NonNegativeInt = 1
    private: bool = False
    backend: EndpointBackend


class Image(Fields):
    image_registry: str = ""
    repository: str = ""
    tag: str = ""
    pull_policy: Literal["Always", "Never", "IfNotPresent"] = "IfNotPresent"


class ApiPort(Fields):
    port: Port = 8080
    target_port: Port = 8080
    protocol: Literal["TCP"] = "TCP"


class ServiceSettings(Fields):
    type: Literal["ClusterIP", "NodePort", "LoadBalancer"] = "ClusterIP"
    api: ApiPort = Field(default_factory=ApiPort)
    grpc: Json = Field(default_factory=dict)
    metrics: Json = Field(default_factory=dict)


class ServiceAccountSettings(Fields):
    create: bool = True
    name: str = ""
    annotations: dict[str, str] = Field(default_factory=dict)


class Persistence(Fields):
    enabled: bool = True
    size: str = "10Gi"
    storage_class_name: str | None = None
    access_mode: Literal["ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany"] = "ReadWriteOnce"
    existing_claim: str = ""
    annotations: dict[str, str] = Field(default_factory=dict)


class Autoscaling(Fields):
    enabled: bool = False
    min_replicas: PositiveInt = 1
    max_replicas: PositiveInt = 10
    cpu: PositiveInt = Field(default=80, alias="targetCPUUtilizationPercentage")
    memory: PositiveInt | None = Field(default=None, alias="targetMemoryUtilizationPercentage")


class IngressPath(Fields):
    path: str = "/"
    path_type: Literal["Prefix", "Exact", "ImplementationSpecific"] = "Prefix"
    service_port: Port | None = None


class IngressHost(Fields):
    host: str | None = None
    paths: list[IngressPath] = Field(default_factory=lambda: [IngressPath()])


class Ingress(Fields):
    enabled: bool = False
    class_name: str | None = None
    annotations: dict[str, str] = Field(default_factory=dict)
    hosts: list[IngressHost] = Field(default_factory=lambda: [IngressHost()])
    tls: list[Json] = Field(default_factory=list)


class Probe(Fields):
    enabled: bool = True
    initial_delay_seconds: NonNegativeInt | None = None
    period_seconds: PositiveInt | None = None
    timeout_seconds: PositiveInt | None = None
    failure_threshold: PositiveInt | None = None


class SecretEntry(Fields):
    name: str
    key: str


class RouterSpec(Fields):
    vllm_endpoints: list[VllmEndpoint] = Field(default_factory=list)
    config: Json = Field(default_factory=dict)
    tools_db: list[Json] = Field(default_factory=list)
    valkey_password: SecretEntry | None = None

    replicas: NonNegativeInt = 1
    image: Image = Field(default_factory=Image)
    service: ServiceSettings = Field(default_factory=ServiceSettings)
    service_account: ServiceAccountSettings = Field(default_factory=ServiceAccountSettings)
    persistence: Persistence = Field(default_factory=Persistence)
    autoscaling: Autoscaling = Field(default_factory=Autoscaling)
    ingress: Ingress = Field(default_factory=Ingress)
    startup_probe: Probe = Field(default_factory=Probe)
    liveness_probe: Probe = Field(default_factory=Probe)
    readiness_probe: Probe = Field(default_factory=Probe)
    args: list[str] = Field(default_factory=list)
    env: list[Json] = Field(default_factory=list)
    resources: Json = Field(default_factory=dict)
    image_pull_secrets: list[Json] = Field(default_factory=list)
    node_selector: dict[str, str] = Field(default_factory=dict)
    tolerations: list[Json] = Field(default_factory=list)
    affinity: Json = Field(default_factory=dict)
    pod_annotations: dict[str, str] = Field(default_factory=dict)
    pod_security_context: Json = Field(default_factory=dict)
    security_context: Json = Field(default_factory=dict)
    gateway: Json = Field(default_factory=dict)
    openshift: Json = Field(default_factory=dict)

    @property
    def has_several_pods(self) -> bool:
        return (self.autoscaling.max_replicas if self.autoscaling.enabled else self.replicas) > 1

    @property
    def has_volume(self) -> bool:
        """Only a single pod gets a volume, because pods on several nodes cannot share SQLite files."""
        return self.persistence.enabled and not self.has_several_pods

    @property
    def store(self) -> Store:
        return "valkey" if "valkey" in self.config else "volume" if self.has_volume else "pod"

    def with_one_pod(self) -> "RouterSpec":
        return self.model_copy(update={"replicas": 1, "autoscaling": Autoscaling()})

    def warnings(self) -> Iterator[Problem]:
        yield from unknown_fields(self)
        wants_volume = "persistence" in self.model_fields_set and self.persistence.enabled
        is_alone = "valkey" not in self.config
        if is_alone and self.has_several_pods and "ratelimit" in self.config:
            remedy = "Set spec.config.valkey to share them."
            yield Problem("warning", "each pod counts its own limits", remedy, key="spec.config.ratelimit")
        if self.store == "pod" and self.persistence.enabled:
            message = "each pod keeps its own keys, spending and usage, and loses them when it is replaced"
            remedy = "Set spec.config.valkey, or else spec.persistence.enabled to false."
            yield Problem("warning", message, remedy, key="spec")
        idle = {
            "valkeyPassword": (self.valkey_password and is_alone, "Set spec.config.valkey."),
            "gateway": (self.gateway, "The router runs standalone: point an HTTPRoute at its Service."),
            "openshift": (self.openshift, "Use spec.ingress, from which OpenShift makes a Route."),
            "service.grpc": (self.service.grpc, "A standalone router has no gRPC port."),
            "service.metrics": (self.service.metrics, "/metrics is on the api port, for the admin key."),
            "persistence": (wants_volume and not self.has_volume, "Several pods cannot share one volume."),
            "replicas": (self.autoscaling.enabled and self.replicas != 1, "The autoscaler decides."),
        }
        for key, (is_set, remedy) in idle.items():
            if is_set:
                yield Problem("warning", "this has no effect", remedy, key=f"spec.{key}")
