"""A node that takes work from a master. It also serves its own clients, as a standalone gateway would."""

import asyncio
import logging
from typing import Any

from modelyard.cluster.files.peers import SlavesPeers
from modelyard.cluster.link import Link
from modelyard.cluster.listing import describe_host
from modelyard.cluster.member import Member
from modelyard.cluster.messages import Registration
from modelyard.config.specs import Config
from modelyard.protocols.errors import GatewayError

log = logging.getLogger(__name__)


class Slave(Member):
    _problem: str | None = "It has not registered yet."
    _registering: asyncio.Task[None] | None = None

    def adopt(self, config: Config) -> None:
        super().adopt(config)
        settings = config.document.cluster
        if self._registering is not None:
            self._registering.cancel()
        master = Link(settings.master_url, settings.secret)
        self.yard.assets.peers = SlavesPeers(master)
        self._registering = self._spawn(self._register(master))

    def describe_nodes(self) -> list[dict[str, Any]]:
        return [describe_host(self.home, "slave", self._problem)]

    async def _register(self, master: Link) -> None:
        """The master would find this node by itself. Registering is quicker, and tells us what is wrong."""
        settings = self.document.cluster
        registration = Registration(self.home.id, settings.public_url)
        try:
            while True:
                try:
                    await master.ask("register", object, settings.control_timeout, registration)
                except GatewayError as error:
                    if error.message != self._problem:
                        log.warning("Cannot join the cluster. %s", error.message)
                    self._problem = error.message
                else:
                    if self._problem:
                        log.info('Joined the cluster of %s as "%s".', master.url, self.home.id)
                    self._problem = None
                await asyncio.sleep(settings.health_interval if self._problem else settings.sync_interval)
        finally:
            master.pool.close()
