"""Runs a config's router with no server."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from modelyard.base.problems import UserError
from modelyard.cli.output import remark

if TYPE_CHECKING:
    from modelyard.routing.router import Router

T = TypeVar("T")


def with_router(file: Path, work: Callable[[Router], Awaitable[T]]) -> T:
    import asyncio

    from modelyard.config.load import load_config
    from modelyard.gateway.gateway import Gateway
    from modelyard.protocols.errors import GatewayError

    config = load_config(file)
    if config.warnings:
        remark(f"{file} has warnings; `modelyard config validate` lists them.")
    if config.document.cluster.role == "master":
        remark("Nodes are not asked, so their models are missing. POST /router/v1/route/preview sees them.")

    async def run() -> T:
        async with AsyncExitStack() as stack:
            gateway = Gateway()
            stack.push_async_callback(gateway.stop)
            router = await gateway.rehearse(config)
            stack.push_async_callback(router.close)
            return await work(router)

    try:
        return asyncio.run(run())
    except GatewayError as error:
        raise UserError(error.message) from error
