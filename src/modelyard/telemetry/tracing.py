"""OpenTelemetry spans in the GenAI conventions. They are made from records afterwards, on a thread."""

import asyncio
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Any, cast

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider, sampling
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SpanExportResult
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from modelyard.config.schema.services.observability import TracedResource, Tracing
from modelyard.config.specs import BackendSpec, Config
from modelyard.protocols.call import Call
from modelyard.telemetry.collector_trust import collector_session
from modelyard.telemetry.record import HUNG_UP, RequestRecord

log = logging.getLogger(__name__)

_MOST_WAITING, _EXPORTED_TOGETHER = 20_000, 256  # requests
_EXPORT_SECONDS = 5
_LONGEST_PATH = 300
_HEADERS = (b"traceparent", b"tracestate", b"x-forwarded-proto")
# The conventions' names for dialects or tasks, and for providers.
_OPERATIONS = {"completions": "text_completion", "text": "chat", "embeddings": "embeddings"}
_PROVIDERS = {
    "azure-openai": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "microsoft-foundry": "azure.ai.inference",
    "mistral": "mistral_ai",
    "vertex-ai": "gcp.vertex_ai",
    "xai": "x_ai",
}

_Traced = tuple[RequestRecord, str, str, dict[str, str]]  # with its operation, its real path and its headers


class Tracer:
    """Exports spans in its own batches, because the SDK's queue drops bursts and logs every lost span."""

    def __init__(self, settings: Tracing) -> None:
        self.settings = settings
        self._backends: dict[tuple[str, str | None], dict[str, Any]] = {}  # by model and backend
        self._scheme: str | None = None  # unknown where the listeners differ
        self._noted: list[_Traced] = []
        self._exporter = (
            ConsoleSpanExporter()
            if settings.exporter.type == "stdout"
            else OTLPSpanExporter(settings.exporter.url, timeout=_EXPORT_SECONDS, session=collector_session())
        )
        provider = TracerProvider(_sampler(settings), _resource(settings.resource), shutdown_on_exit=False)
        self._tracer = provider.get_tracer("modelyard")
        self._thread = ThreadPoolExecutor(1, "spans")
        self._exporting = self._thread.submit(self._export, [])

    def adopt(self, config: Config) -> None:
        self._backends = {
            (model.name, backend.name): _of_backend(backend)
            for model in config.models.values()
            for backend in model.backends
        }
        schemes = {"https" if listener.tls else "http" for listener in config.document.listeners}
        self._scheme = schemes.pop() if len(schemes) == 1 else None

    def note(self, record: RequestRecord, call: Call | None) -> None:
        if len(self._noted) == _MOST_WAITING:
            return
        operation, path, headers = None, "" if "{" in record.path else record.path, {}
        if call is not None:
            operation = _OPERATIONS.get(call.dialect.name) or _OPERATIONS.get(call.dialect.task)
            path = call.target.partition("?")[0][:_LONGEST_PATH]
            headers = {it.decode(): call.headers.get(it, b"").decode("latin-1") for it in _HEADERS}
        self._noted.append((record, operation or "generate_content", path, headers))
        if len(self._noted) == _MOST_WAITING:
            log.warning("Spans are being dropped. Check the collector, or set tracing.sampling.")

    def flush(self) -> None:
        if self._noted and self._exporting.done():
            self._exporting, self._noted = self._thread.submit(self._export, self._noted), []

    async def close(self) -> None:
        self._thread.submit(self._export, self._noted)
        await asyncio.wrap_future(self._thread.submit(self._exporter.shutdown))
        self._thread.shutdown()

    def _export(self, batch: Sequence[_Traced]) -> None:
        try:
            for start in range(0, len(batch), _EXPORTED_TOGETHER):
                part = batch[start : start + _EXPORTED_TOGETHER]
                spans = [cast(ReadableSpan, span) for each in part for span in self._spans(*each)]
                if spans and self._exporter.export(spans) is not SpanExportResult.SUCCESS:
                    return  # the exporter logged why, and the other batches would time out too
        except Exception:
            log.exception("Spans could not be exported.")

    def _spans(
        self, record: RequestRecord, operation: str, path: str, headers: dict[str, str]
    ) -> Iterator[trace.Span]:
        parent = TraceContextTextMapPropagator().extract(headers)
        if record.path.startswith("/"):  # otherwise it is an internal call of the router
            request = self._start(record, f"{record.method} {record.path}", trace.SpanKind.SERVER, parent)
            if not request.is_recording():
                return
            forwarded = headers.get("x-forwarded-proto")
            url = {
                "url.path": path,
                "url.scheme": forwarded if forwarded in ("http", "https") else self._scheme,
            }
            yield _end(request, record, url | _of_request(record), is_failure=record.status >= 500)
            parent = trace.set_span_in_context(request)
        if record.is_graph:
            facts = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": record.decision}
            call = self._start(record, f"invoke_workflow {record.decision}", trace.SpanKind.INTERNAL, parent)
        elif record.backend:
            facts = {"gen_ai.provider.name": "local", "gen_ai.request.model": record.model}
            facts |= self._backends.get((record.model, record.backend), {})
            facts["gen_ai.operation.name"] = operation
            call = self._start(
                record, f"{operation} {facts['gen_ai.request.model']}", trace.SpanKind.CLIENT, parent
            )
        else:
            return
        if call.is_recording():
            for attempt in record.failed_attempts:
                event = {"model": attempt.model, "backend": attempt.backend, "status": attempt.status}
                call.add_event("modelyard.failed_attempt", event, _began(record))  # type: ignore[arg-type]
            yield _end(call, record, facts | _of_call(record), is_failure=400 <= record.status != HUNG_UP)

    def _start(self, record: RequestRecord, name: str, kind: trace.SpanKind, parent: Context) -> trace.Span:
        return self._tracer.start_span(name, parent, kind, start_time=_began(record))


def _resource(about: TracedResource) -> Resource:
    is_named = "service_name" in about.model_fields_set
    names = {
        "service.name": about.service_name
        if is_named
        else os.getenv("OTEL_SERVICE_NAME") or about.service_name,
        "service.version": about.service_version or version("modelyard"),
        "deployment.environment.name": about.deployment_environment,
    }
    return Resource.create({key: value for key, value in names.items() if value})


def _sampler(settings: Tracing) -> sampling.Sampler:
    if settings.sampling.type == "probabilistic":
        return sampling.ParentBased(sampling.TraceIdRatioBased(settings.sampling.rate))
    return sampling.ALWAYS_ON if settings.sampling.type == "always_on" else sampling.ALWAYS_OFF


def _began(record: RequestRecord) -> int:
    return int(record.at * 1e9) - record.duration_ms * 10**6


def _end(
    span: trace.Span, record: RequestRecord, attributes: Mapping[str, Any], *, is_failure: bool
) -> trace.Span:
    span.set_attributes({key: value for key, value in attributes.items() if value not in (None, "")})
    span.set_attribute("modelyard.request_id", record.id)
    if is_failure:
        span.set_attribute("error.type", record.error or str(record.status))
        span.set_status(trace.StatusCode.ERROR)
    span.end(int(record.at * 1e9))
    return span


def _of_request(record: RequestRecord) -> dict[str, Any]:
    return {
        "http.request.method": record.method,
        "http.route": record.path,
        "http.response.status_code": record.status,
        "modelyard.error": record.error,
        "modelyard.requested_model": record.requested_model,
        "modelyard.key": record.key,
        "modelyard.decision": record.decision,
        "modelyard.cache_hit": record.is_cache_hit,
    }


def _of_backend(backend: BackendSpec) -> dict[str, Any]:
    facts: dict[str, Any] = {"gen_ai.provider.name": _PROVIDERS.get(backend.provider, backend.provider)}
    if backend.model and "*" not in backend.model:
        facts["gen_ai.request.model"] = backend.model
    if origin := backend.origin:
        facts |= {
            "server.address": origin.host,
            "server.port": None if origin.is_unix_socket else origin.port,
        }
    return facts


def _of_call(record: RequestRecord) -> dict[str, Any]:
    first = record.first_token_ms if record.stream else None
    return {
        "gen_ai.request.stream": record.stream or None,
        "gen_ai.response.time_to_first_chunk": None if first is None else first / 1000,
        "gen_ai.usage.input_tokens": record.input_tokens or None,
        "gen_ai.usage.output_tokens": record.output_tokens or None,
        "gen_ai.usage.cache_read.input_tokens": record.cached_tokens or None,
        "modelyard.model": record.model,
        "modelyard.backend": record.backend,
        "modelyard.wait_seconds": record.wait_ms / 1000,
        "modelyard.usage_is_estimated": record.is_estimated,
        **{f"modelyard.cost.{currency}": amount for currency, amount in (record.cost or {}).items()},
    }
