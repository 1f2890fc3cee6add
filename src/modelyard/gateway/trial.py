"""Compiles a config beside the running one, to learn whether it could serve and how it would route."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from copy import copy
from typing import Any

from modelyard.config.specs import Config
from modelyard.delivery.ask import ask
from modelyard.delivery.model import Model
from modelyard.gateway.gateway import Gateway
from modelyard.gateway.graphs.table import Graphs
from modelyard.gateway.providers import Providers
from modelyard.protocols.call import Caller
from modelyard.protocols.dialect import Dialect
from modelyard.protocols.errors import GatewayError
from modelyard.routing.router import Router, build_router


@asynccontextmanager
async def trial_router(gateway: Gateway, config: Config) -> AsyncIterator[Router]:
    """Raises UserError as `Gateway.apply` would, and changes nothing that is running.

    Compiling may have a model embed the document's own phrases. After that the router asks no model anything,
    so a prompt that is previewed on it stays in this process.
    """
    is_compiled = False

    async def ask_while_compiling(
        model: Model, dialect: Dialect, body: dict[str, Any], caller: Caller
    ) -> Any:
        if is_compiled:
            raise GatewayError(503, "not_asked", "a sample is sent to no model")
        return await ask(model, dialect, body, caller)

    running, providers = gateway.snapshot, Providers(gateway.yard)
    lender = copy(running.router)
    lender.resources = running.router.resources.only_classifiers()
    async with AsyncExitStack() as stack:
        stack.push_async_callback(providers.close)
        models = running.models.with_aliases(providers.build(config.models))
        router = await build_router(config, models, lender, ask=ask_while_compiling)
        stack.push_async_callback(router.close)
        Graphs(config, models, router)
        is_compiled = True
        yield router
