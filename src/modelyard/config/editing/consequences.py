"""What a valid edit would break for the clients of the config that is running."""

from collections.abc import Collection, Iterator

from modelyard.base.problems import Problem
from modelyard.config.schema.routing.decisions import Decision
from modelyard.config.specs import Config

_MOST_NAMED = 5


def consequences(old: Config, new: Config, local_names: Collection[str]) -> Iterator[Problem]:
    for name in sorted(_unreachable(new) - _unreachable(old)):
        yield Problem(
            "error",
            f'"{name}" is the name that asks for routing, so no client could ask for the model of that name',
            "Give the model another name.",
        )
    default = old.document.providers.defaults.model
    if default and not new.document.providers.defaults.model:
        yield Problem(
            "warning",
            f'"{default}" was the default. With none, requests to auto that no decision takes are refused',
            "Make another model the default.",
        )
    if gone := _names(old) - _names(new):
        yield Problem("warning", f"Clients and keys that name {_listed(gone)} will not find it any more")
    remote = {name for name, model in new.models.items() if all(each.origin for each in model.backends)}
    if covered := {name for name in remote - old.models.keys() if name in local_names}:
        yield Problem(
            "warning",
            f"Requests for the local model {_listed(covered)} will go to the provider model of that name",
            "Give it another name.",
        )
    groups = new.document.model_groups
    if covered := {
        name
        for name in groups.keys() - old.document.model_groups.keys()
        if name in local_names and all(each.model != name for each in groups[name].models)
    }:
        yield Problem(
            "warning",
            f"Requests for the local model {_listed(covered)} will go to the group of that name",
            "Give the group another name, or list the model in it.",
        )
    if moved := {name for name in old.models.keys() & new.models.keys() if _is_other_model(name, old, new)}:
        yield Problem("warning", f"The provider will be asked for another model ID for {_listed(moved)}")
    if opened := _no_longer_private(old, new):
        yield Problem("warning", f"What {_listed(opened)} kept private may go to any model")
    if stuck := _without_private_model(new) - _without_private_model(old):
        yield Problem(
            "warning",
            f"No model of {_listed(stuck)} is private, so every request that it takes is refused",
            "Add a local model, or one that is marked as private.",
        )


def _unreachable(config: Config) -> set[str]:
    document = config.document
    has_routing = document.routing.decisions or document.providers.defaults.model
    return config.models.keys() & document.global_.router.auto_names if has_routing else set()


def _names(config: Config) -> set[str]:
    return {*config.models, *(name for each in config.document.entrypoints for name in each.model_names)}


def _is_other_model(name: str, old: Config, new: Config) -> bool:
    before, after = ({each.model for each in config.models[name].backends} for config in (old, new))
    return bool(before and after - before)


def _private_decisions(config: Config) -> list[Decision]:
    routings = [config.document.routing, *(each.routing for each in config.document.recipes)]
    return [each for routing in routings for each in routing.decisions if each.private_only]


def _no_longer_private(old: Config, new: Config) -> set[str]:
    """One that lives on with the same rules was only renamed."""
    kept = _private_decisions(new)
    return {
        each.name
        for each in _private_decisions(old)
        if not any(it.name == each.name or it.rules == each.rules for it in kept)
    }


def _without_private_model(config: Config) -> set[str]:
    def is_public(name: str) -> bool:
        model = config.models.get(name)
        return model is not None and not model.is_private and all(it.origin for it in model.backends)

    return {
        each.name
        for each in _private_decisions(config)
        if each.model_refs and all(is_public(ref.model) for ref in each.model_refs)
    }


def _listed(names: set[str]) -> str:
    more = f" or {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return " or ".join(f'"{name}"' for name in sorted(names)[:_MOST_NAMED]) + more
