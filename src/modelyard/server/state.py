"""What routes keep between requests. A service has one, which all of its listeners share."""

from modelyard.gateway.gateway import Gateway
from modelyard.gateway.pulls import Pulls
from modelyard.kube.pod_report import PodReporter
from modelyard.server.http.body_memory import BodyMemory
from modelyard.server.routes.conversation.stored_responses import StoredResponses
from modelyard.server.routes.kobold.generations import KoboldGenerations
from modelyard.server.routes.media.image_jobs import ImageJobs
from modelyard.server.routes.media.last_images import LastImages
from modelyard.stores.choice import has_responses_on_disk


class RouteState:
    def __init__(self, gateway: Gateway) -> None:
        self.bodies = BodyMemory()
        self.generations = KoboldGenerations(gateway)
        self.image_jobs = ImageJobs()
        self.last_images = LastImages()
        self.pod_reporter = PodReporter()
        self.pulls = Pulls(gateway)
        self._gateway = gateway
        self._responses: StoredResponses | None = None

    def start(self) -> None:
        """Once the gateway has a config."""
        if has_responses_on_disk(self._gateway.snapshot.config.document):
            self.responses()  # they expire even if nobody asks for one

    def responses(self) -> StoredResponses:
        """Opened on first use, so that a gateway that stores none makes no file."""
        self._responses = self._responses or StoredResponses(self._gateway)
        return self._responses

    async def close(self) -> None:
        """Before the gateway stops, since ending a generation or a job still calls its engine."""
        await self.generations.close()
        await self.pulls.close()
        await self.image_jobs.close()
        if self._responses is not None:
            await self._responses.close()
