"""Adds a hosted model by `PROVIDER/MODEL` alone, and removes one. Blocks."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from modelyard.base.folders import saved_document
from modelyard.base.problems import UserError, nearest
from modelyard.config import catalog
from modelyard.config.compat.older_shape import entries, section
from modelyard.config.editing.document_file import DocumentFile, Proposal
from modelyard.config.editing.models import ModelEditor, Tree
from modelyard.config.editing.patching import patch
from modelyard.config.importing.litellm.providers import KnownProvider, known_provider
from modelyard.config.resolve.prices import listed_id
from modelyard.config.stored_keys import delete_key

# Beside PROVIDER_API_KEY and LiteLLM's variable: the names that providers' own SDKs read.
_OTHER_KEY_VARIABLES = {
    "azure-openai": "AZURE_OPENAI_API_KEY",
    "cohere": "CO_API_KEY",
    "gemini": "GOOGLE_API_KEY",
    "hugging-face": "HF_TOKEN",
}
_PROVIDER_OF_MAKER = {"google": "gemini"}


@dataclass(frozen=True)
class AddedHosted:
    id: str
    provider: str
    file: Path
    notes: tuple[str, ...]


def is_hosted_name(reference: str) -> bool:
    prefix, _, model = reference.partition("/")
    is_file_name = model.lower().endswith((".gguf", ".bin", ".onnx"))
    return bool(model) and not is_file_name and (reference in catalog.models() or bool(_provider(prefix)))


def add_hosted(reference: str, config_file: Path | None, name: str | None = None) -> AddedHosted:
    """Adding it again takes the key anew, and keeps its other settings.

    The user's own document gets a copy of the key in the private key file, because a gateway that is already
    running, or is a service, lacks this shell's variables. A named document may be shared, and gets only
    the variable's name.
    """
    provider, model_id = _chosen_provider(reference)
    variable, notes = _set_key_variable(provider), []
    ref: Tree = {"provider": provider.provider}
    if address := os.environ.get(provider.address_variable or "") or provider.address:
        ref["base_url"] = address
    elif not catalog.providers()[provider.provider].base_url:
        raise UserError(
            f"{reference} needs its server's address. Set {provider.address_variable}, and try again."
        )
    if variable and config_file:
        ref["api_key_env"] = variable
    elif variable:
        ref["api_key"] = os.environ[variable]
        notes.append(f"The key in {variable} is kept in your private key file. Add it again to change it.")
    elif provider.address or "base_url" not in ref:
        raise UserError(f"{reference} needs a key. Set {_key_variables(provider)[0]}, and try again.")
    model: Tree = {"name": name or reference, "provider_model_id": model_id, "backend_refs": [ref]}
    offered = {
        offer.id: key
        for key, each in catalog.models().items()
        if (offer := each.served.get(provider.provider))
    }
    if model_id in offered:
        model["catalog"] = offered[model_id]
    elif not listed_id(f"{provider.provider}/{model_id}") and (guess := nearest(model_id, offered)):
        notes.append(
            f'The catalog does not know "{model_id}". If that is a typo, try {provider.provider}/{guess}.'
        )

    def put(editor: ModelEditor) -> None:
        old = next((each for each in _models(editor) if each.get("name") == model["name"]), None)
        if old and (old.get("provider_model_id") != model_id or len(entries(old, "backend_refs")) > 1):
            raise UserError(f'Another model is named "{model["name"]}". Choose a name with --name.')
        editor.put({**model, **(old or {}), "backend_refs": [ref]}, None, model["name"] if old else None)

    return AddedHosted(
        model["name"], provider.provider, _edit(config_file, f"Add {model['name']}", put), (*notes,)
    )


def remove_hosted(name: str, config_file: Path | None) -> None:
    _edit(config_file, f"Remove {name}", lambda editor: editor.remove(name))


def _edit(config_file: Path | None, summary: str, change: Callable[[ModelEditor], None]) -> Path:
    file = DocumentFile(config_file or saved_document())
    before = file.read()
    if not file.is_writable:
        raise UserError(f"{file.file} or its folder is read-only. Change it where it comes from.")
    editor = ModelEditor(before.tree)
    keys_before = _stored_keys(editor)
    change(editor)
    proposal = Proposal(summary, before, patch(before.text, editor.tree), editor.new_keys)
    if errors := [each for each in file.problems(proposal) if each.severity == "error"]:
        raise UserError(
            "\n".join(["Nothing was changed, as the config would not be valid.", *map(str, errors)])
        )
    if proposal.text != before.text:
        file.save(proposal)
    if config_file is None:
        for name in keys_before - _stored_keys(editor):
            delete_key(name)
    return file.file


def _models(editor: ModelEditor) -> list[Tree]:
    return list(entries(section(editor.tree, "providers"), "models"))


def _stored_keys(editor: ModelEditor) -> set[str]:
    refs = (ref for model in _models(editor) for ref in entries(model, "backend_refs"))
    return {ref["api_key_stored"] for ref in refs if ref.get("api_key_stored")}


def _provider(prefix: str) -> KnownProvider | None:
    return known_provider(_PROVIDER_OF_MAKER.get(prefix, prefix).replace("-", "_"))


def _chosen_provider(reference: str) -> tuple[KnownProvider, str]:
    """And the provider's ID for the model. A maker that is no provider yields to one whose key is set."""
    prefix, _, model_id = reference.partition("/")
    served = catalog.models()[reference].served if reference in catalog.models() else {}
    if provider := _provider(prefix):
        offer = served.get(provider.provider)
        return provider, offer.id if offer and not offer.needs_deployment_name else model_id
    offers = [(each, offer.id) for name, offer in served.items() if (each := _provider(name))]
    if not offers:
        raise UserError(
            f"No provider is known for {reference}. Write PROVIDER/MODEL; see `modelyard catalog`."
        )
    return next((offer for offer in offers if _set_key_variable(offer[0])), offers[0])


def _key_variables(provider: KnownProvider) -> list[str]:
    # One that borrows another provider's dialect must not get that one's key.
    if provider.provider.endswith("-compatible") or provider.address:
        return list(filter(None, [provider.key_variable]))
    usual = f"{provider.provider.upper().replace('-', '_')}_API_KEY"
    return list(filter(None, [usual, provider.key_variable, _OTHER_KEY_VARIABLES.get(provider.provider)]))


def _set_key_variable(provider: KnownProvider) -> str | None:
    return next((name for name in _key_variables(provider) if os.environ.get(name, "").strip()), None)
