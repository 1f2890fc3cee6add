"""A private authority as people make one, an HTTPS backend, and a proxy in front of it."""

import asyncio
import contextlib
import ssl
import subprocess

import pytest
import trustme

NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes")


def issue_by_hand(folder):
    """Writes ca.pem, and cert.pem and key.pem for localhost. The authority has no key usage."""
    authority = ("-subj", "/CN=Home CA", "-keyout", "ca.key", "-out", "ca.pem")
    leaf = ("-subj", "/CN=localhost", "-keyout", "key.pem", "-out", "cert.pem", "-CA", "ca.pem")
    leaf += ("-CAkey", "ca.key", "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1")
    for arguments in (authority, (*leaf, "-addext", "basicConstraints=CA:FALSE")):
        command = ["openssl", "req", "-x509", *NEW_KEY, *arguments]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    return context


@pytest.fixture
async def secure(start_backend, tmp_path, monkeypatch):
    """An HTTPS backend whose certificate is trusted, for the names localhost and provider.test."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost", "provider.test").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    for name in ("HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy", "NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    return await start_backend(ssl=context)


@pytest.fixture
async def proxy(secure):
    """Tunnels every CONNECT to the HTTPS backend, and records what it was asked."""
    asked = []

    async def copy(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def tunnel(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).decode())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", secure.port)
        writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    with contextlib.closing(await asyncio.start_server(tunnel, "127.0.0.1", 0)) as server:
        yield server.sockets[0].getsockname()[1], asked
