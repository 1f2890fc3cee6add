import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from modelyard.config.schema.services.observability import Exporter, Tracing
from modelyard.telemetry.record import RequestRecord
from modelyard.telemetry.tracing import Tracer
from tests.support.backend import fails, responds
from tests.support.gateway import HELLO, document, provider_model, running_gateway

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
STEPS = [{"type": "call", "model": "m"}, {"type": "respond", "final": "m"}]
GRAPH = {"type": "graph", "graph": {"steps": STEPS}}


def attributes(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


@pytest.fixture
async def collector(start_backend):
    return await start_backend(responds(b"", headers={"content-type": "application/x-protobuf"}))


@pytest.fixture
def traced(tmp_path, backend, collector):
    def start(**settings):
        tracing = {
            "enabled": True,
            "exporter": {"endpoint": collector.endpoint, "insecure": True},
            **settings,
        }
        sections = {"global": {"services": {"observability": {"tracing": tracing}}}}
        model = provider_model("m", backend, provider_model_id="their-name")
        routing = {"decisions": [{"name": "all", "modelRefs": [{"model": "m"}], "algorithm": GRAPH}]}
        return running_gateway(tmp_path / "config.yaml", document(model, routing=routing, **sections))

    return start


def received(collector):
    batches = (ExportTraceServiceRequest.FromString(each.raw) for each in collector.requests)
    return [each for batch in batches for each in batch.resource_spans]


def spans(collector):
    return [span for each in received(collector) for scope in each.scope_spans for span in scope.spans]


async def test_a_request_joins_its_callers_trace_in_the_genai_conventions(traced, collector, backend):
    context = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "vendor=1"}
    async with traced(resource={"service_name": "edge"}) as gateway:
        reply = await gateway.chat("m", stream=True, headers=context)
    request, call = spans(collector)
    assert (collector.requests[0].path, attributes(received(collector)[0].resource)["service.name"]) == (
        "/v1/traces",
        "edge",
    )
    assert (request.trace_id.hex(), request.parent_span_id.hex(), request.trace_state) == (
        TRACE,
        PARENT,
        "vendor=1",
    )
    assert attributes(request)["modelyard.request_id"] == reply.headers["x-request-id"]
    assert (call.name, call.kind, call.parent_span_id) == (
        "chat their-name",
        Span.SPAN_KIND_CLIENT,
        request.span_id,
    )
    assert {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "vllm",
        "gen_ai.request.model": "their-name",
        "modelyard.model": "m",
        "server.address": "127.0.0.1",
        "server.port": backend.port,
        "gen_ai.usage.input_tokens": 5,
        "gen_ai.usage.output_tokens": 2,
    }.items() <= attributes(call).items()
    assert b"Hello" not in collector.requests[0].raw


async def test_a_failure_marks_both_spans_and_a_bad_traceparent_is_ignored(traced, collector, backend):
    backend.default = fails(500)
    async with traced() as gateway:
        await gateway.chat("m", headers={"traceparent": "nonsense"})
    assert [span.status.code for span in spans(collector)] == [Status.STATUS_CODE_ERROR] * 2
    assert spans(collector)[1].events[0].name == "modelyard.failed_attempt"
    assert "gen_ai.usage.input_tokens" not in attributes(spans(collector)[1])


async def test_a_graph_is_a_workflow_and_a_clients_mistake_is_no_error(traced, collector, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "from-outside")
    async with traced() as gateway:
        await gateway.chat("auto")
        await gateway.chat("unknown")
    _, graph, refused = spans(collector)
    assert (graph.name, attributes(graph)["gen_ai.usage.input_tokens"]) == ("invoke_workflow all", 10)
    assert (refused.status.code, attributes(refused).get("error.type")) == (Status.STATUS_CODE_UNSET, None)
    assert attributes(received(collector)[0].resource)["service.name"] == "from-outside"


async def test_a_server_span_has_the_path_without_its_query_and_the_clients_scheme(traced, collector):
    path, behind_a_proxy = "/openai/deployments/m/chat/completions", {"x-forwarded-proto": "https"}
    async with traced() as gateway:
        await gateway.http.post(f"{path}?key=secret", json={"messages": HELLO}, headers=behind_a_proxy)
        await gateway.http.post("/v1/messages", content=b"{")
    served = [attributes(span) for span in spans(collector) if span.kind == Span.SPAN_KIND_SERVER]
    assert [(each["url.scheme"], each["url.path"]) for each in served] == [
        ("https", path),
        ("http", "/v1/messages"),
    ]


async def test_a_burst_loses_no_span_while_the_collector_is_busy(collector):
    tracer = Tracer(Tracing(exporter=Exporter(endpoint=collector.endpoint, insecure=True)))
    record = RequestRecord("id", 1e9, "POST", "/v1/messages", 200, "", "m", "m", "backend-1", None, False, 1)
    for _ in range(1500):
        tracer.note(record, None)
        tracer.flush()
    await tracer.close()
    assert len(spans(collector)) == 3000


async def test_sampling_follows_the_caller(traced, collector):
    async with traced(sampling={"type": "probabilistic", "rate": 0}) as gateway:
        await gateway.chat("m")
        await gateway.chat("m", headers={"traceparent": f"00-{TRACE}-{PARENT}-01"})
    assert [span.trace_id.hex() for span in spans(collector)] == [TRACE] * 2


@pytest.mark.parametrize(
    ("endpoint", "insecure", "url"),
    [
        ("localhost:4317", True, "http://localhost:4318/v1/traces"),
        ("localhost:43170", False, "https://localhost:43170/v1/traces"),
        ("http://localhost:4318/", False, "http://localhost:4318/v1/traces"),
        ("https://localhost/otlp/v1/traces", True, "https://localhost/otlp/v1/traces"),
    ],
)
def test_endpoints_are_taken_as_people_write_them(endpoint, insecure, url):
    assert Exporter(endpoint=endpoint, insecure=insecure).url == url
