"""Whether a model can serve a request.

`qualify` is the only judge. It filters a decision's candidates before selection, checks a model that was
named directly or by default, and so also bounds fallback, which sees only those that passed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from modelyard.accounting.prices import uncountable, why_uncountable
from modelyard.base.task import Task
from modelyard.config.resolve.capabilities import TASK_CAPABILITIES
from modelyard.delivery.backend import Backend
from modelyard.delivery.model import Model
from modelyard.delivery.plan import Candidate
from modelyard.protocols.call import Call
from modelyard.protocols.conversation import Conversation
from modelyard.protocols.editing.edits import CapOutput, LimitOutput, RequestEdit, edited
from modelyard.protocols.errors import ContextOverflow, GatewayError
from modelyard.routing.signals.view import View

# With no other candidate to turn to, only a prompt that is clearly too long is refused on an estimate.
_BENEFIT_OF_THE_DOUBT = 0.75
_LEAST_USEFUL_OUTPUT = 16
# What a card must declare for a route that holds no conversation. Any one of the names will do.
_OF_TASK: dict[Task, tuple[str, ...]] = {
    "image": ("image_generation", "image_output"),
    "speech": ("audio_output",),
    "music": ("audio_output",),
    "transcription": ("audio_input",),
}


@dataclass(frozen=True, slots=True)
class Demands:
    declared_capabilities: bool = False
    known_limits: bool = False
    is_only_choice: bool = False
    edits: tuple[RequestEdit, ...] = ()  # the plugins', which the judged request already has


@dataclass(frozen=True, slots=True)
class Objection:
    kind: Literal["missing", "private", "price", "capability", "limits", "output", "context"]
    reason: str  # completes a sentence that starts with the model's name
    sizes: tuple[int, int, int] = (0, 0, 0)  # of the prompt, the window and the output


def is_local(model: Model) -> bool:
    return bool(model.replicas) and all(replica.backend.is_local for replica in model.replicas)


def qualify(candidate: Candidate, view: View, demands: Demands) -> Objection | None:
    """None if the candidate can serve the request. It is given the edits, and any cap that makes it fit."""
    model, call = candidate.model, view.call
    if edits := demands.edits:
        limits = _window(model, demands), model.card.max_output_tokens
        candidate.edits = (*(edit.for_model(*limits) for edit in edits), *candidate.edits)
        if early := [edit for edit in edits if edit.precedes_translation]:
            candidate.trim = partial(edited, early)
    is_private = call.caller.private_only and not demands.is_only_choice  # delivery refuses a named model
    backends = [it.backend for it in model.replicas if it.backend.is_private or not is_private]
    if is_private and not backends:
        return Objection("private", "is not private")
    if call.caller.budgets and (reason := why_uncountable(candidate, call)):
        return Objection("price", reason)
    if not isinstance(call.dialect, Conversation) and (objection := task_objection(model, call, demands)):
        return objection
    if objection := _capability_objection(model, backends, view, demands):
        return objection
    return _fit(candidate, view, demands) if isinstance(call.dialect, Conversation) else None


def _capability_objection(
    model: Model, backends: Sequence[Backend], view: View, demands: Demands
) -> Objection | None:
    call, lacking = view.call, _undeclared(model.card.capabilities, view, demands)
    unspoken: list[str] = []
    for backend in backends:
        try:
            contract = backend.contract(call)
            is_relayed = call.dialect.name in contract.paths
            unspoken = [] if is_relayed else call.dialect.inexpressible(call, contract.target())
        except GatewayError as error:
            if demands.is_only_choice:
                break  # delivery reports it, with its own status
            if backend is backends[-1]:
                return Objection("missing", f"cannot be used ({error.message.rstrip('.')})")
        else:
            if not unspoken:
                break
    if lacking or unspoken:
        return Objection("capability", f"lacks {', '.join(sorted({*lacking, *unspoken}))[:300]}")
    return None


def task_objection(model: Model, call: Call, demands: Demands) -> Objection | None:
    """The part of `qualify` that the route alone decides, so the body need not be read."""
    names, declared = _OF_TASK.get(call.dialect.task), model.card.capabilities
    if not names or call.method != "POST" or not (declared or demands.declared_capabilities):
        return None
    # A .kcpps may hold a voice or a transcriber beside the model that the card describes. Its backend judges.
    if declared.intersection(names) or any(replica.backend.is_local for replica in model.replicas):
        return None
    return Objection("capability", f"lacks {names[0]}")


def _undeclared(declared: frozenset[str], view: View, demands: Demands) -> set[str]:
    if not (declared or demands.declared_capabilities):
        return set()
    needed = _needed(view)
    return (needed if demands.declared_capabilities else needed & TASK_CAPABILITIES) - declared


def _needed(view: View) -> set[str]:
    """What only a card can promise. Samplers, streaming and the like are for the protocol to carry."""
    request, parts = view.call.request, view.parts_by_kind
    needed = {f"{kind}_input" for kind in ("image", "audio", "video", "file") if kind in parts}
    needed.update(f"{kind}_output" for kind in request.output_modalities if kind != "text")
    if "text" in parts:
        needed.add("text")
    if request.generates_images:
        needed.add("image_generation")
    if request.tools or "tool_call" in parts or "tool_result" in parts:
        needed.add("tools")
    if request.output_format:
        needed.add("structured_json")
    if request.thinking and request.thinking.mode != "disabled" and request.thinking.effort != "none":
        needed.add("reasoning")
    return needed


def _window(model: Model, demands: Demands) -> int | None:
    return model.card.context_window if demands.known_limits else model.card.stated_window


def outgrows_listed_window(model: Model, view: View) -> bool:
    window = model.card.listed_window
    # A token takes at least a byte, so most requests need not be read.
    if not window or len(view.call.raw) <= window or not isinstance(view.call.dialect, Conversation):
        return False
    return view.input_tokens > window


def _fit(candidate: Candidate, view: View, demands: Demands) -> Objection | None:
    card = candidate.model.card
    ceiling = candidate.ref.max_completion_tokens if candidate.ref else None
    if not (card.context_window or card.max_output_tokens or ceiling or demands.known_limits):
        return None
    asked, window = view.call.request.max_output_tokens, _window(candidate.model, demands)
    needs_no_cap = not (ceiling or demands.known_limits) and (asked or 0) <= (
        card.max_output_tokens or math.inf
    )
    if needs_no_cap and (not window or view.input_tokens + (asked or 0) <= window):
        return None
    return _fit_tightly(candidate, view, demands, ceiling)


def _fit_tightly(candidate: Candidate, view: View, demands: Demands, ceiling: int | None) -> Objection | None:
    card, asked, local = candidate.model.card, view.call.request.max_output_tokens, is_local(candidate.model)
    output = min(filter(None, (asked, ceiling)), default=0)
    if demands.known_limits:
        if not card.context_window or not (local or card.max_output_tokens):
            return Objection("limits", "has no card with context_window_size and max_output_tokens")
        if not (output or any(isinstance(edit, LimitOutput) for edit in demands.edits)):
            return Objection("limits", "needs the request to set max_tokens")
        if not local and output > (card.max_output_tokens or 0):
            return Objection("output", f"writes at most {card.max_output_tokens} tokens, not {output}")
    output = min(output, card.max_output_tokens or output)
    # An engine that is handed a finished prompt makes room by itself, as its clients expect.
    is_engines_business = local and demands.is_only_choice and view.call.request.is_raw_prompt
    if (window := _window(candidate.model, demands)) and not is_engines_business:
        prompt = view.input_tokens
        room = window - (round(prompt * _BENEFIT_OF_THE_DOUBT) if demands.is_only_choice else prompt)
        if room < (min(output, _LEAST_USEFUL_OUTPUT) if local else output):
            reason = f"holds {window} tokens, and this request takes about {prompt + output}"
            return Objection("context", reason, (prompt, window, output))
        output = min(output, room)
    if output and output != asked:
        candidate.edits += (CapOutput(output),)
    return None


def refusal(objections: Sequence[tuple[str, Objection]]) -> GatewayError:
    """Why none of these models can serve, as the error that the client can best act on."""
    reasons = "; ".join(f'"{name[:200]}" {objection.reason}' for name, objection in objections)
    message, kinds = f"No model can serve this request: {reasons}.", {it.kind for _, it in objections}
    if "context" in kinds:
        prompt, window, output = max((it.sizes for _, it in objections), key=lambda sizes: sizes[1])
        return ContextOverflow(f"{message} Shorten it, or lower max_tokens.", prompt, window, output or None)
    if "output" in kinds:
        return GatewayError(400, "max_output_tokens_exceeded", f"{message} Lower max_tokens.")
    if "capability" in kinds:
        remedy = "Leave that out, or choose a model whose API and card both have it."
        return GatewayError(400, "unsupported_capability", f"{message} {remedy}")
    if unpriced := next(((name, it.reason) for name, it in objections if it.kind == "price"), None):
        return uncountable(*unpriced)
    if kinds == {"private"}:
        return GatewayError(403, "private_only", f"{message} It may go to private models only.")
    return GatewayError(503, "no_eligible_model", message)
