"""From a SemanticRouter to the files of its ConfigMap."""

import hashlib
import json
import string
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any, NamedTuple

from modelyard.base.problems import InvalidFile, Problem
from modelyard.base.yaml_output import to_yaml
from modelyard.config.compat.older_shape import entries, section
from modelyard.config.load import load_config_text
from modelyard.kube.fields import unknown_field
from modelyard.kube.kinds import Json
from modelyard.kube.operator.inline_secrets import without_secrets
from modelyard.kube.operator.keys import KEY_VARIABLES
from modelyard.kube.operator.router_spec import EndpointBackend, RouterSpec
from modelyard.stores.choice import servers_of

CONFIG_FOLDER, CONFIG_FILE = "/etc/modelyard", "config.yaml"
VALKEY_VARIABLE = "MODELYARD_VALKEY_PASSWORD"
# Each key of `spec.config` and its path in the document. Parents come before their children.
CONFIG_PLACES = {
    "routing": "routing",
    "decisions": "routing.decisions",
    "complexity_rules": "routing.signals.complexity",
    "strategy": "global.router.strategy",
    "default_reasoning_effort": "providers.defaults.reasoning_effort",
    "reasoning_families": "providers.defaults.reasoning_families",
    "response_cache": "global.stores.response_cache",
    "semantic_cache": "global.stores.response_cache",
    "valkey": "global.stores.valkey",
    "ratelimit": "global.services.ratelimit",
    "embedding_models": "global.model_catalog.embeddings.semantic",
    "classifier": "global.model_catalog.modules.classifier",
    "prompt_guard": "global.model_catalog.modules.prompt_guard",
    "tools": "global.integrations.tools",
    "api": "global.services.api",
    "observability": "global.services.observability",
}
OLDER_CONFIG_KEYS = ("reasoning_families",)  # it loads, but the present models do not describe it
_CLASSIFIER_KEYS = {"category_model": "domain", "pii_model": "pii"}


class ConfigFiles(NamedTuple):
    texts: dict[str, str]  # by name
    warnings: list[Problem]
    servers: str  # a digest of the Valkey servers, which a running gateway cannot change
    secrets: dict[str, str]  # what the spec has inline, by the variable that stands for it in the texts


def config_files(spec: RouterSpec, namespace: str, services: Mapping[str, Json], salt: str) -> ConfigFiles:
    """Raises InvalidFile for what a gateway would refuse."""
    warnings: list[Problem] = []
    listener = {"name": "http", "address": "0.0.0.0", "port": spec.service.api.target_port}
    document: Json = {"version": "v0.3", "listeners": [listener]}
    _place_config(document, deepcopy(spec.config), warnings)
    _place_models(document, spec, _Addresses(namespace, services, warnings))
    files = {}
    if spec.tools_db:
        tools = json.dumps(spec.tools_db, indent=1)
        # Named for its content: a gateway reloads when config.yaml changes.
        name = f"tools-{_digest(tools)}.json"
        files[name] = tools
        _place(document, "global.integrations.tools.tools_db_path", name, "spec.toolsDb")
    document = _without_variables(document)
    config = load_config_text(to_yaml(document), Path(CONFIG_FOLDER, CONFIG_FILE))
    document, secrets = without_secrets(document, salt)
    if spec.valkey_password and "valkey" in spec.config:
        _place(document, "global.stores.valkey.password", f"${{{VALKEY_VARIABLE}}}", "spec.valkeyPassword")
    document["auth"] = {role: [f"${{{variable}}}"] for role, variable in KEY_VARIABLES.items()}
    servers = [each and astuple(replace(each, password="")) for each in servers_of(config.document)]
    texts = {CONFIG_FILE: to_yaml(document), **files}
    return ConfigFiles(texts, [*warnings, *config.warnings], _digest(repr(servers)), secrets)


def secrets_name(name: str, files: ConfigFiles) -> str:
    """Named for its content, since the operator may create a Secret but not change one."""
    return f"{name}-secrets-{_digest(repr(sorted(files.secrets)))}"


def is_secrets_name(name: str, secret: str) -> bool:
    """Whether `secrets_name` could have given it."""
    digest = secret.removeprefix(f"{name}-secrets-")
    return digest != secret and len(digest) == len(_digest("")) and set(digest) <= set(string.hexdigits)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _refusal(key: str, message: str, remedy: str) -> InvalidFile:
    return InvalidFile([Problem("error", message, remedy, key=key)])


def _place(document: Json, path: str, value: Any, source: str) -> None:
    *parents, key = path.split(".")
    for parent in parents:
        document = document.setdefault(parent, {})
    if key not in document:
        document[key] = value
    elif isinstance(value, list):
        document[key] += value
    else:
        raise _refusal(source, f"{path} is set by another field too", "Keep one.")


def _place_config(document: Json, config: Json, warnings: list[Problem]) -> None:
    warnings += [
        unknown_field("spec.config", key, list(CONFIG_PLACES)) for key in config if key not in CONFIG_PLACES
    ]
    if classifier := config.get("classifier"):
        config["classifier"] = {_CLASSIFIER_KEYS.get(key, key): each for key, each in classifier.items()}
    for key, path in CONFIG_PLACES.items():
        if key in config:
            _place(document, path, config[key], f"spec.config.{key}")
    # These two fields refer to domains but cannot declare them, so the declarations are added here.
    rules = [each.get("rules") for each in entries(config, "decisions")]
    composers = [each.get("composer") for each in entries(config, "complexity_rules")]
    declared = entries(section(document, "routing", "signals"), "domains")
    known = {name for each in declared for name in (each["name"], *each.get("mmlu_categories", ()))}
    if names := sorted(set(_domains([*rules, *composers])) - known):
        _place(document, "routing.signals.domains", [{"name": name} for name in names], "spec.config")


def _domains(conditions: list[Any]) -> Iterator[str]:
    for condition in filter(None, conditions):
        if condition.get("type") == "domain" and "name" in condition:
            yield str(condition["name"])
        yield from _domains(entries(condition, "conditions"))


def _place_models(document: Json, spec: RouterSpec, addresses: "_Addresses") -> None:
    models: dict[str, Json] = {}
    for index, endpoint in enumerate(spec.vllm_endpoints):
        place = f"spec.vllmEndpoints[{index}]"
        model = models.setdefault(endpoint.model, {"name": endpoint.model, "backend_refs": []})
        for key, value in endpoint.reasoning(section(document, "providers", "defaults")).items():
            if model.setdefault(key, value) != value:
                raise _refusal(place, "the model's endpoints differ in reasoningFamily", "Make them agree.")
        if model["backend_refs"] and model.get("private", False) != endpoint.private:
            remedy = "Mark all of them private, or give the others another model's name."
            raise _refusal(place, "only some of the model's endpoints are private", remedy)
        if endpoint.private:
            model["private"] = True
        address = addresses.of(endpoint.backend, f"{place}.backend")
        model["backend_refs"].append(
            {"name": endpoint.name, "provider": "vllm", "endpoint": address, "weight": endpoint.weight}
        )
        if endpoint.loras:
            cards = document.setdefault("routing", {}).setdefault("modelCards", [])
            loras = _named(cards, endpoint.model).setdefault("loras", [])
            for lora in endpoint.loras:
                _named(loras, lora.name).update(lora.model_dump())
    if models:
        _place(document, "providers.defaults.model", next(iter(models)), "spec.vllmEndpoints")
        _place(document, "providers.models", list(models.values()), "spec.vllmEndpoints")


def _named(entries: list[Json], name: str) -> Json:
    """The entry of this name, which is added if need be."""
    if all(entry["name"] != name for entry in entries):
        entries.append({"name": name})
    return next(entry for entry in entries if entry["name"] == name)


class _Addresses:
    def __init__(self, namespace: str, services: Mapping[str, Json], warnings: list[Problem]) -> None:
        self._namespace, self._services, self._warnings = namespace, services, warnings

    def of(self, backend: EndpointBackend, place: str) -> str:
        if backend.type == "service" and (service := backend.service):
            return self._address(service.name, service.port, service.namespace)
        if backend.type == "kserve" and backend.inference_service_name:
            name = f"{backend.inference_service_name}-predictor"
            if name not in self._services:
                message = f"there is no Service {name} yet, so port 80 is assumed"
                self._warnings.append(Problem("warning", message, "Check the InferenceService.", key=place))
            return self._address(name, self._port(name))
        if backend.type == "llamastack" and backend.discovery_labels:
            for name, found in sorted(self._services.items()):
                if backend.discovery_labels.items() <= found["metadata"].get("labels", {}).items():
                    return self._address(name, self._port(name))
            raise _refusal(place, f"no Service in {self._namespace} has these labels", "Check them.")
        needed = {"service": "service", "kserve": "inferenceServiceName", "llamastack": "discoveryLabels"}
        raise _refusal(place, f"a {backend.type} backend needs {needed[backend.type]}", "Add it.")

    def _address(self, name: str, port: int, namespace: str | None = None) -> str:
        return f"{name}.{namespace or self._namespace}.svc.cluster.local:{port}"

    def _port(self, name: str) -> int:
        service = section(self._services.get(name), "spec")
        first = (service.get("ports") or [{"port": 80}])[0]
        # A headless Service's name leads straight to its pods.
        is_direct = service.get("clusterIP") == "None" and isinstance(first.get("targetPort"), int)
        return int(first["targetPort" if is_direct else "port"])


def _without_variables(value: Any) -> Any:
    """Escapes `$`, so that text in a resource cannot expand the gateway's environment variables."""
    if isinstance(value, dict):
        return {key: _without_variables(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_without_variables, value))
    return value.replace("$", "$$") if isinstance(value, str) else value
