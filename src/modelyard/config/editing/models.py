"""Adding, changing and removing provider models in a document's tree."""

import json
import re
from collections.abc import Iterator
from typing import Any

from modelyard.base.problems import InvalidFile, UserError
from modelyard.config.compat.older_shape import entries, section
from modelyard.config.editing.hiding import HIDDEN, hide_values, is_literal, names_a_secret
from modelyard.config.editing.pairing import ListItem, as_edited, origins, tracked_copy
from modelyard.config.load import load_config_text
from modelyard.config.specs import BackendSpec
from modelyard.config.stored_keys import ProviderKey, name_for, read_keys
from modelyard.config.yaml.environment import REFERENCE

Tree = dict[str, Any]
_ADDRESS_KEYS = ("provider", "endpoint", "base_url", "protocol", "region")
_DEFAULT_KEYS = ("model", "default_model")  # the second is the older shape's
_REFERENCE_KEYS = {*_DEFAULT_KEYS, "models", "fallbacks", "analysis_models", "synthesis_model", "destination"}


def resolve_backend(ref: Tree) -> BackendSpec:
    """Resolve one entry of `backend_refs`. A warning here means that its key is missing."""
    refuse_exposed_variables(ref, {})
    if is_literal(ref.get("api_key")):
        ref = {**ref, "api_key": str(ref["api_key"]).replace("$", "$$")}
    model = {"name": "model", "backend_refs": [ref]}
    try:
        config = load_config_text(json.dumps({"providers": {"models": [model]}}))
        faults = [each for each in config.warnings if ".api_key" in each.key]
    except InvalidFile as invalid:
        faults = list(invalid.problems)
    if faults:
        raise UserError(
            " ".join(f"{each.message[0].upper()}{each.message[1:]}. {each.remedy}" for each in faults)
        )
    return config.models["model"].backends[0]


def refuse_exposed_variables(new: Tree, old: Tree) -> None:
    """A key's variable in a name or an address would show the key in lists and errors."""
    exposed = set(filter(names_a_secret, _variables_in_the_open(new)))
    if exposed and (names := exposed.difference(_variables_in_the_open(old))):
        remedy = "Use it as api_key_env or in a header."
        raise UserError(f"The variable {min(names)} seems to hold a secret. {remedy}")


def _variables_in_the_open(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        is_header = value.keys() == {"name", "value"}
        hidden = ("command", "value") if is_header else ("command",)
        value = [each for name, each in value.items() if not (names_a_secret(name) or name in hidden)]
    if isinstance(value, list):
        for each in value:
            yield from _variables_in_the_open(each)
    elif isinstance(value, str) and "$" in value:
        matches = REFERENCE.finditer(re.sub(r"://[^\s/@]+@", "", value))  # but for a URL's password
        yield from filter(None, (match["name"] or match["whole"] for match in matches))


class ModelEditor:
    def __init__(self, tree: Tree) -> None:
        self.tree: Tree = tracked_copy(tree)
        self.new_keys: dict[str, ProviderKey] = {}

    def shown(self, name: str) -> Tree:
        model = self._model(name)
        is_default = name in map(section(self.tree, "providers", "defaults").get, _DEFAULT_KEYS)
        return {"model": hide_values(model), "card": hide_values(self._card(model)), "is_default": is_default}

    def put(self, model: Tree, card: Tree | None, replaces: str | None) -> None:
        """Without `card`, the model's card stays as it is. An empty one removes it."""
        model, old = as_edited(model), self._model(replaces) if replaces else {}
        old_card = self._card(old)
        refuse_exposed_variables({"model": model, "card": card}, {"model": old, "card": old_card})
        for ref in entries(model, "backend_refs"):
            self._store_typed_key(ref)
        _restore_backends(entries(model, "backend_refs"), entries(old, "backend_refs"))
        card = (self._card(model) or old_card) if card is None else restored(as_edited(card), old_card or {})
        if replaces and replaces != model.get("name"):
            _keep_upstream_id(model, old)
            self.rename_references(replaces, model.get("name"))
        replace_item(self._list("providers", "models"), old, restored(model, old))
        if card and (card.keys() - {"name"} or card == old_card):
            is_free = old_card and not self._is_in_use(old_card)
            place = self._card(model) or (old_card if is_free else None)
            replace_item(
                self._list("routing", "modelCards"), place, {"name": None, **card, **_card_name(model)}
            )
        elif own := self._card(model):
            self.tree["routing"]["modelCards"].remove(own)
        self._drop_card_if_unused(old)

    def remove(self, name: str) -> None:
        model = self._model(name)
        self.tree["providers"]["models"].remove(model)
        self._drop_card_if_unused(model)
        self.drop_references(name)

    def rename_references(self, old: str, new: Any) -> None:
        rename(self._parts_that_name_models(), old, new, _REFERENCE_KEYS)

    def drop_references(self, name: str) -> None:
        defaults = section(self.tree, "providers", "defaults")
        for key in _DEFAULT_KEYS:
            if defaults.get(key) == name:
                del defaults[key]
        for decision in self._decisions():
            # A decision's only model stays, to be reported: without it, another model would answer.
            if others := [ref for ref in entries(decision, "modelRefs") if ref.get("model") != name]:
                decision["modelRefs"] = others
        groups = section(self.tree, "model_groups")
        for group in map(section, groups.values()):
            members = group.get("models") or ()
            if others := [it for it in members if name not in (it, section(it).get("model"))]:
                group["models"] = others
            if name not in groups and name in (group.get("fallbacks") or ()):
                group["fallbacks"].remove(name)

    def make_default(self, name: str) -> None:
        refuse_exposed_variables({"model": name}, {})
        defaults = self.tree.setdefault("providers", {}).setdefault("defaults", {})
        defaults[next((key for key in _DEFAULT_KEYS if key in defaults), "model")] = name

    def _store_typed_key(self, ref: Tree) -> None:
        if is_literal(ref.get("api_key")):
            key = str(ref.pop("api_key")).strip()
            if not re.fullmatch(r"[!-~]+", key) or HIDDEN in key:
                raise UserError("The key holds a space or a character that is not ASCII. Copy the key alone.")
            backend = resolve_backend({name: ref[name] for name in _ADDRESS_KEYS if name in ref})
            stored = ProviderKey(backend.key_address, key)
            keys, name = read_keys() | self.new_keys, ref.get("api_key_stored")
            # A key that is missing keeps its name, which mends the other models that use it too.
            is_missing = isinstance(name, str) and re.fullmatch(r"[\w.-]+", name) and name not in keys
            name = ref["api_key_stored"] = (
                str(name) if is_missing else name_for(stored, backend.provider, keys)
            )
            ref.pop("api_key_env", None)
            self.new_keys[name] = stored

    def _model(self, name: str) -> Tree:
        for model in entries(section(self.tree, "providers"), "models"):
            if str(model.get("name")) == name:
                found: Tree = model
                return found
        raise UserError(f'The file has no model that is written as "{name[:200]}".')

    def _card(self, model: Tree) -> Tree | None:
        cards = entries(section(self.tree, "routing"), "modelCards")
        return next((card for card in cards if model and card.get("name") == _card_name(model)["name"]), None)

    def _is_in_use(self, card: Tree) -> bool:
        models = entries(section(self.tree, "providers"), "models")
        return any(_card_name(model)["name"] == card.get("name") for model in models)

    def _drop_card_if_unused(self, model: Tree) -> None:
        if (card := self._card(model)) and not self._is_in_use(card):
            self.tree["routing"]["modelCards"].remove(card)

    def _list(self, owner: str, key: str) -> list[Any]:
        items: list[Any] = self.tree.setdefault(owner, {}).setdefault(key, [])
        return items

    def _routings(self) -> list[Tree]:
        return [section(owner, "routing") for owner in (self.tree, *entries(self.tree, "recipes"))]

    def _decisions(self) -> list[Tree]:
        return [each for routing in self._routings() for each in entries(routing, "decisions")]

    def _parts_that_name_models(self) -> list[Any]:
        """Elsewhere, `model` is a provider's own ID or one of the router's small models."""
        tree = self.tree
        return [
            section(tree, "providers", "defaults"),
            section(tree, "evaluation"),
            section(tree, "global", "services", "ratelimit"),
            entries(tree, "listeners"),
            [section(routing, "signals").get("domains") for routing in self._routings()],
            self._decisions(),
            [*section(tree, "model_groups").values()],
        ]


def rename(value: Any, old: str, new: Any, keys: set[str]) -> None:
    """Wherever one of the `keys` has the old name, or lists it."""
    if isinstance(value, list):
        for each in value:
            rename(each, old, new, keys)
    elif isinstance(value, dict):
        for key, each in value.items():
            if key in keys and isinstance(each, list):
                each[:] = [new if item == old else item for item in each]
            elif key in keys and each == old:
                value[key] = new
            if key != "plugins":
                rename(each, old, new, keys)


def _keep_upstream_id(model: Tree, old: Tree) -> None:
    """A backend that is given no ID is asked for the model's name, which a new name must not change."""
    name = str(old["name"])
    if "*" in name or model.get("provider_model_id") or old.get("provider_model_id"):
        return
    ids = section(model, "external_model_ids")
    providers = {str(ref.get("provider", "vllm")) for ref in entries(model, "backend_refs")} - ids.keys()
    if providers and not model.get("catalog"):
        model["provider_model_id"] = name
    elif "local" in providers:  # the catalog has the others' IDs
        model["external_model_ids"] = ids | {"local": name}


def _card_name(model: Tree) -> Tree:
    return {"name": model.get("catalog") or model.get("name")}


def _address(ref: Tree) -> list[Any]:
    return [ref.get(key) for key in _ADDRESS_KEYS]


def _restore_backends(refs: list[Tree], olds: list[Tree]) -> None:
    """Restore hidden secrets, but not for a backend whose address has changed."""
    refs = [ref for ref in refs if HIDDEN in json.dumps(ref)]
    for address in {json.dumps(_address(ref)): _address(ref) for ref in refs}.values():
        here = [ref for ref in refs if _address(ref) == address]
        were_here = [old for old in olds if _address(old) == address and hide_values(old) != old]
        if not were_here:
            raise UserError("This backend's address changed, so type its key and hidden headers again.")
        # By the place that it had, or else by name, and the rest in order.
        for ref in [*here]:
            namesakes = [old for old in were_here if "name" in old and old["name"] == ref.get("name")]
            if isinstance(ref, ListItem):
                namesakes = [old for old in were_here if isinstance(old, ListItem) and old.was == ref.was]
            if len(namesakes) == 1:
                here = [each for each in here if each is not ref]
                were_here.remove(namesakes[0])
                ref |= restored(ref, namesakes[0])
        if here and len(here) != len(were_here):
            raise UserError(
                "Backends at one address cannot be told apart while their keys are hidden. "
                "Give each a name first, or type their keys again."
            )
        for ref, old in zip(here, were_here, strict=False):
            ref |= restored(ref, old)


def replace_item(items: list[Any], old: Tree | None, new: Tree) -> None:
    item = ListItem(new, old.was if isinstance(old, ListItem) else -1)
    if old:
        items[items.index(old)] = item
    else:
        items.append(item)


def restored(new: Any, old: Any) -> Any:
    """`new`, with what `old` has in each place that is hidden."""
    if isinstance(new, dict):
        whole = {name: restored(each, section(old).get(name)) for name, each in new.items()}
        return ListItem(whole, new.was) if isinstance(new, ListItem) else whole
    if isinstance(new, list):
        olds = old if isinstance(old, list) else []
        places = origins(hide_values(olds), new)
        return [restored(it, None if at is None else olds[at]) for it, at in zip(new, places, strict=True)]
    if new == HIDDEN and old is None:
        raise UserError(f"{HIDDEN} stands for a value that the file does not have. Type the value.")
    return old if new == HIDDEN else new
