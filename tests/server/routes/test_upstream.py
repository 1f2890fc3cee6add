import sys

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.gateway import HELLO
from tests.support.local import Machine, loaded, yard_of
from tests.support.pages import launch_chromium
from tests.support.stand_ins import fake_model

ADMIN, CLIENT = "sk-an-admin-key-for-tests", "sk-a-client-key-for-tests"
AS_ADMIN = {"x-api-key": ADMIN}
AUTH = {"admin_keys": [ADMIN], "inference_keys": [CLIENT]}


@pytest.fixture
async def gateway(serve, tmp_path):
    machine = Machine(tmp_path)
    machine.model("a")
    command = [str(machine.llama.path), "--host", "127.0.0.1", "--port", "${PORT}", "--model"]
    declared = {"org/b c": {"command": [*command, fake_model(tmp_path / "b.gguf")]}}
    alias = {"name": "other", "provider_model_id": "a", "backend_refs": [{"provider": "local"}]}
    return await serve(
        machine.document(auth=AUTH, models={"declared": declared}, providers={"models": [alias]})
    )


async def test_it_loads_the_model_and_passes_a_stream_on(gateway):
    body = {"messages": HELLO, "stream": True}
    for name, model in (("org/b%20c", "org/b c"), ("other", "a")):
        reply = await gateway.http.post(f"/upstream/{name}/v1/chat/completions", json=body, headers=AS_ADMIN)
        assert reply.text.endswith("data: [DONE]\n\n")
        assert await loaded(gateway) == [model]
    assert yard_of(gateway).request_counts() == (0, 0)
    assert (await gateway.http.get("/upstream/a/props", auth=("me", ADMIN))).status_code == 200
    assert (await gateway.http.get("/upstream/a?x=1", headers=AS_ADMIN)).headers["location"] == "./a/?x=1"
    assert (await gateway.http.get("/upstream/nobody/props", headers=AS_ADMIN)).status_code == 404


async def test_only_an_admin_gets_in_and_no_refused_request_loads_anything(gateway):
    for method in ("GET", "POST"):
        for headers in ({}, {"x-api-key": CLIENT}):
            reply = await gateway.http.request(method, "/upstream/a/slots", headers=headers)
            assert (reply.status_code, reply.headers["www-authenticate"][:5]) == (401, "Basic")
        elsewhere = {"origin": "http://localhost:1"}
        reply = await gateway.http.request(method, "/upstream/a/slots", headers=elsewhere, auth=("me", ADMIN))
        assert reply.status_code == 403
    assert (await gateway.http.get("/router/v1/config", auth=("me", ADMIN))).status_code == 401
    assert (await gateway.http.get("/upstream/a/bundle.js", headers=AS_ADMIN)).status_code == 409
    assert await loaded(gateway) == []


async def test_an_engines_page_works_but_cannot_read_the_dashboards_token(serve, tmp_path):
    (tmp_path / "index.html").write_text(
        "<script>let seen; try { seen = localStorage.getItem('modelyard.key') } catch { seen = 'denied' }"
        "\nfetch('note.txt').then((it) => it.text(), () => 'cut off')"
        ".then((note) => { document.title = `${seen}, ${note}` })</script>"
    )
    (tmp_path / "note.txt").write_text("from the engine")
    command = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "${PORT}"]
    gateway = await serve(
        {"auth": AUTH, "models": {"declared": {"a": {"command": command, "health_path": "/"}}}}
    )
    async with async_playwright() as playwright:
        browser = await launch_chromium(playwright)
        page = await browser.new_page(http_credentials={"username": "me", "password": ADMIN})
        for host, seen in (("127.0.0.1", "null, from the engine"), ("another.localhost", "denied, cut off")):
            address = f"http://{host}:{gateway.http.base_url.port}"
            await page.goto(f"{address}/dashboard/")
            await page.evaluate("localStorage.setItem('modelyard.key', 'the token')")
            await page.goto(f"{address}/upstream/a")
            await expect(page).to_have_title(seen, timeout=30_000)
        await browser.close()
