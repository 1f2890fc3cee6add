"""Reading and editing the document. No answer holds a secret."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Response
from msgspec import to_builtins
from pydantic import Field

from modelyard.base.problems import UserError
from modelyard.config.editing.document_file import DocumentFile
from modelyard.config.editing.hiding import hide_text, scrub
from modelyard.config.editing.merging import merge
from modelyard.config.editing.models import ModelEditor
from modelyard.config.stored_keys import delete_key, read_keys
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.errors import GatewayError
from modelyard.server.control.config import reviewing
from modelyard.server.control.config.edits import Edit, Strict, editable, served_text, why_read_only
from modelyard.server.control.config.forms import routing_form
from modelyard.server.control.config.reviewing import Finding, Review
from modelyard.server.control.controlled import Controlled
from modelyard.server.control.dependencies import Admin, RunningGateway, RunningService
from modelyard.stores.access.audit import Actor, entry_for

router = APIRouter(prefix="/config", tags=["config"])


class TypedText(Strict):
    opened: str = Field(description="What /config/text gave.")
    text: str = Field(description="The edit of that.")

    model_config = Strict.model_config | {"json_schema_extra": {"examples": [{"opened": "", "text": ""}]}}


async def _file(service: RunningService) -> DocumentFile:
    return DocumentFile(service.options.file, may_be_missing=True)


_File = Annotated[DocumentFile, Depends(_file)]


@router.get("")
def status(service: RunningService, file: _File) -> dict[str, Any]:
    """Where the document is, whether it can be edited, and the warnings of the one that is running."""
    return {
        "file": str(file.file),
        "is_named": service.options.config_file is not None,
        "read_only": why_read_only(service, file),
        "is_refused": service.refusal is not None,
        "version": service.gateway.snapshot.version,
        "role": service.config.document.cluster.role,
        "provider_models": len(service.config.models),
        "local_models": len(service.gateway.yard.catalog.entries),
        "default_model": service.config.document.providers.defaults.model,
        "warnings": [each.located for each in service.config.warnings],
    }


@router.get("/export", response_class=Response, responses={200: {"content": {"application/yaml": {}}}})
def export(service: RunningService, file: _File) -> Response:
    """The file as it is, with `${HIDDEN}` for each secret."""
    source = editable(service, file, file.read(), None)
    return Response(hide_text(source.text, source.other_secrets), media_type="application/yaml")


@router.get("/refusal")
def refusal(service: RunningService, file: _File) -> dict[str, Any]:
    """Why the file on disk is not the one that serves, if it is not. `restore: "served"` puts that back."""
    error, now, served = service.refusal, file.read(), served_text(service)
    problems = [each for each in reviewing.problems_of(error) if each.severity == "error"] if error else []
    return {
        "problems": reviewing.findings(problems, now.legible, served.legible),
        "can_restore": bool(error) and now != served and not why_read_only(service, file),
    }


@router.get("/text")
def whole_text(service: RunningService, file: _File, version: int | None = None) -> dict[str, str]:
    """The file, or an earlier version, to edit. Each `${HIDDEN_…}` that is sent back keeps its secret."""
    now = file.read()
    return {"text": editable(service, file, now, version).shown(), "revision": now.revision}


@router.post("/text/merge")
def merge_text(typed: TypedText, service: RunningService, file: _File) -> dict[str, Any]:
    """Carries an edit of the text over to the file as it is now. Writes nothing."""
    now = whole_text(service, file)
    text, conflicts = merge(typed.opened, typed.text, now["text"])
    return {"opened": now["text"], "revision": now["revision"], "text": text, "conflicts": conflicts}


@router.get("/routing")
def routing(gateway: RunningGateway, file: _File) -> dict[str, Any]:
    """The decisions, signals and groups as written, and what their fields may hold."""
    text = file.read()
    return {**routing_form(text.tree, gateway), "revision": text.revision}


@router.get("/model")
def model(file: _File, name: str) -> dict[str, Any]:
    """A provider model and its card as written. An edit that sends `${HIDDEN}` back keeps that value."""
    text = file.read()
    return {**ModelEditor(text.tree).shown(name), "revision": text.revision}


@router.get("/versions")
def versions(file: _File) -> dict[str, Any]:
    """The texts that edits replaced, newest first. To see one, preview an edit that restores it."""
    return {"data": to_builtins(file.history.newest_first())}


@router.post("/check")
def check(edit: Edit, service: RunningService, file: _File) -> dict[str, list[Finding]]:
    """The problems that a preview finds without loading a model or contacting anything."""
    return {"problems": reviewing.check(edit, service, file)[0].problems}


@router.post("/preview")
async def preview(edit: Edit, service: RunningService, file: _File) -> Review:
    """What an edit would change, what would be wrong then, and where samples would go. Writes nothing."""
    return (await reviewing.review(edit, service, file))[0]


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


def _describe(finding: Finding) -> str:
    return f"{finding.key and finding.key + ': '}{finding.message}. {finding.remedy}".strip()


async def _apply(edit: Edit, service: Controlled, file: DocumentFile, admin: Actor) -> Review:
    async with service.editing:
        review, proposal = await reviewing.review(edit, service, file)
        if proposal is None:
            raise UserError(" ".join(_describe(each) for each in review.problems if each.severity == "error"))
        try:
            undo = await asyncio.to_thread(file.save, proposal)
        except OSError as error:
            message = f"The config could not be written, and is as it was: {error.strerror}"
            raise OSError(error.errno, message) from None
        try:
            await service.apply_file(actor=admin)
        except Exception as error:
            await asyncio.to_thread(undo)
            if isinstance(error, UserError | OSError):
                raise UserError(f"The edit was undone. {scrub(str(error), proposal.text)}") from None
            raise
        return review
