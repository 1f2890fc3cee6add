"""Reading and editing the document. No answer holds a secret."""

import asyncio
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Response
from msgspec import to_builtins
from pydantic import BaseModel, ConfigDict, Field

from modelyard.base.problems import UserError
from modelyard.config.editing.document_file import ChangedMeanwhile, DocumentFile, Proposal
from modelyard.config.editing.hiding import scrub
from modelyard.config.editing.models import ModelEditor
from modelyard.config.editing.patching import patch
from modelyard.config.stored_keys import delete_key, read_keys
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.errors import GatewayError
from modelyard.server.control.controlled import Controlled
from modelyard.server.control.dependencies import Admin, RunningGateway, RunningService
from modelyard.stores.access.audit import Actor, entry_for

router = APIRouter(prefix="/config", tags=["config"])


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class ModelEdit(_Strict):
    model: dict[str, Any] = Field(
        description="An entry of providers.models. An api_key goes to the key file."
    )
    card: dict[str, Any] | None = Field(
        default=None, description="Its card. Empty removes it; null keeps it."
    )
    replaces: str | None = Field(default=None, description="The model to change. Without it, one is added.")


class Edit(_Strict):
    model_config = ConfigDict(json_schema_extra={"examples": [{"default": "MODEL"}]})

    put: list[ModelEdit] = []
    remove: list[str] = []
    default: str | None = Field(default=None, description="The model for requests that no decision takes.")
    restore: int | None = Field(default=None, description="An earlier version's number. Stands alone.")
    revision: str | None = Field(default=None, description="Refuse with 409 unless the file is still this.")


class Finding(BaseModel):
    severity: Literal["error", "warning"]
    message: str
    remedy: str
    line: int | None
    key: str


class Review(BaseModel):
    summary: str
    revision: str = Field(description="Of the file that the edit was made to.")
    diff: str
    stored_keys: list[str] = Field(description="The names under which typed keys go to the key file.")
    problems: list[Finding]


async def _file(service: RunningService) -> DocumentFile:
    return DocumentFile(service.options.file, service.options.models_dir)


_File = Annotated[DocumentFile, Depends(_file)]


@router.get("")
def status(service: RunningService, file: _File) -> dict[str, Any]:
    """Where the document is, whether it can be edited, and the warnings of the one that is running."""
    return {
        "file": str(file.file),
        "is_named": service.options.config_file is not None,
        "read_only": _why_read_only(service, file),
        "version": service.gateway.snapshot.version,
        "role": service.config.document.cluster.role,
        "provider_models": len(service.config.models),
        "local_models": len(service.gateway.yard.catalog.entries),
        "default_model": service.config.document.providers.defaults.model,
        "warnings": [each.located for each in service.config.warnings],
    }


@router.get("/export", response_class=Response, responses={200: {"content": {"application/yaml": {}}}})
def export(file: _File) -> Response:
    """The file as it is, with `${HIDDEN}` for each secret."""
    return Response(file.read().shown(), media_type="application/yaml")


@router.get("/model")
def model(file: _File, name: str) -> dict[str, Any]:
    """A provider model and its card as written. An edit that sends `${HIDDEN}` back keeps that value."""
    text = file.read()
    return {**ModelEditor(text.tree).shown(name), "revision": text.revision}


@router.get("/versions")
def versions(file: _File) -> dict[str, Any]:
    """The texts that edits replaced, newest first. To see one, preview an edit that restores it."""
    return {"data": to_builtins(file.history.newest_first())}


@router.post("/preview")
def preview(edit: Edit, service: RunningService, file: _File) -> Review:
    """What an edit would change, and what would be wrong afterwards. Writes nothing."""
    return _review(_propose(edit, service, file), file)


@router.post("/apply")
async def apply(edit: Edit, service: RunningService, file: _File, admin: Admin) -> Review:
    """Validate an edit, write it and serve it. Pass the preview's `revision`."""
    return await asyncio.shield(_apply(edit, service, file, admin))


@router.get("/keys")
def stored_keys(gateway: RunningGateway) -> dict[str, Any]:
    """The provider keys in the private file: their names and addresses, never the keys."""
    users = _users_of_keys(gateway)
    keys = read_keys().items()
    return {
        "data": [{"name": name, "address": it.address, "models": users.get(name, [])} for name, it in keys]
    }


@router.delete("/keys/{name}", status_code=204)
async def forget_key(service: RunningService, admin: Admin, name: str) -> None:
    """Delete a stored key that no model uses."""
    async with service.editing:
        if name not in await asyncio.to_thread(read_keys):
            raise GatewayError(404, "not_found", "There is no such stored key.")
        if users := _users_of_keys(service.gateway).get(name):
            raise GatewayError(409, "key_in_use", f'"{users[0]}" uses this key. Change that model first.')
        await asyncio.to_thread(delete_key, name)
        await service.gateway.keyring.store.note(entry_for(admin, "provider_key.delete", name, {}))


def _users_of_keys(gateway: Gateway) -> dict[str | None, list[str]]:
    users: dict[str | None, list[str]] = {}
    for each in gateway.snapshot.config.document.providers.models:
        for name in {ref.api_key_stored for ref in each.backend_refs}:
            users.setdefault(name, []).append(each.name)
    return users


def _why_read_only(service: Controlled, file: DocumentFile) -> str | None:
    config = service.config
    if config.is_wrapped or config.document.global_.router.config_source == "kubernetes":
        return "Kubernetes owns this config. Change it there."
    if not file.is_writable:
        return "The config file or its folder is read-only. Change it where it comes from."
    return None


def _propose(edit: Edit, service: Controlled, file: DocumentFile) -> Proposal:
    if reason := _why_read_only(service, file):
        raise GatewayError(409, "config_read_only", reason)
    before = file.read()
    if edit.revision not in (None, before.revision):
        raise ChangedMeanwhile
    steps = [f"{'Edit' if each.replaces else 'Add'} {each.model.get('name')}" for each in edit.put]
    steps += [f"Remove {name}" for name in edit.remove]
    steps += [f"Make {edit.default} the default"] if edit.default else []
    if bool(steps) == (edit.restore is not None):
        raise UserError("Give either restore, or any of put, remove and default.")
    if edit.restore is not None:
        return Proposal(f"Restore version {edit.restore}", before, file.history.text_of(edit.restore))
    editor = ModelEditor(before.tree)
    for name in edit.remove:
        editor.remove(name)
    for each in edit.put:
        editor.put(each.model, each.card, each.replaces)
    if edit.default:
        editor.make_default(edit.default)
    summary = ", ".join(steps[:3]) + (f" and {len(steps) - 3} more" if steps[3:] else "")
    return Proposal(summary, before, patch(before.text, editor.tree), editor.new_keys)


def _review(proposal: Proposal, file: DocumentFile) -> Review:
    problems = [Finding.model_validate(each, from_attributes=True) for each in file.problems(proposal)]
    return Review(
        summary=proposal.summary,
        revision=proposal.before.revision,
        diff=proposal.diff(),
        stored_keys=list(proposal.new_keys),
        problems=problems,
    )


async def _apply(edit: Edit, service: Controlled, file: DocumentFile, admin: Actor) -> Review:
    async with service.editing:
        proposal = await asyncio.to_thread(_propose, edit, service, file)
        review = await asyncio.to_thread(_review, proposal, file)
        if errors := [each for each in review.problems if each.severity == "error"]:
            raise UserError(" ".join(f"{each.key}: {each.message}. {each.remedy}" for each in errors))
        try:
            await asyncio.to_thread(file.save, proposal)
        except OSError as error:
            message = f"The config could not be written, and is as it was: {error.strerror}"
            raise OSError(error.errno, message) from None
        try:
            await service.apply_file(actor=admin)
        except (UserError, OSError) as error:
            await asyncio.to_thread(file.undo, proposal)
            raise UserError(f"The edit was undone. {scrub(str(error), proposal.text)}") from None
        return review
