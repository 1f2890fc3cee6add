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
    store_backend: str = "memory"
    ttl_seconds: int = Field(default=86400, ge=0)
    max_responses: int = Field(default=100_000, ge=1)
    redis: ResponsesValkey | None = None

    @property
    def server(self) -> ValkeyServer | None:
        is_chosen = self.enabled and self.store_backend in ("redis", "valkey")
        return self.redis.server if self.redis and is_chosen else None

    def check(self, report: Report) -> None:
        if self.enabled and not self.server:
            check_backend(self.store_backend, "responses are stored", report.at("store_backend"))


class ReplayStore(Unread):
    enabled: bool = False  # for every decision; a decision's own plugin overrides it
    store_backend: str = "memory"
    ttl_seconds: int = Field(default=86400, ge=0)  # 0 is for ever

    def check(self, report: Report) -> None:
        if self.enabled and self.store_backend != "memory":
            report.at("store_backend").warning(
                f"{self.store_backend} is not supported: replays are kept in memory", "Remove it."
            )


class Services(Section):
    response_api: ResponseApi = EMPTY
    authz: AuthzSettings = EMPTY
    ratelimit: RateLimits = EMPTY
    budget_webhook: Webhook | None = Field(default=None, description="Where budget alerts are sent.")
    management_api: ManagementApi | None = None
    observability: Observability | None = None
    router_replay: ReplayStore = EMPTY
    api: Unread | None = None
    startup_status: Unread | None = None

    def check(self, report: Report) -> None:
        if self.api is not None:
            report.at("api").not_built("The batch classification API")
        if self.startup_status is not None:
            report.at("startup_status").not_built("Keeping the start-up status in a store")
