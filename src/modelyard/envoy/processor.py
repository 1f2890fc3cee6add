"""The ext_proc service. Envoy opens one gRPC stream for each request, which is admitted as usual."""

import asyncio
import contextlib
import hmac
import logging
from functools import lru_cache
from typing import Any

import grpc

from modelyard.base.hosts import bracketed
from modelyard.base.problems import UserError
from modelyard.config.origin import Origin
from modelyard.config.specs import ModelSpec
from modelyard.envoy import messages
from modelyard.envoy.aborts import Cancellation, Cuts
from modelyard.envoy.rendering import Layout
from modelyard.envoy.replies import Tickets
from modelyard.envoy.return_path import ReturnPath
from modelyard.envoy.upstream import Upstream
from modelyard.envoy.wiring import (
    PEER,
    REPLY_DETAILS,
    ROUTE_NAME,
    TICKET_HEADER,
    TOKEN_HEADER,
    TOKEN_VARIABLE,
)
from modelyard.protocols.errors import JSON_HEADER, GatewayError
from modelyard.protocols.openai.chat.dialect import CHAT
from modelyard.server.door import Door
from modelyard.server.http.body_memory import SMALL_BODY, Room, no_room
from modelyard.server.route import HttpRequest

log = logging.getLogger(__name__)

_SECONDS_TO_DECIDE = 60  # well inside the filter's message_timeout
_SERVER_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.so_reuseport", 0),
    ("grpc.enable_channelz", 0),
    ("grpc.minimal_stack", 1),
    ("grpc.http2.bdp_probe", 0),
    # By default a burst of more than 1,000 new streams is cancelled.
    ("grpc.server.max_pending_requests", 1_000_000),
    ("grpc.server.max_pending_requests_hard_limit", 1_000_000),
)
_TICKET = TICKET_HEADER.encode()
_RENDER_AGAIN = "Give Envoy what `modelyard config envoy` prints for this document."


class Processor:
    layout: Layout

    def __init__(self, doors: dict[str, Door], token: str | None) -> None:
        self.tickets = Tickets()
        self.cuts = Cuts()
        self.answering: set[asyncio.Task[None]] = set()
        self._doors = doors
        self._token = token

    async def listen(self, address: Origin) -> grpc.aio.Server:
        server = grpc.aio.server(options=_SERVER_OPTIONS)
        for service, name, handler, kind in (
            (messages.SERVICE, "Process", self._process, messages.ProcessingRequest),
            (messages.LOG_SERVICE, "StreamAccessLogs", self._follow_log, messages.AccessLogs),
        ):
            method: Any = grpc.stream_stream_rpc_method_handler(handler, kind.FromString)
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, {name: method})])
        host = bracketed(address.host)
        target = f"unix:{address.host}" if address.is_unix_socket else f"{host}:{address.port}"
        try:
            server.add_insecure_port(target)
        except RuntimeError:
            raise UserError(f"Cannot listen on {target}. Choose another --extproc-address.") from None
        await server.start()
        return server

    async def _check_token(self, stream: Any) -> None:
        if self._token is not None:
            shown = dict(stream.invocation_metadata()).get(TOKEN_HEADER, "")
            if not hmac.compare_digest(shown.encode(), self._token.encode()):
                await _refuse_stream(
                    stream, f"Envoy's {TOKEN_VARIABLE} is not this gateway's. Set both alike."
                )

    async def _follow_log(self, _: object, stream: Any) -> None:
        await self._check_token(stream)
        await self.cuts.follow(stream)

    async def _process(self, _: object, stream: Any) -> None:
        await self._check_token(stream)
        if (first := await stream.read()) is grpc.aio.EOF:
            return
        if error := _refusal_in(first):
            await stream.write(messages.whole_reply(error.status, [JSON_HEADER], CHAT.error_body(error)))
            return
        headers, facts = messages.headers_of(first.request_headers), messages.attributes_of(first)
        listener, _, version = facts.get(ROUTE_NAME, "").partition(" ")
        is_ours = first.protocol_config.response_body_mode == messages.FULL_DUPLEX_STREAMED
        if not (is_ours and _TICKET in headers and listener in self._doors and PEER in facts):
            await _refuse_stream(stream, f"Envoy's listener or filter is not this gateway's. {_RENDER_AGAIN}")
        incoming = _admit(self._doors[listener], facts[PEER], headers)
        with contextlib.ExitStack() as held:
            room = held.enter_context(Room(self._doors[listener].bodies))
            length = int(headers.get(b"content-length", 0))
            if incoming.refusal is None and length > SMALL_BODY and not await room.wait_for(length):
                incoming.refusal = no_room()
            if incoming.refusal is not None or first.request_headers.end_of_stream:
                await self._answer(stream, incoming, headers, b"", {}, held.pop_all())
            elif (body := await _read_body(stream, incoming, room)) is not None:
                carried = self.layout.carried if version == self.layout.version else {}
                await self._answer(stream, incoming, headers, body, carried, held.pop_all())

    async def _answer(
        self,
        stream: Any,
        incoming: HttpRequest,
        headers: dict[bytes, bytes],
        body: bytes,
        carried: dict[str, ModelSpec],
        held: contextlib.ExitStack,
    ) -> None:
        """Returning with no verdict sent hands the request over, so the answer has a task of its own."""
        return_path, loop = ReturnPath(stream.write, incoming.reply_headers), asyncio.get_running_loop()
        upstream = incoming.proxy = Upstream(return_path, headers, carried)
        task = loop.create_task(incoming.answer(body, return_path))
        self.answering.add(task)
        task.add_done_callback(self.answering.discard)
        task.add_done_callback(lambda _: held.close())
        decision_timer = loop.call_later(_SECONDS_TO_DECIDE, return_path.hand_over)
        cancellation, is_handed_over = Cancellation(task, return_path, upstream), False
        try:
            if is_handed_over := await return_path.is_handed_over:
                self.tickets.issue(headers[_TICKET], return_path, task)
            else:
                self.cuts.watch(headers[_TICKET].decode(), cancellation)
                await _read_response(stream, upstream, return_path)
        finally:
            decision_timer.cancel()
            if not is_handed_over:
                cancellation.on_closed()


def _admit(door: Door, address: str, received: dict[bytes, bytes]) -> HttpRequest:
    headers = {name: value for name, value in received.items() if not name.startswith(b":")}
    headers[b"host"] = received.get(b":authority", b"")
    del headers[_TICKET]
    peer = address.rpartition(":")[0].strip("[]")
    target = received.get(b":path", b"").decode(errors="replace")
    incoming = door.admit(peer, received[b":method"].decode(), target, headers)
    if int(headers.get(b"content-length", 0)) > incoming.largest_body:
        incoming.refuse_size()
    return incoming


async def _read_body(stream: Any, incoming: HttpRequest, room: Room) -> bytes | None:
    """None if the client left."""
    await stream.write(messages.SEND_THE_BODY)
    if (message := await stream.read()) is grpc.aio.EOF:
        return None
    body: bytes = message.request_body.body
    error = _refusal_in(message)
    if len(body) > incoming.largest_body or (error and error.status == 413):
        incoming.refuse_size()
    incoming.refusal = incoming.refusal or error
    if incoming.refusal is None and len(body) > SMALL_BODY and not room.grow_to(len(body)):
        incoming.refusal = no_room()  # it gave no length
    return body


def _refusal_in(message: Any) -> GatewayError | None:
    """A response that comes before the request is whole is Envoy's own."""
    if not message.HasField("response_headers"):
        return None
    status = int(messages.headers_of(message.response_headers)[b":status"])
    details = messages.attributes_of(message).get(REPLY_DETAILS)
    return GatewayError(status, "invalid_http", f"Envoy could not read the request: {details}.")


async def _read_response(stream: Any, upstream: Upstream, return_path: ReturnPath) -> None:
    """Until the reply has been sent, or Envoy closes the stream because the client has gone."""
    while not upstream.has_read_response:
        if (message := await stream.read()) is grpc.aio.EOF:
            return
        if message.HasField("response_headers"):
            head = message.response_headers
            upstream.on_headers(
                messages.headers_of(head), messages.attributes_of(message), is_last=head.end_of_stream
            )
        else:
            upstream.reply.on_body(message.response_body.body, is_last=message.response_body.end_of_stream)
            await upstream.reply.wants_more.wait()
    await return_path.is_sent


async def _refuse_stream(stream: Any, reason: str) -> None:
    _log_once(reason)
    await stream.abort(grpc.StatusCode.PERMISSION_DENIED, reason)


@lru_cache
def _log_once(reason: str) -> None:
    log.error("Requests are being refused. %s", reason)
