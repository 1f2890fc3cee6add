"""Which requests a worker may serve itself, without the answer depending on who took the connection."""

from dataclasses import replace

from modelyard.config.schema.cluster import Cluster
from modelyard.config.schema.routing.recipes import DefaultRouting
from modelyard.config.specs import Config, ModelSpec
from modelyard.gateway.gateway import Gateway
from modelyard.routing.names import ModelNames
from modelyard.server.workers.channel import Assignment


def assign(gateway: Gateway) -> tuple[Assignment, str | None]:
    """From the owner's running gateway. Also a note, if the owner is left with work that could be spread."""
    config = gateway.snapshot.config
    document = config.document
    if gateway.snapshot.limiter.rules and document.global_.stores.valkey is None:
        note = "One process serves every request, to keep the rate limits. Set global.stores.valkey.url."
        return Assignment(config, frozenset(), False, False), note
    routed = {*document.global_.router.auto_names}
    routed.update(name for entrypoint in document.entrypoints for name in entrypoint.model_names)
    remote = {name for name, spec in config.models.items() if _is_remote(spec)}
    limited = {each.name for each in document.providers.models if each.limits}
    if document.global_.stores.valkey is not None:
        limited.clear()  # the workers count together
    reason = _why_only_the_owner_routes(gateway, limited)
    names = remote - routed if reason else remote.union(gateway.snapshot.router.routed_names())
    names -= limited - routed
    if reason and any(decision.private_only for decision in document.routing.decisions):
        names.clear()  # a private decision also binds a request that names its model
    # A local model may come at any time, and its name goes before a pattern.
    exact = frozenset(name for name in names if "*" not in name)
    assignment = Assignment(config, exact, not reason, document.global_.stores.valkey is not None)
    is_worth_saying = reason and any(gateway.snapshot.router.routed_names())
    return assignment, f"One process serves all routed requests, {reason}." if is_worth_saying else None


def workers_part(assignment: Assignment) -> Config:
    """The config without what only the owner runs."""
    config = assignment.config
    left_out: dict[str, object] = {"cluster": Cluster()}
    if not assignment.routes:
        left_out |= {"routing": DefaultRouting(), "recipes": (), "entrypoints": ()}
    models = {name: spec for name, spec in config.models.items() if _is_remote(spec)}
    return replace(config, document=config.document.model_copy(update=left_out), models=models)


def _is_remote(spec: ModelSpec) -> bool:
    return all(backend.origin is not None for backend in spec.backends)


def _why_only_the_owner_routes(gateway: Gateway, limited: set[str]) -> str | None:
    config, catalog = gateway.snapshot.config, gateway.yard.catalog
    document = config.document
    local = {*catalog.names, *catalog.invalid}
    for name, spec in config.models.items():
        if not _is_remote(spec):
            local |= {name, *spec.card.loras}
    if document.cluster.role == "master" or local & config.named_models:
        return "since it knows which local models are loaded"
    names = ModelNames(config, gateway.snapshot.models)
    if any((found := names.find(name)) and found.model.name in limited for name in config.named_models):
        return "to keep the models' own limits. Set global.stores.valkey.url"
    for recipe in gateway.snapshot.router.recipes.values():
        for decision in recipe.decisions:
            if state := decision.plugins.unshared_state:
                return f"since it holds {state[0]}"
            if (settings := decision.settings.algorithm.multi_factor) and settings.slo.max_inflight:
                return "since it counts the requests in flight for max_inflight"
    return None
