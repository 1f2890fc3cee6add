"""A connection to one Valkey server. After a failure, calls fail fast until a probe succeeds."""

import asyncio
import contextlib
import hashlib
import logging
from functools import cache
from typing import Any, TypeVar

import msgspec

from modelyard.base.problems import UserError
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


class Valkey:
    """Connects on first use."""

    def __init__(self, server: ValkeyServer) -> None:
        self.name = f"Valkey at {server.host}:{server.port}"
        self._server = server
        authority, certificate, key = (str(file) if file else None for file in server.tls or TlsFiles())
        self._client: Any = client.Valkey(
            host=server.host,
            port=server.port,
            db=server.database,
            username=server.username or None,
            password=server.password or None,
            socket_timeout=None,
            ssl=server.tls is not None,
            ssl_check_hostname=True,
            ssl_ca_certs=authority,
            ssl_certfile=certificate,
            ssl_keyfile=key,
        )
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
                    return await self._send(*command)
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
        if self._probe is not None:
            self._probe.cancel()
            await asyncio.wait([self._probe])
        await self._disconnect()

    async def _send(self, *command: object) -> Any:
        async with asyncio.timeout(self._server.timeout):
            return await self._client.execute_command(*command)

    def _note(self, error: Exception) -> None:
        reason = str(error).rstrip(".") or f"nothing came within {self._server.timeout:g}s"
        if self._server.password:
            reason = reason.replace(self._server.password, "[hidden]")
        # After a failover the old primary is read-only, and new connections find the new one.
        if isinstance(error, exceptions.ResponseError) and not isinstance(error, exceptions.ReadOnlyError):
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
            await self._disconnect()
            with contextlib.suppress(exceptions.ValkeyError, OSError):
                await self._send("DEL", self.key("probe"))  # a write, which a read-only server refuses
                self._outage = None
        log.info("%s is back.", self.name)

    async def _disconnect(self) -> None:
        with contextlib.suppress(exceptions.ValkeyError, OSError):
            async with asyncio.timeout(self._server.timeout):
                await self._client.connection_pool.disconnect()


@cache
def _digest(script: str) -> str:
    return hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest()
