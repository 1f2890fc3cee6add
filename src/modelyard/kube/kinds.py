"""The kinds of object that are read or written here."""

from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

GROUP, VERSION = "vllm.ai", "v1alpha1"


@dataclass(frozen=True)
class Kind:
    name: str
    api_version: str
    plural: str

    def object(self, name: str, **fields: Any) -> Json:
        metadata = {"name": name, **fields.pop("metadata", {})}
        return {"apiVersion": self.api_version, "kind": self.name, "metadata": metadata, **fields}


POOL = Kind("IntelligentPool", f"{GROUP}/{VERSION}", "intelligentpools")
ROUTE = Kind("IntelligentRoute", f"{GROUP}/{VERSION}", "intelligentroutes")
ROUTER = Kind("SemanticRouter", f"{GROUP}/{VERSION}", "semanticrouters")

AUTOSCALER = Kind("HorizontalPodAutoscaler", "autoscaling/v2", "horizontalpodautoscalers")
CLAIM = Kind("PersistentVolumeClaim", "v1", "persistentvolumeclaims")
CONFIG_MAP = Kind("ConfigMap", "v1", "configmaps")
DEFINITION = Kind("CustomResourceDefinition", "apiextensions.k8s.io/v1", "customresourcedefinitions")
DEPLOYMENT = Kind("Deployment", "apps/v1", "deployments")
INGRESS = Kind("Ingress", "networking.k8s.io/v1", "ingresses")
POD = Kind("Pod", "v1", "pods")
SECRET = Kind("Secret", "v1", "secrets")
SERVICE = Kind("Service", "v1", "services")
SERVICE_ACCOUNT = Kind("ServiceAccount", "v1", "serviceaccounts")


def name_of(resource: Json) -> str:
    name: str = resource["metadata"]["name"]
    return name
