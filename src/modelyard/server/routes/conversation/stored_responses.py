"""`previous_response_id` on any backend: history is put back before routing, and each answer is kept."""

import logging
import math
import re
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec import Raw

from modelyard.accounting.ticker import Ticker
from modelyard.delivery.replies.sink import PassThrough, Sink
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.body import Body, encode_json
from modelyard.protocols.call import Call, Caller
from modelyard.protocols.errors import GatewayError, Headers, invalid_request
from modelyard.protocols.openai.responses.items import (
    identify,
    input_array,
    input_items,
    output_items,
    referenced_id,
    response_holding,
)
from modelyard.protocols.openai.responses.storing import ReplyToStore, RequestToStore, as_not_stored
from modelyard.stores.choice import open_responses
from modelyard.stores.database import StoreError
from modelyard.stores.responses import Prefix, StoredResponse

log = logging.getLogger(__name__)

SWEEP_SECONDS = 10.0
_is_empty = re.compile(rb"\[\s*\]").match
_WHY_MISSING = "It has expired or was deleted, or it was made with store: false or with another key."


class StoredResponses:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._store = open_responses(gateway.snapshot.config.document)
        self._sweeper = Ticker(self._sweep, SWEEP_SECONDS)
        self._sweeper.start()
        self._sweep_failure = ""

    async def close(self) -> None:
        await self._sweeper.stop()
        await self._store.close()

    async def handle(self, call: Call, sink: Sink) -> None:
        request, prefix = RequestToStore(call), None
        if request.refers_back:
            history, prefix = await self._whole_history(call, request.body, request.previous_id)
            request.replace_input(history)
        if request.is_stored:
            sink = _StoringSink(partial(self._keep, call, request, input_array(request.body), prefix), sink)
        await self._gateway.pipeline.handle(call, sink)

    async def get(self, caller: Caller, response_id: str) -> StoredResponse:
        stored = await self._find(caller, response_id)
        if stored is None:
            raise _not_found(response_id)
        return stored

    async def delete(self, caller: Caller, response_id: str) -> None:
        try:
            was_there = await self._store.delete(caller.key_id, response_id)
        except StoreError as error:
            raise _unavailable(error) from error
        if not was_there:
            raise _not_found(response_id)

    async def _sweep(self) -> None:
        try:
            await self._store.sweep()
        except StoreError as error:
            if str(error) != self._sweep_failure:
                log.warning("Expired responses are not being erased. %s", error)
            self._sweep_failure = str(error)
        else:
            self._sweep_failure = ""

    async def _keep(
        self, call: Call, request: RequestToStore, items: bytes, prefix: Prefix | None, response: Body
    ) -> bytes:
        """The response as its client gets it. One that cannot be kept says `store: false`."""
        caller = call.caller
        if (response_id := request.complete(response)) is None:
            return response.encode()
        settings = self._gateway.snapshot.config.document.global_.services.response_api
        stored = StoredResponse(response.encode(), items, caller.private_only, prefix)
        lifetime, most = settings.ttl_seconds or math.inf, settings.max_responses
        try:
            await self._store.put(caller.key_id, response_id, stored, lifetime=lifetime, most=most)
        except StoreError as error:
            log.error("A response was not stored. %s", error)
            return as_not_stored(response)
        return stored.response

    async def _find(self, caller: Caller, response_id: str) -> StoredResponse | None:
        try:
            return await self._store.get(caller.key_id, response_id)
        except StoreError as error:
            raise _unavailable(error) from error

    async def _whole_history(
        self, call: Call, body: Body, previous_id: object
    ) -> tuple[bytes, Prefix | None]:
        stored, history = None, []
        if previous_id:
            stored = await self._find(call.caller, str(previous_id))
            if stored is None:
                message = f"Previous response with id '{str(previous_id)[:200]}' not found. {_WHY_MISSING}"
                raise invalid_request(message, "previous_response_id", "previous_response_not_found")
            history = _outputs_for(call, stored)
        known: dict[str | None, Raw] = {}
        holders = set()
        for item in input_items(body):
            item_id = referenced_id(item)
            # A reference to a provider's own item is left for that provider.
            holder = response_holding(item_id or "")
            if holder and holder not in holders:
                holders.add(holder)
                outputs = _outputs_for(call, await self.get(call.caller, holder))
                known |= {identify(each)[1]: each for each in outputs}
            history.append(known.get(item_id, item) if holder else item)
        self._check_size(sum(map(len, history)) + (len(stored.input) if stored else 0))
        added = encode_json(history)
        if stored is None or _is_empty(stored.input):
            return added, None
        return (stored.input[:-1] + b"," + added[1:] if history else stored.input), stored.prefix

    def _check_size(self, size: int) -> None:
        """A small request can name a great deal that is stored."""
        most = self._gateway.snapshot.config.document.limits.max_request_body_mb
        if size > most * 2**20:
            remedy = "Start a new conversation, or raise limits.max_request_body_mb."
            message = f"With the stored items that it names, the request is over {most:g} MB. {remedy}"
            raise GatewayError(413, "request_too_large", message)


def _outputs_for(call: Call, stored: StoredResponse) -> list[Raw]:
    if stored.is_private:
        call.make_private()
    return output_items(stored.response)


class _StoringSink(PassThrough):
    """Stores the response before the client can learn that it is finished."""

    def __init__(self, keep: Callable[[Body], Awaitable[bytes]], sink: Sink) -> None:
        super().__init__(sink)
        self._keep = keep
        self._reply = ReplyToStore()

    async def send(self, status: int, headers: Headers, body: bytes) -> None:
        if not body.startswith(b"{"):
            # A whole stream at once.
            await self.start(status, headers)
            await self.end(body)
        else:
            reply = await self._keep(self._reply.with_own_id(body)) if status < 300 else body
            await self._sink.send(status, headers, reply)

    async def end(self, data: bytes) -> None:
        data = self.passing(data)
        if (response := self._reply.held_response()) is not None:
            data += self._reply.release(await self._keep(response))
        await self._sink.end(data)

    def passing(self, data: bytes) -> bytes:
        return self._reply.feed(data)


def _not_found(response_id: str) -> GatewayError:
    return GatewayError(404, "not_found", f"Response with id '{response_id[:200]}' not found. {_WHY_MISSING}")


def _unavailable(error: StoreError) -> GatewayError:
    log.error("%s", error)
    return GatewayError(
        503, "store_unavailable", "Stored responses cannot be reached. The gateway's log says why."
    )
