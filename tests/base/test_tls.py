"""Whom outgoing connections trust. Python 3.13 and later are the stricter test."""

import asyncio
import ssl
import sys

import pytest

from modelyard.base.hub_client import share_trust_with_hub
from modelyard.base.problems import UserError
from modelyard.base.tls import new_tls_context
from modelyard.cli.control_client import ControlClient
from modelyard.config.schema.services.observability import Exporter, Tracing
from modelyard.config.schema.services.valkey import TlsFiles, ValkeyServer
from modelyard.stores.valkey.connection import Valkey
from modelyard.telemetry.record import RequestRecord
from modelyard.telemetry.tracing import Tracer
from tests.support.backend import responds
from tests.support.gateway import document
from tests.support.tls import issue_by_hand
from tests.support.valkey import PASSWORD, running_valkey

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs openssl and Valkey")


@pytest.fixture
async def private(start_backend, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("no_proxy", "*")
    return await start_backend(ssl=issue_by_hand(tmp_path))


def at(backend):
    url = f"https://localhost:{backend.port}/v1"
    return document({"name": "m", "backend_refs": [{"provider": "vllm", "base_url": url}]})


def test_strict_checks_are_off_where_python_turns_them_on(monkeypatch):
    strict = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    monkeypatch.setattr(ssl, "create_default_context", lambda cafile: strict)
    assert not new_tls_context().verify_flags & ssl.VERIFY_X509_STRICT


async def test_backends_are_checked_against_the_file_as_it_is_now(serve, private, tmp_path):
    file, gateway = tmp_path / "ca.pem", await serve(at(private))
    right = file.read_bytes()
    issue_by_hand(tmp_path)
    assert "not trusted" in (await gateway.chat("m")).text
    file.write_text("cut short")
    assert "SSL_CERT_FILE cannot be used: it holds no PEM certificate" in (await gateway.chat("m")).text
    file.write_bytes(right)
    assert (await gateway.chat("m")).status_code == 200


async def test_the_hubs_client_takes_a_private_authority(private):
    from huggingface_hub import get_session

    share_trust_with_hub()
    url = f"https://localhost:{private.port}/v1/chat/completions"
    assert (await asyncio.to_thread(get_session().post, url, json={"model": "m"})).status_code == 200


async def test_commands_take_a_private_authority_and_name_a_bad_file(private, tmp_path):
    def ask(scheme):
        client = ControlClient(f"{scheme}://localhost:{private.port}", None)
        return client.get("models") if scheme == "https" else client

    private.default = responds(b'{"data": []}')
    assert await asyncio.to_thread(ask, "https") == {"data": []}
    (tmp_path / "ca.pem").write_text("cut short")
    with pytest.raises(UserError, match="SSL_CERT_FILE cannot be used"):
        ask("https")
    assert ask("http")


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "OTEL_EXPORTER_OTLP_CERTIFICATE", "NOTHING"])
async def test_spans_reach_a_collector_only_if_its_authority_is_trusted(
    private, tmp_path, monkeypatch, variable
):
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
    monkeypatch.setattr("modelyard.telemetry.tracing._EXPORT_SECONDS", 0.5 if variable == "NOTHING" else 20)
    private.default = responds(b"")
    tracer = Tracer(Tracing(exporter=Exporter(endpoint=f"https://localhost:{private.port}")))
    tracer.note(RequestRecord("id", 1e9, "GET", "/", 200, "", "m", "m", "b", None, False, 1), None)
    await tracer.close()
    assert [each.path for each in private.requests] == ([] if variable == "NOTHING" else ["/v1/traces"])


async def test_valkey_takes_a_private_authority_and_a_client_certificate(tmp_path, cleanup, unused_tcp_port):
    issue_by_hand(tmp_path)
    files = TlsFiles(*(tmp_path / name for name in ("ca.pem", "cert.pem", "key.pem")))
    server = await cleanup.enter_async_context(running_valkey(tmp_path))
    settings = "tls-ca-cert-file {} tls-cert-file {} tls-key-file {}".format(*files)
    assert await server.ask(f"CONFIG SET {settings} tls-port {unused_tcp_port}") == b"+OK"
    valkey = Valkey(ValkeyServer("127.0.0.1", unused_tcp_port, password=PASSWORD, timeout=20, tls=files))
    cleanup.push_async_callback(valkey.close)
    assert await valkey.call("PING")
