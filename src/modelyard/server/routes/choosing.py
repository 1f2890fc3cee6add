"""Which model a call means, for routes that must know before it is delivered, or that never deliver it."""

from modelyard.delivery.model import Model
from modelyard.delivery.plan import Candidate
from modelyard.gateway.loading import load_for
from modelyard.protocols.call import Call
from modelyard.protocols.errors import invalid_request
from modelyard.routing.router import model_not_found
from modelyard.server.route import HttpRequest
from modelyard.server.routes.models import visible_models


def drop_decoration(incoming: HttpRequest, call: Call, prefix: str = "", suffix: str = "") -> None:
    """Strip the prefix or suffix that a client adds to names, unless it is part of this model's name."""
    snapshot, name = incoming.gateway.snapshot, call.model
    bare = name and name.removeprefix(prefix).removesuffix(suffix)
    if not name or not bare or bare == name:
        return

    routed = snapshot.router.routed_names()
    as_written, stripped = (snapshot.models.find(each, call.dialect.task) for each in (name, bare))
    if as_written is not None and "*" in as_written.name:
        # A pattern takes any spelling, so a provider's must not win over one's own model.
        is_added = bare in routed or (stripped is not None and "*" not in stripped.name)
    else:
        is_added = as_written is None or (stripped is not None and stripped.name == as_written.name)
    if is_added and name not in routed:
        call.model = bare


def name_model(incoming: HttpRequest, call: Call) -> None:
    """Kobold's and llama.cpp's clients name no model, since those servers have only one."""
    if call.model is not None:
        return
    snapshot = incoming.gateway.snapshot
    active = snapshot.models.find_unnamed(call)
    document = snapshot.config.document
    # Where there are decisions they choose, since naming the default model would go round their guards.
    routed = [name for name in snapshot.router.routed_names() if name in document.global_.router.auto_names]
    defaults = [*routed, document.providers.defaults.model] if call.dialect.task == "text" else []
    for name in (active and active.name, *defaults):
        if name and call.caller.may_use(name):
            call.model = name
            return
    models = dict(visible_models(incoming, call.dialect.task))
    names = [name for name, model in models.items() if model] or list(models)
    call.model = names[0] if len(names) == 1 else None


def chosen_model(incoming: HttpRequest, call: Call) -> Model | None:
    """The model that the call names or implies. None for a name that is routed, which has no one model."""
    name_model(incoming, call)
    if call.model is None:
        remedy = 'Run "modelyard load MODEL", set providers.defaults.model, or name one in "model".'
        message = f"No model is named, and none has been used yet. {remedy}"
        raise invalid_request(message, "model", "model_required")
    allowed = call.caller.allowed_models
    if allowed is not None and call.model not in allowed:
        raise model_not_found(call.model, allowed, call.dialect.task)
    target = incoming.gateway.snapshot.router.resolve(call)
    return target.model if isinstance(target, Candidate) else None


async def load_chosen_model(incoming: HttpRequest, call: Call) -> None:
    """A load costs at least what a request does, so it counts as one."""
    model = chosen_model(incoming, call)
    await incoming.gateway.snapshot.limiter.admit(call)
    await load_for(model, call)


def model_if_any(incoming: HttpRequest, call: Call) -> Model | None:
    """As `chosen_model`, but gives None where that would refuse a call that names no model."""
    name_model(incoming, call)
    return None if call.model is None else chosen_model(incoming, call)
