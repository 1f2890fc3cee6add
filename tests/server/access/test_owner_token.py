"""Being on loopback allows looking. Anything more takes an admin key or the owner's token."""

import asyncio
import json
import re
import shutil
import socket
import stat

import httpx
import pytest

from modelyard.server.access.owner_token import keep_token, read_token, token_file
from modelyard.server.control.needs import need_for
from modelyard.server.route import Need
from tests.cli.test_local_commands import modelyard
from tests.support.envoy import is_listening
from tests.support.gateway import HELLO, document, provider_model, write_config
from tests.support.local import Machine
from tests.support.needs import unavailable
from tests.support.process import serving

NGINX = """daemon off; master_process off; pid nginx.pid; events {}
http {
  access_log off;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server { listen 127.0.0.1:%d; location / { proxy_pass %s; } }
}"""
OPEN = {
    *(f"get {name}" for name in ("backends", "catalog", "models", "nodes", "pulls", "runtimes", "summary")),
    *(f"get {name}" for name in ("library", "requests", "requests/1", "usage", "usage/series")),
    "get engines/missing",
    *(f"post {name}" for name in ("load", "unload", "route/preview")),
}


@pytest.fixture
def behind_nginx(cleanup, tmp_path):
    async def start(url):
        program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin") or unavailable("No nginx")
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        (tmp_path / "nginx.conf").write_text(NGINX % (port, url))
        process = await asyncio.create_subprocess_exec(
            program, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"
        )
        cleanup.push_async_callback(process.wait)
        cleanup.callback(process.kill)
        while not await is_listening(port):
            assert process.returncode is None
            await asyncio.sleep(0.02)
        return await cleanup.enter_async_context(httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}"))

    return start


@pytest.mark.parametrize("profile", ["secure", "trusted_lan"])
async def test_a_plain_proxy_opens_only_looking_and_inference(serve, backend, behind_nginx, profile):
    gateway = await serve(document(provider_model("m", backend), security={"profile": profile}))
    proxy, admitted = await behind_nginx(gateway.url), set()
    for template, methods in (await proxy.get("/router/v1/openapi.json")).json()["paths"].items():
        path = re.sub(r"\{\w+\}", "1", template)
        for method in methods:
            if (await proxy.request(method, path)).status_code != 401:
                admitted.add(f"{method} {path.removeprefix('/router/v1/')}")
    assert admitted == OPEN
    assert (await proxy.post("/v1/chat/completions", json={"model": "m", "messages": HELLO})).is_success
    made = await proxy.post("/router/v1/keys", json={"name": "a"}, headers={"x-api-key": read_token()})
    assert made.status_code == 201


@pytest.mark.parametrize("method", ["GET", "HEAD", "POST", "DELETE"])
@pytest.mark.parametrize("name", ["something-new", "models/new", "config/"])
def test_a_new_route_is_closed(method, name):
    assert need_for(method, f"/router/v1/{name}") is Need.CONFIGURE


async def test_errors_that_may_quote_a_prompt_are_for_admins(serve, tmp_path):
    machine = Machine(tmp_path)
    machine.model("broken", fail_load="a secret plan")
    gateway = await serve(machine.document())
    await gateway.chat("broken", headers={"x-request-id": "first"})
    for name in ("requests", "requests/first"):
        told = (await gateway.http.get(f"/router/v1/{name}")).text
        assert "exited with code 1" in told and "a secret plan" not in told
        seen = await gateway.http.get(f"/router/v1/{name}", auth=None)
        assert seen.is_success and "exited with code 1" not in seen.text


def test_the_token_is_kept_for_its_owner_alone():
    token = keep_token()
    assert stat.S_IMODE(token_file().stat().st_mode) == 0o600
    token_file().chmod(0o644)
    assert (keep_token(), stat.S_IMODE(token_file().stat().st_mode)) == (token, 0o600)
    token_file().write_text(json.dumps({"version": 1, "token": ""}))
    assert keep_token() == read_token() != token


async def test_a_token_that_cannot_be_saved_works_in_every_worker(home, tmp_path):
    (home / "state/owner-token.json").mkdir(parents=True)
    write_config(tmp_path / "config.yaml", document())
    async with serving("--config", tmp_path / "config.yaml", "--port", 0, "--workers", 2) as server:
        await server.has_said("#token=")
        assert "cannot be saved" in server.output
        headers = {"x-api-key": re.search(r"#token=(\S+)", server.output)[1], "connection": "close"}
        async with httpx.AsyncClient(base_url=server.url, headers=headers) as http:
            replies = await asyncio.gather(*(http.get("/router/v1/config") for _ in range(30)))
        assert {each.status_code for each in replies} == {200}


async def test_commands_use_the_token_by_themselves(serve):
    gateway = await serve(document(auth={"inference_keys": ["client-key"]}))
    for url in (gateway.url, gateway.url.replace("127.0.0.1", "localhost")):
        assert await modelyard("dashboard", "--url", url) == f"{url}/dashboard/#token={read_token()}\n"
    assert await modelyard("dashboard", "--token", "--url", gateway.url) == f"{read_token()}\n"
    assert (await modelyard("keys", "new", "ana", "--url", gateway.url)).startswith("my-")


async def test_the_token_goes_to_no_other_server_on_this_machine(serve, backend):
    gateway = await serve(document())

    async def passes_on(served):
        reply = await gateway.http.get(served.path, auth=None)
        await served.respond(reply.content, status=reply.status_code)

    backend.default = passes_on
    for command in (["keys", "list"], ["dashboard"]):
        assert "admin key" in await modelyard(*command, "--url", backend.endpoint)
    assert any("challenge=" in each.path for each in backend.requests)
    assert not any(read_token() in f"{each.path} {each.headers}" for each in backend.requests)
