"""The `x-vsr-*` headers that say how a request was routed."""

from modelyard.delivery.model import header_value
from modelyard.protocols.editing.edits import PrependSystem
from modelyard.protocols.errors import Headers
from modelyard.routing.outcome import RoutingOutcome

_PLURALS = {
    "keyword": "keywords",
    "embedding": "embeddings",
    "domain": "domains",
    "projection": "projections",
}


def routing_headers(routing: RoutingOutcome, config_version: int, seconds: float) -> Headers:
    headers = [
        *routing.recipe.headers,
        (b"x-vsr-config-version", b"%d" % config_version),
        (b"x-vsr-routing-latency-ms", b"%.3f" % (seconds * 1000)),
    ]
    if routing.decision:
        headers += routing.decision.headers
    if routing.confidence:
        headers.append((b"x-vsr-selected-confidence", b"%.4f" % routing.confidence.value))
    if routing.unknown_policies:
        applied = ",".join(f"{name}={policy}" for name, policy in routing.unknown_policies.items())
        headers.append((b"x-vsr-applied-unknown-policy", header_value(applied)))
    return headers


async def debug_headers(routing: RoutingOutcome) -> Headers:
    evaluation = routing.evaluation
    await evaluation.read_all()
    headers = [(b"x-vsr-context-token-count", b"%d" % evaluation.view.input_tokens)]
    for kind in (*evaluation.readings, "projection"):
        if matched := evaluation.matched(kind):
            name = _PLURALS.get(kind, kind).replace("_", "-")
            headers.append((f"x-vsr-matched-{name}".encode(), header_value(",".join(sorted(matched)))))
            if kind == "domain":
                headers.append(
                    (b"x-vsr-selected-category", header_value(max(matched, key=matched.__getitem__)))
                )
    if routing.candidates and routing.decision:
        injects = any(isinstance(each, PrependSystem) for each in routing.candidates[0].edits)
        headers.append((b"x-vsr-injected-system-prompt", b"true" if injects else b"false"))
    if routing.candidates and (ref := routing.candidates[0].ref):
        asked = None if ref.sets_reasoning else evaluation.view.call.request.thinking
        is_on = asked.mode != "disabled" if asked else ref.use_reasoning
        headers.append((b"x-vsr-selected-reasoning", b"on" if is_on else b"off"))
    return headers
