"""An endpoint on Bedrock, Vertex AI or Azure. Its lease finishes the request and signs it, on every try."""

import asyncio
from dataclasses import replace
from functools import partial
from weakref import WeakValueDictionary

from modelyard.config.identity import OWN_PROJECT, CloudIdentity
from modelyard.config.specs import BackendSpec
from modelyard.delivery.backend import Endpoint, Lease, PoolLease
from modelyard.delivery.clouds.credential import Credential
from modelyard.delivery.clouds.keeper import Keeper
from modelyard.delivery.http.pool import ConnectionPool
from modelyard.delivery.http.reply import BackendReply
from modelyard.delivery.http.request import OutgoingRequest
from modelyard.delivery.preparing.large_bodies import LARGEST_INLINE
from modelyard.protocols.call import Call
from modelyard.protocols.clouds import fit_betas, for_claude_on_vertex, name_publisher
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.exchange import Edit, Exchange
from modelyard.protocols.trace import Trace


class Endpoints:
    """Makes endpoints. Those with the same identity share its credential, also across reloads."""

    def __init__(self) -> None:
        self._keepers: WeakValueDictionary[CloudIdentity, Keeper] = WeakValueDictionary()

    def open(self, spec: BackendSpec, pool: ConnectionPool, *, is_private: bool) -> Endpoint:
        if spec.cloud is None:
            return Endpoint(spec, pool, is_private=is_private)
        identity = spec.cloud.identity
        keeper = self._keepers.setdefault(identity, Keeper(identity)) if identity else None
        return _CloudEndpoint(spec, pool, keeper, is_private=is_private)


class _CloudEndpoint(Endpoint):
    def __init__(
        self, spec: BackendSpec, pool: ConnectionPool, keeper: Keeper | None, *, is_private: bool
    ) -> None:
        super().__init__(spec, pool, is_private=is_private)
        edits: list[Edit] = [fit_betas] if "messages" in spec.paths else []
        if spec.cloud and spec.cloud.publisher:
            edits.append(partial(name_publisher, spec.cloud.publisher))
        self._contract = replace(self._contract, edits=(*self._contract.edits, *edits))
        is_claude_on_vertex = bool(spec.cloud and spec.cloud.is_claude_on_vertex)
        self._signing = _CloudLease(pool, keeper, is_claude_on_vertex=is_claude_on_vertex)
        self._unsigned = _CloudLease(pool, None, is_claude_on_vertex=is_claude_on_vertex)

    async def lease(self, call: Call) -> Lease:
        has_own_key = self._provider in (call.caller.upstream_keys or ())
        return self._unsigned if has_own_key else self._signing

    async def probe(self, request: OutgoingRequest) -> BackendReply:
        return await self._signing.sign_and_send(request, dict(request.headers))


class _CloudLease(PoolLease):
    def __init__(self, pool: ConnectionPool, keeper: Keeper | None, *, is_claude_on_vertex: bool) -> None:
        super().__init__(pool)
        self._keeper = keeper
        self._is_claude_on_vertex = is_claude_on_vertex

    async def send(self, request: OutgoingRequest, exchange: Exchange, trace: Trace) -> BackendReply:
        # The signature goes into the exchange's headers, whose secrets are kept out of errors.
        return await self.sign_and_send(request, exchange.headers)

    async def sign_and_send(self, request: OutgoingRequest, headers: dict[bytes, bytes]) -> BackendReply:
        credential = await self._keeper.credential() if self._keeper else None
        payload = request.payload()
        if isinstance(payload, list) or len(payload) > LARGEST_INLINE:
            body = await asyncio.to_thread(b"".join, payload) if isinstance(payload, list) else payload
            await asyncio.to_thread(self._finish, request, headers, body, credential)
        else:
            self._finish(request, headers, payload, credential)
        reply = await self.pool.send(request)
        if self._keeper and reply.status in (401, 403):
            self._keeper.note_refusal()
        return reply

    def _finish(
        self,
        request: OutgoingRequest,
        headers: dict[bytes, bytes],
        body: bytes,
        credential: Credential | None,
    ) -> None:
        if OWN_PROJECT in request.target:
            if credential is None or not credential.project:
                message = "The Google credentials name no project. Give the backend a project."
                raise GatewayError(503, "cloud_credentials_unavailable", message)
            request.target = request.target.replace(OWN_PROJECT, credential.project)
        if self._is_claude_on_vertex and body:
            version = headers.get(b"anthropic-version", b"2023-06-01")
            request.target, body = for_claude_on_vertex(request.target, version, body)
        if credential is not None:
            headers.pop(b"authorization", None)
            sent = {b"host": self.pool.host_header, **headers}
            headers.update(credential.sign(request.method, request.target, sent, body))
        request.headers, request.body = headers, body
