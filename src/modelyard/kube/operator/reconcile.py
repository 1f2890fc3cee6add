"""Reconciles one SemanticRouter's objects with its spec, and writes its status."""

import asyncio
import logging
from collections.abc import Mapping

from modelyard.base.problems import Problem, UserError
from modelyard.config.compat.older_shape import entries, section
from modelyard.kube.api import Api, ApiError
from modelyard.kube.informer import Informer
from modelyard.kube.kinds import (
    AUTOSCALER,
    CLAIM,
    CONFIG_MAP,
    DEPLOYMENT,
    INGRESS,
    ROUTER,
    SERVICE,
    SERVICE_ACCOUNT,
    Json,
    Kind,
    name_of,
)
from modelyard.kube.operator.keys import create_keys
from modelyard.kube.operator.router_document import ConfigFiles, config_files
from modelyard.kube.operator.router_spec import RouterSpec
from modelyard.kube.operator.workload import KEYS_ANNOTATION, keys_name, pod_labels, workload
from modelyard.kube.status import StatusCondition, failure, sentences, write_status

log = logging.getLogger(__name__)

OWNED = (SERVICE, CONFIG_MAP, SERVICE_ACCOUNT, CLAIM, DEPLOYMENT, AUTOSCALER, INGRESS)
MANAGED_BY = ("app.kubernetes.io/managed-by", "modelyard-operator")
_REMOVED_WHEN_UNWANTED = (SERVICE_ACCOUNT, AUTOSCALER, INGRESS)  # never a volume, which holds data


def owner_of(resource: Json) -> str | None:
    """The name of the SemanticRouter that owns it."""
    owners = resource["metadata"].get("ownerReferences", ())
    return next((each["name"] for each in owners if each["kind"] == ROUTER.name), None)


class Reconciler:
    def __init__(self, api: Api, informers: Mapping[Kind, Informer], image: str) -> None:
        self._api, self._informers, self._image = api, informers, image

    async def reconcile(self, router: Json) -> bool:
        """Returns whether the spec was applied. An invalid spec leaves the objects unchanged."""
        name = name_of(router)
        warnings: list[Problem] = []
        applied = StatusCondition("Applied", True, "Applied")
        try:
            spec = RouterSpec.model_validate(router["spec"])
            warnings += spec.warnings()
            services = dict(self._informers[SERVICE].objects)
            files = await asyncio.to_thread(config_files, spec, self._api.namespace, services)
            warnings += files.warnings
            await self._apply_all(router, spec, files)
        except Exception as error:  # one router's failure must not stop the others
            applied = failure("Applied", error)
            if all(
                each.get("message") != applied.message
                for each in entries(section(router, "status"), "conditions")
            ):
                log.error("The SemanticRouter %s was not applied.\n%s", name, applied.message)
        deployment = await self._api.get(DEPLOYMENT, name)
        conditions, facts = _rollout(deployment if deployment and owner_of(deployment) == name else None)
        await write_status(self._api, ROUTER, router, [applied, *conditions], sentences(warnings), facts)
        return applied.holds

    async def _apply_all(self, router: Json, spec: RouterSpec, files: ConfigFiles) -> None:
        name = name_of(router)
        owner = {"apiVersion": ROUTER.api_version, "kind": ROUTER.name, "name": name, "controller": True}
        metadata = {
            "labels": pod_labels(name) | dict([MANAGED_BY]),
            "ownerReferences": [owner | {"uid": router["metadata"]["uid"]}],
        }
        running = section(
            await self._api.get(DEPLOYMENT, name), "spec", "template", "metadata", "annotations"
        )
        keys = await create_keys(self._api, keys_name(name), metadata) or running.get(KEYS_ANNOTATION, "")
        wanted = workload(name, spec, files, self._image, keys)
        existing = {kind: await self._api.get(kind, name_of(body)) for kind, body in wanted.items()}
        for kind, found in existing.items():
            if found and owner_of(found) != name:
                raise UserError(
                    f"The {kind.name} {name_of(found)} exists, and is not this router's. Rename one"
                    + (", or set serviceAccount.create to false." if kind == SERVICE_ACCOUNT else ".")
                )
        for is_dry_run in (True, False):  # a dry run first, so that a refusal changes nothing
            for kind, body in wanted.items():
                body["metadata"] |= metadata
                await self._apply(kind, body, exists=existing[kind] is not None, is_dry_run=is_dry_run)
        await self._remove_unwanted(name, spec, wanted)

    async def _remove_unwanted(self, name: str, spec: RouterSpec, wanted: dict[Kind, Json]) -> None:
        for kind in _REMOVED_WHEN_UNWANTED:
            in_use = spec.service_account.name if kind == SERVICE_ACCOUNT else None
            kept = (in_use, name_of(wanted[kind]) if kind in wanted else None)
            for its_name, found in list(self._informers[kind].objects.items()):
                if owner_of(found) == name and its_name not in kept:
                    await self._api.delete(kind, its_name)

    async def _apply(self, kind: Kind, body: Json, *, exists: bool, is_dry_run: bool) -> None:
        try:
            await self._api.apply(kind, body, is_dry_run=is_dry_run)
        except ApiError as error:
            if not (exists and error.status == 422):
                raise
        # Server-side apply keeps list entries that others added, and fails if they clash with ours (a
        # renumbered port, for example). A merge patch replaces the lists.
        if exists:
            content = {key: body[key] for key in body.keys() - {"metadata"}}
            await self._api.merge(kind, name_of(body), content, is_dry_run=is_dry_run)


def _rollout(deployment: Json | None) -> tuple[list[StatusCondition], Json]:
    status = section(deployment, "status")
    wanted, ready = section(deployment, "spec").get("replicas", 0), status.get("readyReplicas", 0)
    is_done = deployment is not None and (
        status.get("observedGeneration") == deployment["metadata"]["generation"]
        and wanted == ready == status.get("updatedReplicas", 0) == status.get("replicas", 0)
    )
    phase = "Running" if is_done else "Progressing" if ready else "Pending"
    troubles = [
        each["message"]
        for each in status.get("conditions", ())
        if each.get("reason") in ("FailedCreate", "ProgressDeadlineExceeded")
    ]
    count = f"{ready} of {wanted} pods are ready."
    conditions = [
        StatusCondition("Available", ready > 0, "PodsReady" if ready else "NoPodReady", count),
        StatusCondition(
            "Progressing", deployment is not None and not is_done, phase, " ".join([count, *troubles])
        ),
    ]
    facts = {"phase": phase, "replicas": status.get("replicas", 0), "readyReplicas": ready}
    return conditions, facts | {"gatewayMode": "standalone"}
