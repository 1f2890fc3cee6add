"""What an edit may ask for, and the text that it comes to. Blocks."""

from contextlib import suppress
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from modelyard.base.problems import UserError
from modelyard.config.editing.document_file import (
    UNSAVED,
    ChangedMeanwhile,
    DocumentFile,
    DocumentText,
    Proposal,
)
from modelyard.config.editing.models import refuse_exposed_variables
from modelyard.config.editing.patching import patch
from modelyard.config.editing.routing import DocumentEditor
from modelyard.config.editing.spans import Unreadable, parse
from modelyard.config.editing.whole_text import WholeText
from modelyard.config.schema.routing.recipes import DEFAULT_RECIPE
from modelyard.protocols.errors import GatewayError
from modelyard.server.access.owner_token import read_token
from modelyard.server.control.controlled import Controlled

_MOST_SAMPLES = 50


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class ModelEdit(Strict):
    model: dict[str, Any] = Field(
        description="An entry of providers.models. An api_key goes to the key file."
    )
    card: dict[str, Any] | None = Field(
        default=None, description="Its card. Empty removes it; null keeps it."
    )
    replaces: str | None = Field(default=None, description="The model to change. Without it, one is added.")


class DecisionEdit(Strict):
    recipe: str = DEFAULT_RECIPE
    decision: dict[str, Any] | None = Field(description="An entry of decisions. Null removes the one named.")
    replaces: str | None = Field(default=None, description="The one to change. Without it, one is added.")


class SignalEdit(Strict):
    recipe: str = DEFAULT_RECIPE
    type: str = Field(description="As a condition names it, such as keyword.")
    rule: dict[str, Any]
    replaces: str | None = Field(default=None, description="The rule to change. Without it, one is added.")


class GroupEdit(Strict):
    name: str
    group: dict[str, Any] | None = Field(description="An entry of model_groups. Null removes it.")
    replaces: str | None = Field(default=None, description="The group to change. Without it, one is added.")


class Sample(Strict):
    text: str
    model: str = Field(default="auto", description="The name that a client would ask for.")


class Edit(Strict):
    """A mapping in a list may have `$was`, its old index or -1 if it is new, to keep its comments."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"default": "MODEL"}]})

    put: list[ModelEdit] = []
    remove: list[str] = []
    default: str | None = Field(default=None, description="The model for requests that no decision takes.")
    decisions: list[DecisionEdit] = []
    signals: list[SignalEdit] = []
    groups: list[GroupEdit] = []
    restore: int | Literal["served"] | None = Field(
        default=None, description="An earlier version's number, or the text that is serving. Stands alone."
    )
    text: str | None = Field(default=None, description="An edit of what /config/text gave. Stands alone.")
    text_version: int | None = Field(default=None, description="The earlier version that `text` came from.")
    samples: list[Sample] = Field(
        default=[], max_length=_MOST_SAMPLES, description="Prompts to route before and after. None is sent."
    )
    revision: str | None = Field(default=None, description="Refuse with 409 unless the file is still this.")

    @property
    def steps(self) -> list[str]:
        return [
            *(_step("", each.model.get("name"), each.replaces) for each in self.put),
            *(f"Remove {name}" for name in self.remove),
            *(_step("decision ", (it.decision or {}).get("name"), it.replaces) for it in self.decisions),
            *(_step("rule ", each.rule.get("name"), each.replaces) for each in self.signals),
            *(
                f"Remove group {it.name}" if it.group is None else _step("group ", it.name, it.replaces)
                for it in self.groups
            ),
            *([f"Make {self.default} the default"] if self.default else ()),
        ]


def _step(noun: str, name: object, replaces: str | None) -> str:
    if name is None and replaces:
        return f"Remove {noun}{replaces}"
    return f"{'Edit' if replaces else 'Add'} {noun}{name}"


def why_read_only(service: Controlled, file: DocumentFile) -> str | None:
    config = service.config
    if config.is_wrapped or config.document.global_.router.config_source == "kubernetes":
        return "Kubernetes owns this config. Change it there."
    if not file.is_writable:
        return "The config file or its folder is read-only. Change it where it comes from."
    return None


def served_text(service: Controlled) -> DocumentText:
    return UNSAVED if service.config.file is None else DocumentText(service.config.content)


def editable(service: Controlled, file: DocumentFile, now: DocumentText, version: int | None) -> WholeText:
    """The text that the file has `now`, or an earlier version."""
    if service.config.is_wrapped:
        raise UserError("The file is a ConfigMap or Helm values, so Kubernetes owns it. Read it there.")
    source = now if version is None else DocumentText(file.history.text_of(version).encode())
    # The owner's token outlasts a restart, and so then do the placeholders in an open editor.
    return source.editable(served_text(service), (read_token() or "").encode())


def read_for(edit: Edit, service: Controlled, file: DocumentFile) -> DocumentText:
    """The file as it is, if the edit may be made to it."""
    if reason := why_read_only(service, file):
        raise GatewayError(409, "config_read_only", reason)
    before = file.read()
    if edit.revision not in (None, before.revision):
        raise ChangedMeanwhile
    return before


def propose(edit: Edit, service: Controlled, file: DocumentFile, before: DocumentText) -> Proposal:
    """Raises InvalidFile for a `text` that cannot even be compared with the file."""
    steps = edit.steps
    if [bool(steps), edit.restore is not None, edit.text is not None].count(True) != 1:
        raise UserError(
            "Give restore, or text, or any of put, remove, default, decisions, signals and groups."
        )
    if edit.restore == "served":
        return Proposal("Restore the last good text", before, served_text(service).text)
    if edit.restore is not None:
        return Proposal(f"Restore version {edit.restore}", before, file.history.text_of(edit.restore))
    if edit.text is not None:
        source = editable(service, file, before, edit.text_version)
        text = source.with_secrets(edit.text)
        refuse_exposed_variables(_trees_of(text), _trees_of(source.text, served_text(service).legible))
        return Proposal("Edit the document", before, text)
    editor = DocumentEditor(before.tree)
    for name in edit.remove:
        editor.remove(name)
    for model in edit.put:
        editor.put(model.model, model.card, model.replaces)
    for signal in edit.signals:
        editor.put_signal(signal.recipe, signal.type, signal.rule, signal.replaces)
    for decision in edit.decisions:
        editor.put_decision(decision.recipe, decision.decision, decision.replaces)
    for group in edit.groups:
        editor.put_group(group.name, group.group, group.replaces)
    if edit.default:
        editor.make_default(edit.default)
    summary = ", ".join(steps[:3]) + (f" and {len(steps) - 3} more" if steps[3:] else "")
    text = patch(before.text, editor.tree)
    if edit.decisions:
        editor.drop_rules_unused_since(before.tree)
        with suppress(UserError):  # a rule whose anchor is used elsewhere stays
            text = patch(before.text, editor.tree)
    return Proposal(summary, before, text, editor.new_keys)


def _trees_of(*texts: str) -> dict[str, Any]:
    trees = []
    for text in texts:
        with suppress(Unreadable):
            trees += [root.value for root in parse(text)]
    return {"documents": trees}
