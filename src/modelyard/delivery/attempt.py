"""One try at one replica: prepare, lease, send, and relay what comes back.

Invariants:
- The request is prepared before the lease is asked for, so a call that cannot be put loads no model.
- However the attempt ends, cancellation included, the reply and the lease are released once, and the
  trace has the usage, reported or estimated.
- The backend is released before the client is sent its last bytes, so a slow reader cannot hold it.
- The client is sent nothing until there is output or a keep-alive is due. Until then a failure can
  be retried. `ClientSide.started_by` says when that has ended.
"""

import asyncio
import math

from modelyard.delivery.backend import Backend, Contract, Lease
from modelyard.delivery.charging import charge
from modelyard.delivery.failure import AttemptFailed, Cause, no_response
from modelyard.delivery.http.reply import BackendReply
from modelyard.delivery.http.request import OutgoingRequest
from modelyard.delivery.model import Model
from modelyard.delivery.plan import Candidate
from modelyard.delivery.preparing.large_bodies import LARGEST_INLINE
from modelyard.delivery.preparing.prepare import hide_credentials, prepare
from modelyard.delivery.replicas.replica import Replica
from modelyard.delivery.replies.client import ClientSide
from modelyard.delivery.replies.stream import Stream
from modelyard.delivery.replies.whole_reply import fold, read_error, read_whole
from modelyard.delivery.timing.deadlines import NEVER, Timeouts
from modelyard.delivery.timing.watchdog import Watchdog
from modelyard.delivery.transfer import Transfer
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError, unreadable_reply
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.streams.folding import refuses_streams

_HEADERS_KEPT_WITH_ERRORS = (b"retry-after", b"retry-after-ms", b"x-should-retry")


class StreamRefused(Exception):
    """The backend will not stream a call whose client did not ask it to. The next attempt will not ask."""


async def attempt(
    client: ClientSide,
    candidate: Candidate,
    replica: Replica,
    timeouts: Timeouts,
    is_last: bool,
    loop: asyncio.AbstractEventLoop,
    lease: Lease | None = None,
) -> None:
    """Raises AttemptFailed if the backend fails, and GatewayError if the call cannot be put to it.

    A `lease` is used in place of the backend's own.
    """
    call, model, backend, began = client.call, candidate.model, replica.backend, loop.time()
    trace = call.trace
    trace.model, trace.backend = candidate.matched_name or model.name, backend.name
    try:
        contract = backend.contract(call)
    except GatewayError as error:
        # A 5xx here is the backend's failure, such as a model whose file is gone.
        raise (error if error.status < 500 else AttemptFailed(Cause.STATUS, error)) from None
    if call.dialect.translates_slowly or len(call.raw) > LARGEST_INLINE:
        exchange = await asyncio.to_thread(prepare, call, candidate, replica, contract)
    else:
        exchange = prepare(call, candidate, replica, contract)
    target = contract.paths[exchange.dialect.name] or exchange.request_target or call.target
    body = exchange.raw if exchange.body is None else exchange.body.encode
    request = OutgoingRequest(call.method, target, exchange.headers, body, timeouts.policy.connect_timeout)
    transfer = Transfer(exchange, request)
    if call.stream:
        transfer.stream = Stream(client, model, exchange, is_last=is_last, is_local=backend.is_local)
    elif timeouts.to_respond is not NEVER or exchange.applies_stops:
        _ask_for_a_stream(transfer, client, model, backend, contract, timeouts)

    watchdog = Watchdog(transfer, backend, timeouts, began, model.first_checks)
    watchdog.start(loop)
    rest = None
    try:
        lease = lease or await backend.lease(call)
        trace.lease_seconds += loop.time() - began
        status, media_type, rest = await _send_and_read(transfer, lease, client, model)
    except asyncio.CancelledError:
        if watchdog.expiry is None or watchdog.task.uncancel():
            raise
        raise watchdog.expiry from None
    except GatewayError as error:
        raise _as_failure(error, transfer, client, model, contract) from error
    finally:
        was_cancelled = rest is None and (watchdog.expiry is not None or watchdog.task.cancelling() > 0)
        watchdog.stop()
        if transfer.stream is not None:
            await transfer.stream.stop_keep_alives()
        trace.usage = exchange.usage
        if rest is None or trace.usage is None or exchange.abandoned_tokens:
            transfer.estimate_usage(call, rest, was_cancelled=was_cancelled)
        if model.pricing is not None or (trace.usage is not None and trace.usage.billing is not None):
            _charge(transfer, call, candidate, backend)

    transfer.note_speed(trace, model.speed, loop.time())
    if client.started_by is None:
        await client.send(model, exchange, status, media_type, rest)
    else:
        await client.sink.end(rest)


def _charge(transfer: Transfer, call: Call, candidate: Candidate, backend: Backend) -> None:
    """A local replica of a hosted model costs only what the document says."""
    pricing = candidate.model.pricing
    if not backend.is_local or (pricing is not None and pricing.written):
        charge(call, pricing, candidate.lora or call.model or "", was_served=transfer.was_served)


def _ask_for_a_stream(
    transfer: Transfer,
    client: ClientSide,
    model: Model,
    backend: Backend,
    contract: Contract,
    timeouts: Timeouts,
) -> None:
    """Fallback's timeouts wait for a response to start, which a whole reply does only as it ends.

    And only a stream can be hung up on at a stop sequence.
    """
    exchange = transfer.exchange
    is_timed = timeouts.to_respond is not NEVER and timeouts.of_fallback(backend).at != math.inf
    if not (is_timed or exchange.applies_stops):
        return
    if exchange.body is not None and exchange.check_reply is None and client.unstreamable is not model:
        transfer.folder = exchange.dialect.open_folder(exchange.body, contract.traits)
    if (folder := transfer.folder) is None:
        client.unstreamable = model
        if is_timed:
            timeouts.expect_silence()
    else:
        transfer.request.body = lambda: folder.request.encode()


async def _send_and_read(
    transfer: Transfer, lease: Lease, client: ClientSide, model: Model
) -> tuple[int, bytes, bytes]:
    """The reply's status and media type, and all of it that the client has yet to be sent."""
    exchange = transfer.exchange
    try:
        reply = transfer.reply = await lease.send(transfer.request, exchange, client.call.trace)
        status, media_type = reply.status, reply.headers.get(b"content-type", b"")
        if status >= 400:
            raise await read_error(reply)
        if status >= 300 or b"content-encoding" in reply.headers:
            _check_readable(reply)
        if not reply.is_complete and exchange.starts_flowing(reply.headers):
            transfer.stream = Stream(client, model, exchange, is_last=True, is_local=False)
        if transfer.stream is not None and not media_type.startswith(b"application/json"):
            return status, media_type, await transfer.stream.relay(reply)
        if transfer.folder is not None:
            media_type, data = b"application/json", await fold(reply, transfer.folder, exchange)
        else:
            data = reply.take() if reply.is_complete else await read_whole(reply)
        if len(data) > LARGEST_INLINE:
            return status, *await asyncio.to_thread(_for_the_client, exchange, media_type, data)
        return status, *_for_the_client(exchange, media_type, data)
    except AttemptFailed as failure:
        if failure.cause is not Cause.STATUS and (reason := await lease.explain_loss()):
            explained = no_response(failure.cause, reason)
            explained.met_a_hung_engine = lease.has_hung()
            raise explained from failure
        raise
    finally:
        if transfer.reply is not None:
            transfer.reply.release()
        lease.release()


def _check_readable(reply: BackendReply) -> None:
    if reply.status >= 300:
        place = reply.headers.get(b"location", b"nowhere").partition(b"?")[0][:200]
        raise unreadable_reply(f"it redirects to {place.decode(errors='replace')}. Correct its address")
    if reply.headers[b"content-encoding"] not in (b"", b"identity"):
        raise unreadable_reply("it is compressed, which was not asked for")


def _for_the_client(exchange: Exchange, media_type: bytes, data: bytes) -> tuple[bytes, bytes]:
    if exchange.check_reply is not None:
        exchange.check_reply(data)
    return exchange.whole_reply(media_type, data)


def _as_failure(
    error: GatewayError, transfer: Transfer, client: ClientSide, model: Model, contract: Contract
) -> AttemptFailed | StreamRefused:
    if transfer.folder is not None and not transfer.folder.events and refuses_streams(error):
        client.unstreamable = model
        return StreamRefused()
    hide_credentials(error, contract.secret, transfer.exchange.headers)
    if transfer.reply is None:
        # The lease was refused: a full queue, or a load that was cancelled or failed.
        is_our_refusal = error.code in ("queue_full", "load_cancelled")
        return AttemptFailed(Cause.OVERLOADED if is_our_refusal else Cause.STATUS, error)
    headers = transfer.reply.headers
    error.headers += [(name, headers[name]) for name in _HEADERS_KEPT_WITH_ERRORS if name in headers]
    return AttemptFailed(Cause.STATUS, error, headers)
