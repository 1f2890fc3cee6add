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
    """Serve Prometheus metrics at `/metrics` on the ordinary listeners. It needs an admin key whenever the
    control API does."""
    port: int | None = None
    """Opens no port, and gives a warning unless a listener has this one. For a separate metrics port, add a
    listener."""

    def check(self, report: Report) -> None:
        ports = [listener.port for listener in report.sections(Listener)]
        if self.enabled and self.port is not None and self.port not in ports:
            report.at("port").warning(
                f"nothing listens on port {self.port}: /metrics is on the ordinary listeners",
                "Scrape one of those, or add a listener with this port.",
            )


class Exporter(Section):
    type: Literal["otlp", "stdout"] = "otlp"
    """Send spans to a collector as OTLP over HTTP, or print them."""
    endpoint: _Endpoint | None = None
    """The collector, as `HOST:PORT` or a URL. Port 4317 (gRPC) is taken to mean 4318. Unset, the
    `OTEL_EXPORTER_OTLP_*` variables apply."""
    insecure: bool = False
    """Use plain HTTP for an endpoint that has no scheme."""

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
    """Trace every request, none, or the share in `rate`."""
    rate: Fraction = 1.0
    """For `probabilistic`, the share of requests to trace."""


class TracedResource(Section):
    service_name: str = "modelyard"
    """The `service.name` attribute of spans. Unless this is set, `OTEL_SERVICE_NAME` overrides the
    default."""
    service_version: str | None = None
    """The `service.version` attribute of spans. Default: modelyard's version."""
    deployment_environment: str | None = None
    """The `deployment.environment.name` attribute of spans, such as `production`."""


class Tracing(Section):
    enabled: bool = False
    """Export a trace of each request."""
    provider: str = "opentelemetry"
    """Only `opentelemetry` is supported. Any other value gives a warning."""
    exporter: Exporter = EMPTY
    """Where spans are sent."""
    sampling: TraceSampling = EMPTY
    """Which requests are traced."""
    resource: TracedResource = EMPTY
    """How this gateway is named in traces."""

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
    """The Prometheus endpoint."""
    tracing: Tracing = EMPTY
    """OpenTelemetry traces, which are off by default."""


class UsageSettings(Section):
    enabled: bool = True
    """Sum requests, tokens and cost in `usage.db` in the state folder. It holds no prompt text."""
    keep_days: int = Field(default=400, ge=1, le=36500)
    """How many days of usage are kept."""
    max_mb: float = Field(default=512, ge=1)
    """The largest size of the database. Past it the oldest days go, first those by end user and tag."""
    max_labels: int = Field(default=1000, ge=0)
    """How many end users, and how many tags, are told apart for one key in a day. Further ones count as
    `(other)`."""


class KeptPrompts(Section):
    refuses_unknown_keys = True  # a misspelt limit would keep more than was meant

    enabled: bool = False
    """Keep prompts on disk, for `modelyard route collect`."""
    keep_days: float = Field(default=7, gt=0, le=3650)
    """How many days a prompt is kept after it was last asked."""
    max_prompts: int = Field(default=10_000, ge=1, le=1_000_000)
    """How many prompts are kept before the oldest go."""


class Logging(Section):
    mode: Literal["normal", "startup_only", "quiet"] = "normal"
    """`normal` logs a line for each request. `startup_only` logs only warnings and errors once started.
    `quiet` logs only errors."""
    format: Literal["readable", "json"] = "readable"
    """`json` writes one object a line: a request's record, or `at`, `level` and `message`."""
    backend_logs_to_disk: bool = False
    """Keep engine output, which may hold prompts, in `logs/engine-MODEL.log` in the state folder: two files
    of 5 MB for each model, and 100 files in all."""
    usage: UsageSettings = EMPTY
    """The database behind `modelyard usage` and the dashboard's usage page."""
    prompts: KeptPrompts = EMPTY
    """Keeping real prompts, to fit a router on. It is off by default."""
