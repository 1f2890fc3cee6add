"""Turns a call into the bytes that one backend is sent: its dialect, name, key and reasoning."""

from modelyard.delivery.backend import Contract
from modelyard.delivery.plan import Candidate
from modelyard.delivery.preparing.client_headers import CREDENTIAL
from modelyard.delivery.replicas.replica import Replica
from modelyard.protocols.backend_dialects import BACKEND_DIALECTS
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.quirks.target import Target

_SHORTEST_CREDENTIAL = 8


def prepare(call: Call, candidate: Candidate, replica: Replica, contract: Contract) -> Exchange:
    name = candidate.lora or contract.model or call.model or ""
    if candidate.trim is not None:
        call = candidate.trim(call)
    target = Target(name, contract.paths, contract.traits, BACKEND_DIALECTS, contract.traits.profile(name))
    exchange = call.dialect.open_exchange(call, target)
    exchange.headers = headers = {}
    for header in filter(contract.forwards, call.headers):
        headers[header] = call.headers[header]
    headers[b"content-type"] = exchange.media_type
    if call.request_id:
        headers[b"x-request-id"] = call.request_id
    headers.update(contract.headers)
    if exchange.dialect_headers:
        headers.update(exchange.dialect_headers)
    if call.stream and contract.takes_stream_options:
        exchange.ask_for_usage()
    # From the least specific to the most, so an alias overrides its engine, and a decision overrides both.
    if contract.parameters is not None:
        contract.parameters.apply(call, exchange)
    if candidate.model.parameters is not None:
        candidate.model.parameters.apply(call, exchange)
    for edit in candidate.edits:
        edit(exchange)
    if candidate.ref is not None and replica.reasoning is not None:
        replica.reasoning.apply(candidate.ref, call, exchange)
    for edit in contract.edits:
        edit(exchange)
    exchange.fit()
    return exchange


def hide_credentials(error: GatewayError, key: str | None, sent: dict[bytes, bytes]) -> None:
    """Providers and proxies quote the headers that they refuse."""
    values = b" ".join(value for name, value in sent.items() if CREDENTIAL.search(name))
    parts = values.replace(b"Signature=", b" ").decode(errors="replace").split()  # AWS's is one of several
    words = [word for word in parts if len(word) >= _SHORTEST_CREDENTIAL]
    for secret in sorted(filter(None, [key, *words]), key=len, reverse=True):
        for field in ("message", "code", "param", "kind"):
            if text := getattr(error, field):
                setattr(error, field, text.replace(secret, "[hidden]"))
