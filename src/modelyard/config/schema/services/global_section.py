"""`global.services`."""

from pydantic import Field

from modelyard.config.report import Report
from modelyard.config.schema.section import EMPTY, Section, Unread
from modelyard.config.schema.services.authz import AuthzSettings
from modelyard.config.schema.services.management import ManagementApi
from modelyard.config.schema.services.observability import Observability
from modelyard.config.schema.services.rate_limits import RateLimits
from modelyard.config.schema.services.stores import check_backend
from modelyard.config.schema.services.valkey import ResponsesValkey, ValkeyServer
from modelyard.config.schema.services.webhook import Webhook


class ResponseApi(Section):
    enabled: bool = True
    """Serve the Responses API. With false, all its routes answer 404."""
    store_backend: str = "memory"
    """`redis` or `valkey` stores responses on the server under `redis`. Otherwise they are in
    `global.stores.valkey` if that is set, else in SQLite in the state folder. Values other than these,
    `memory` and `sqlite` give a warning."""
    ttl_seconds: int = Field(default=86400, ge=0)
    """How long a response is stored; 0 is for ever."""
    max_responses: int = Field(default=100_000, ge=1)
    """How many responses are stored. Past this, or 1 GB in all, the key that holds the most loses its
    oldest."""
    redis: ResponsesValkey | None = None
    """A Valkey or Redis server for stored responses alone. `store_backend` must choose it."""

    @property
    def server(self) -> ValkeyServer | None:
        is_chosen = self.enabled and self.store_backend in ("redis", "valkey")
        return self.redis.server if self.redis and is_chosen else None

    def check(self, report: Report) -> None:
        if self.enabled and not self.server:
            check_backend(self.store_backend, "responses are stored", report.at("store_backend"))


class ReplayStore(Unread):
    enabled: bool = False
    """Record how each request is routed, for every decision. A decision's own `router_replay` plugin
    overrides this."""
    store_backend: str = "memory"
    """Replays are always kept in memory, 128 MB at most. Any value but `memory` gives a warning."""
    ttl_seconds: int = Field(default=86400, ge=0)
    """How long a record is kept; 0 is until newer ones replace it."""

    def check(self, report: Report) -> None:
        if self.enabled and self.store_backend != "memory":
            report.at("store_backend").warning(
                f"{self.store_backend} is not supported: replays are kept in memory", "Remove it."
            )


class Services(Section):
    response_api: ResponseApi = EMPTY
    """How responses are stored for `previous_response_id`."""
    authz: AuthzSettings = EMPTY
    """Identity headers, and each user's own provider key."""
    ratelimit: RateLimits = EMPTY
    """Request and token limits by user, group and model."""
    budget_webhook: Webhook | None = None
    """Where to send an alert when a key or team nears or spends its budget. Unset, none is sent."""
    management_api: ManagementApi | None = None
    """A separate management port. Not supported: setting it gives a warning. The control API is at
    `/router/v1/` on the ordinary listeners."""
    observability: Observability | None = None
    """Prometheus metrics and OpenTelemetry traces."""
    router_replay: ReplayStore = EMPTY
    """Records of how requests were routed, read at `/router/v1/replays`."""
    api: Unread | None = None
    """The batch classification API. Not supported: setting it gives a warning."""
    startup_status: Unread | None = None
    """Keeping the start-up status in a store. Not supported: setting it gives a warning."""

    def check(self, report: Report) -> None:
        if self.api is not None:
            report.at("api").not_built("The batch classification API")
        if self.startup_status is not None:
            report.at("startup_status").not_built("Keeping the start-up status in a store")
