"""A connection to the Valkey server at one address.

- After a failure, calls fail fast until a probe succeeds.
- The address may come to lead to another server while the old one stays up. It is dialled afresh every few
  seconds, off the path of any request, and at once if the server has become a replica.
"""

import asyncio
import contextlib
import hashlib
import logging
import ssl
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any, TypeVar

import msgspec

from modelyard.base.problems import UserError
from modelyard.base.tls import new_tls_context, tls_context
from modelyard.config.schema.services.valkey import TlsFiles, ValkeyServer
from modelyard.stores.database import StoreError, StoreUnreachable

try:
    from valkey import asyncio as client
    from valkey import exceptions
except ImportError:
    raise UserError('Valkey and Redis need a client. Install modelyard again, as ".[valkey]".') from None

log = logging.getLogger(__name__)

T = TypeVar("T")

_FORMAT = "v1"  # in every key's name, so that replicas of two versions never misread each other
_MOST_CONNECTIONS = 32
_PROBE_SECONDS = 0.25
_REDIAL_SECONDS = 2.0


class _Connection(client.Connection):
    """Takes a TLS context. The library's own would load one for each connection, on the event loop."""

    def __init__(self, *, tls: ssl.SSLContext | None, **settings: Any) -> None:
        super().__init__(**settings)
        self._tls = tls

    def _connection_arguments(self) -> Mapping[str, Any]:
        return {**super()._connection_arguments(), "ssl": self._tls}


class Valkey:
    """Connects on first use."""

    def __init__(self, server: ValkeyServer) -> None:
        self.name = f"Valkey at {server.host}:{server.port}"
        self._server = server
        self._client: Any = None
        self._run_id: str | None = None  # of the server that the client's connections lead to
        self._dialling = asyncio.Lock()
        self._follower: asyncio.Task[None] | None = None
        # The timeout excludes the wait for a connection: our own burst does not mean that the server is down.
        self._slots = asyncio.Semaphore(_MOST_CONNECTIONS)
        self._outage: str | None = None
        self._refusal = ""
        self._probe: asyncio.Task[None] | None = None

    def key(self, name: str) -> str:
        return f"{self._server.prefix}{_FORMAT}:{name}"

    async def call(self, *command: object) -> Any:
        """Sends one command. Raises StoreError, which is logged once per outage."""
        async with self._slots:
            if self._outage is None:
                try:
                    return await self._send_to_primary(*command)
                except exceptions.NoScriptError:
                    raise
                except (exceptions.ValkeyError, OSError) as error:
                    self._note(error)
            raise StoreUnreachable(self._outage or "")

    async def run(self, script: str, keys: list[str], *arguments: object) -> Any:
        """Runs a Lua script, which the server executes atomically."""
        try:
            return await self.call("EVALSHA", _digest(script), len(keys), *keys, *arguments)
        except exceptions.NoScriptError:
            return await self.call("EVAL", script, len(keys), *keys, *arguments)

    def decode(self, value: bytes, shape: type[T]) -> T:
        try:
            return msgspec.msgpack.decode(value, type=shape)
        except ValueError:
            raise self._refuse(
                "it holds a value that modelyard did not write. Set another key_prefix"
            ) from None

    async def close(self) -> None:
        if tasks := [task for task in (self._probe, self._follower) if task]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        if self._client is not None:
            await self._disconnect(self._client, even_in_use=True)

    async def _send_to_primary(self, *command: object) -> Any:
        if self._client is None:
            async with self._dialling:
                self._client = self._client or await self._new_client()
        self._follower = self._follower or asyncio.create_task(self._follow_address())
        used = self._client
        try:
            return await self._send(used, *command)
        except exceptions.ResponseError as error:
            if not _is_from_replica(error):
                raise
        # A replica has written nothing, so the command can be sent again.
        async with asyncio.timeout(self._server.timeout), self._dialling:
            if self._client is used:
                await self._redial()
        return await self._send(self._client, *command)

    async def _send(self, through: Any, *command: object) -> Any:
        try:
            async with asyncio.timeout(self._server.timeout):
                return await through.execute_command(*command)
        finally:
            if through is not self._client:
                await self._disconnect(through)

    async def _new_client(self) -> Any:
        server = self._server
        pool = client.ConnectionPool(
            connection_class=_Connection,
            host=server.host,
            port=server.port,
            db=server.database,
            username=server.username or None,
            password=server.password or None,
            socket_timeout=None,
            tls=None if server.tls is None else await asyncio.to_thread(_tls_context, server.tls),
        )
        return client.Valkey(connection_pool=pool)

    async def _redial(self) -> None:
        """Moves to the primary that the address leads to now. If there is none, raises and stays."""
        fresh, run_id = await self._new_client(), None
        try:
            async with asyncio.timeout(self._server.timeout):
                await fresh.execute_command("DEL", self.key("probe"))  # a write, which a replica refuses
                with contextlib.suppress(exceptions.ResponseError):  # this user may not be allowed to ask
                    run_id = (await fresh.execute_command("INFO", "server")).get("run_id")
            if self._outage or run_id is None or run_id != self._run_id:
                self._client, self._run_id, fresh = fresh, run_id, self._client
        finally:
            if fresh is not None:
                await self._disconnect(fresh)

    async def _follow_address(self) -> None:
        while True:
            await asyncio.sleep(_REDIAL_SECONDS)
            with contextlib.suppress(exceptions.ValkeyError, OSError):
                if self._outage is None:
                    await self._redial()

    def _note(self, error: Exception) -> None:
        reason = str(error).rstrip(".") or f"nothing came within {self._server.timeout:g}s"
        if self._server.password:
            reason = reason.replace(self._server.password, "[hidden]")
        if isinstance(error, exceptions.ResponseError) and not _is_from_replica(error):
            raise self._refuse(reason) from None
        if self._outage is None:
            self._outage = f"{self.name} cannot be used: {reason}. Check it, its address and its password."
            log.error("%s", self._outage)
            self._probe = asyncio.create_task(self._wait_for_return())

    def _refuse(self, reason: str) -> StoreError:
        message = f"{self.name} cannot be used: {reason}."
        if message != self._refusal:
            log.error("%s", message)
        self._refusal = message
        return StoreError(message)

    async def _wait_for_return(self) -> None:
        while self._outage is not None:
            await asyncio.sleep(_PROBE_SECONDS)
            with contextlib.suppress(exceptions.ValkeyError, OSError):
                await self._redial()
                self._outage = None
        log.info("%s is back.", self.name)

    async def _disconnect(self, through: Any, *, even_in_use: bool = False) -> None:
        with contextlib.suppress(exceptions.ValkeyError, OSError):
            async with asyncio.timeout(self._server.timeout):
                await through.connection_pool.disconnect(even_in_use)


def _is_from_replica(error: Exception) -> bool:
    """Redis 6 wraps the refusal in a script's own error."""
    return isinstance(error, exceptions.ReadOnlyError) or "-READONLY" in str(error)


def _tls_context(files: TlsFiles) -> ssl.SSLContext:
    """Made again when a file has changed, so that a renewed certificate needs no restart. Blocks."""
    return _context_at(files, tls_context(), tuple(file and file.read_bytes() for file in files))


@lru_cache(maxsize=4)
def _context_at(files: TlsFiles, system: ssl.SSLContext, contents: object) -> ssl.SSLContext:
    authority, certificate, key = files
    context = new_tls_context()
    if authority:
        context.load_verify_locations(authority)
    if certificate:
        context.load_cert_chain(certificate, key)
    return context


@cache
def _digest(script: str) -> str:
    return hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest()
