"""Reconciles one SemanticRouter's objects with its spec, and writes its status. It holds to these rules:

- `Applied` is true only if the spec is in force, as the pods themselves say (`pods.py`).
- When a Secret that fills the pods' variables is made anew or changed, the pods are replaced, even while the
  spec is refused.
- Keys and spending on a volume or in Valkey are never swapped for a pod's own empty folder, unless the spec
  turns persistence off. Before several pods share Valkey, one with the volume has copied the keys there.
- No inline secret is written to anything but a Secret, and that is deleted once another is in force.
- A spec that is refused here changes no object.
- Nothing is remembered between calls, so the operator may stop after any request.
"""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Mapping

from modelyard.base.problems import InvalidFile, Problem, UserError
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
    SECRET,
    SERVICE,
    SERVICE_ACCOUNT,
    Json,
    Kind,
    name_of,
)
from modelyard.kube.operator.keys import create_keys, create_secret
from modelyard.kube.operator.pods import Ask, Pod, have_old_secrets, judge, pods_of
from modelyard.kube.operator.router_document import CONFIG_FILE, ConfigFiles, config_files, secrets_name
from modelyard.kube.operator.router_spec import RouterSpec
from modelyard.kube.operator.workload import (
    FORMER_SECRETS_ANNOTATION,
    KEYS_ANNOTATION,
    former_secrets,
    has_volume,
    keys_name,
    pod_labels,
    store_of,
    workload,
)
from modelyard.kube.pod_report import digest_of
from modelyard.kube.status import StatusCondition, failure, sentences, write_status

log = logging.getLogger(__name__)

OWNED = (SERVICE, CONFIG_MAP, SERVICE_ACCOUNT, CLAIM, DEPLOYMENT, AUTOSCALER, INGRESS)
MANAGED_BY = ("app.kubernetes.io/managed-by", "modelyard-operator")
_REMOVED_WHEN_UNWANTED = (SERVICE_ACCOUNT, AUTOSCALER, INGRESS)  # never a volume, which holds data
_MOVING_KEYS = "One pod first copies the volume's keys to Valkey. The others follow once it is ready."


def owner_of(resource: Json) -> str | None:
    """The name of the SemanticRouter that owns it."""
    owners = resource["metadata"].get("ownerReferences", ())
    return next((each["name"] for each in owners if each["kind"] == ROUTER.name), None)


class Reconciler:
    def __init__(self, api: Api, informers: Mapping[Kind, Informer], image: str, ask: Ask) -> None:
        self._api, self._informers, self._image, self._ask = api, informers, image, ask

    async def reconcile(self, router: Json) -> bool:
        """Returns whether the spec is in force."""
        name = name_of(router)
        warnings: list[Problem] = []
        try:
            await self._renew_keys(router)
            config, is_whole = await self._apply_spec(router, warnings)
            # In this order, so that a rollout which is called finished has no pod that is not listed.
            deployment, pods = await self._deployment(name), await pods_of(self._api, name, self._ask)
            if deployment is None:
                raise UserError("Its Deployment was deleted, and will be made again.")
            applied = judge(deployment, pods, config)
            if not is_whole and applied.reason in ("Applied", "Applying"):
                applied = StatusCondition("Applied", False, "Applying", _MOVING_KEYS)
            if applied.holds:
                warnings += await self._delete_former_secrets(name, deployment)
        except Exception as error:  # one router's failure must not stop the others
            applied, deployment = failure("Applied", error), await self._deployment(name)
        said = [each.get("message") for each in entries(section(router, "status"), "conditions")]
        if applied.reason not in ("Applied", "Applying") and applied.message not in said:
            log.error("The SemanticRouter %s is not in force.\n%s", name, applied.message)
        conditions, facts = _rollout(deployment)
        await write_status(self._api, ROUTER, router, [applied, *conditions], sentences(warnings), facts)
        return applied.holds

    async def _deployment(self, name: str) -> Json | None:
        found = await self._api.get(DEPLOYMENT, name)
        return found if found and owner_of(found) == name else None

    async def _renew_keys(self, router: Json) -> None:
        name, metadata = name_of(router), _metadata(router)
        pods: list[Pod] = []
        with contextlib.suppress(ApiError):  # reported later, so that it holds up nothing else
            pods = await pods_of(self._api, name, self._ask)
        is_missing = await create_keys(self._api, keys_name(name), metadata, is_dry_run=True)
        deployment = await self._deployment(name)
        # The pods first: were the operator to stop in between, the Secret would still be missing next time.
        if deployment and (is_missing or have_old_secrets(deployment, pods)):
            stamped = {"metadata": {"annotations": {KEYS_ANNOTATION: secrets.token_hex(8)}}}
            await self._api.merge(DEPLOYMENT, name, {"spec": {"template": stamped}})
        if is_missing:
            await create_keys(self._api, keys_name(name), metadata)

    async def _apply_spec(self, router: Json, warnings: list[Problem]) -> tuple[str, bool]:
        """Returns the digest of the config that the pods should serve, and False if scaling has to wait."""
        spec = RouterSpec.model_validate(router["spec"])
        warnings += spec.warnings()
        services, salt = dict(self._informers[SERVICE].objects), router["metadata"]["uid"]
        files = await asyncio.to_thread(config_files, spec, self._api.namespace, services, salt)
        warnings += files.warnings
        running = await self._deployment(name_of(router))
        next_spec = await self._keep_store(name_of(router), spec, running, warnings)
        await self._apply_all(router, next_spec, files, running)
        return digest_of(files.texts[CONFIG_FILE].encode()), next_spec is spec

    async def _keep_store(
        self, name: str, spec: RouterSpec, running: Json | None, warnings: list[Problem]
    ) -> RouterSpec:
        """The spec to apply now, so that no key is left behind. Raises InvalidFile if there is none."""
        claim = await self._api.get(CLAIM, name)
        has_claim = claim is not None and owner_of(claim) == name
        before = store_of(running) if running else "volume" if has_claim else "pod"
        if spec.store == "pod" and spec.persistence.enabled and before != "pod":
            lost = "usage on the one pod's volume" if before == "volume" else "limits in Valkey"
            message = f"several pods without Valkey would start without the keys, spending and {lost}"
            remedy = "Set spec.config.valkey, or keep to one pod. persistence.enabled: false gives them up."
            key = "spec.autoscaling" if spec.autoscaling.enabled else "spec.replicas"
            raise InvalidFile([Problem("error", message, remedy, key=key)])
        if spec.store == "valkey" and spec.persistence.enabled and spec.has_several_pods:
            facts = _rollout(running)[1]
            has_started = facts["phase"] == "Running" and facts["readyReplicas"]
            if before == "volume" or (has_volume(running) and not has_started):
                return spec.with_one_pod()
        if has_claim and not spec.has_volume:
            message = f"the volume {name} is kept, but no pod uses it"
            remedy = "Delete its claim once you need nothing on it, such as its usage."
            warnings.append(Problem("warning", message, remedy, key="spec"))
        return spec

    async def _delete_former_secrets(self, name: str, deployment: Json) -> list[Problem]:
        former = former_secrets(name, deployment, deployment)
        for secret in former:
            try:
                await self._api.delete(SECRET, secret)
            except ApiError as error:
                if error.status != 404:
                    message = f"the Secret {secret} is no longer needed, and was not deleted"
                    return [Problem("warning", message, str(error), key="spec")]
        if former:
            await self._api.merge(
                DEPLOYMENT, name, {"metadata": {"annotations": {FORMER_SECRETS_ANNOTATION: ""}}}
            )
        return []

    async def _apply_all(
        self, router: Json, spec: RouterSpec, files: ConfigFiles, running: Json | None
    ) -> None:
        name, metadata = name_of(router), _metadata(router)
        stamps = section(running, "spec", "template", "metadata", "annotations")
        keys = stamps.get(KEYS_ANNOTATION) or secrets.token_hex(8)
        wanted = workload(name, spec, files, self._image, keys=keys, token=router["metadata"]["uid"])
        former = former_secrets(name, running, wanted[DEPLOYMENT])
        wanted[DEPLOYMENT]["metadata"]["annotations"][FORMER_SECRETS_ANNOTATION] = " ".join(former)
        existing = {kind: await self._api.get(kind, name_of(body)) for kind, body in wanted.items()}
        for kind, found in existing.items():
            if found and owner_of(found) != name:
                raise UserError(
                    f"The {kind.name} {name_of(found)} exists, and is not this router's. Rename one"
                    + (", or set serviceAccount.create to false." if kind == SERVICE_ACCOUNT else ".")
                )
        for is_dry_run in (True, False):  # a dry run first, so that a refusal changes nothing
            if files.secrets:
                await create_secret(
                    self._api, secrets_name(name, files), metadata, files.secrets, is_dry_run=is_dry_run
                )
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


def _metadata(router: Json) -> Json:
    name = name_of(router)
    owner = {"apiVersion": ROUTER.api_version, "kind": ROUTER.name, "name": name, "controller": True}
    return {
        "labels": pod_labels(name) | dict([MANAGED_BY]),
        "ownerReferences": [owner | {"uid": router["metadata"]["uid"]}],
    }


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
