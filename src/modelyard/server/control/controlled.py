"""What the control API needs of the service that it belongs to."""

import asyncio
from typing import Protocol

from modelyard.config.specs import Config
from modelyard.gateway.gateway import Gateway
from modelyard.server.options import ServeOptions
from modelyard.server.state import RouteState
from modelyard.stores.access.audit import Actor


class Controlled(Protocol):
    options: ServeOptions
    gateway: Gateway
    state: RouteState
    editing: asyncio.Lock  # held for each edit of the document or the stored keys
    refusal: Exception | None

    @property
    def config(self) -> Config: ...

    @property
    def addresses(self) -> list[tuple[str, int]]: ...

    def check_reloadable(self, config: Config) -> None: ...

    async def apply_file(self, *, actor: Actor | None = None) -> Config: ...
