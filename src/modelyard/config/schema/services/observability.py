"""`global.services.observability`, and `logging`."""

import re
from typing import Annotated, Literal

from pydantic import Field

from modelyard.config.report import Report
from modelyard.config.schema.access import Listener
from modelyard.config.schema.section import EMPTY, Fraction, Section, Unread, shaped

_GRPC_PORT = re.compile(r":4317(?=/|$)")
_Endpoint = Annotated[
    str, shaped(r"^$|^(https?://)?[^\s/?#]+(/\S*)?$", "this is not an address. Write HOST:PORT or a URL")
]


class MetricsSettings(Unread):
    enabled: bool = True
    port: int | None = None

    def check(self, report: Report) -> None:
        ports = [listener.port for listener in report.sections(Listener)]
        if self.enabled and self.port is not None and self.port not in ports:
            report.at("port").warning(
                f"nothing listens on port {self.port}: /metrics is on the ordinary listeners",
                "Scrape one of those, or add a listener with this port.",
            )


class Exporter(Section):
    type: Literal["otlp", "stdout"] = "otlp"
    endpoint: _Endpoint | None = None
    insecure: bool = False  # for an endpoint with no scheme

    @property
    def url(self) -> str | None:
        """None leaves it to OpenTelemetry's own variables."""
        if not self.endpoint:
            return None
        scheme, _, rest = _GRPC_PORT.sub(":4318", self.endpoint).rpartition("://")
        host, _, path = rest.partition("/")
        return f"{scheme or ('http' if self.insecure else 'https')}://{host}/{path or 'v1/traces'}"


class TraceSampling(Section):
    type: Literal["always_on", "always_off", "probabilistic"] = "always_on"
    rate: Fraction = 1.0


class TracedResource(Section):
    service_name: str = "modelyard"
    service_version: str | None = None
    deployment_environment: str | None = None


class Tracing(Section):
    enabled: bool = False
    provider: str = "opentelemetry"
    exporter: Exporter = EMPTY
    sampling: TraceSampling = EMPTY
    resource: TracedResource = EMPTY

    def check(self, report: Report) -> None:
        if not self.enabled:
            return
        if self.provider != "opentelemetry":
            report.at("provider").not_built(f"The provider {self.provider}")
        if self.exporter.type == "otlp" and _GRPC_PORT.search(self.exporter.endpoint or ""):
            report.at("exporter", "endpoint").warning(
                "port 4317 is for OTLP over gRPC, so spans go to port 4318, over HTTP", "Write that port."
            )


class Observability(Unread):
    metrics: MetricsSettings = EMPTY
    tracing: Tracing = EMPTY


class UsageSettings(Section):
    enabled: bool = True
    keep_days: int = Field(default=400, ge=1, le=36500)
    max_mb: float = Field(default=512, ge=1)
    max_labels: int = Field(
        default=1000,
        ge=0,
        description="How many end users, and how many tags, are told apart for one key in a day.",
    )


class KeptPrompts(Section):
    refuses_unknown_keys = True  # a misspelt limit would keep more than was meant

    enabled: bool = Field(
        default=False, description="Whether prompts are kept on disk, for `modelyard route collect`."
    )
    keep_days: float = Field(
        default=7, gt=0, le=3650, description="How long a prompt is kept after it was last asked."
    )
    max_prompts: int = Field(
        default=10_000, ge=1, le=1_000_000, description="How many are kept before the oldest go."
    )


class Logging(Section):
    mode: Literal["normal", "startup_only", "quiet"] = "normal"
    format: Literal["readable", "json"] = "readable"
    backend_logs_to_disk: bool = False
    usage: UsageSettings = EMPTY
    prompts: KeptPrompts = EMPTY
