import threading

from playwright.async_api import expect

from modelyard.server.access.owner_token import sign_in_link
from tests.support.cluster import Cluster
from tests.support.gateway import document, provider_model, routed
from tests.support.hub import hub_fixture  # noqa: F401
from tests.support.local import Machine, loaded
from tests.support.model_files import write_model
from tests.support.pages import PAGES, fill, press, shows, visit

MARKUP = "<img src=x onerror=alert(1)>"


async def test_every_page_fits_a_phone_keeps_names_as_text_and_calls_nobody_else(page, serve, backend):
    gateway = await serve(routed([provider_model(MARKUP, backend)], description=MARKUP))
    await gateway.chat("auto")
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    await page.set_viewport_size({"width": 360, "height": 740})
    for name in PAGES:
        await visit(page, gateway, name)
        await expect(page.locator("main")).to_contain_text(
            "/router/v1/config/apply"
            if name == "api"
            else {"local": "No local models", "keys": "No stored keys"}.get(name, MARKUP)
        )
        assert await page.locator("main img").count() == 0
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, name
    assert all(url.startswith(gateway.url) for url in urls)


async def test_local_models_load_show_their_logs_export_and_unload(page, serve, tmp_path):
    machine = Machine(tmp_path)
    machine.model("small")
    machine.model("doomed", fail_load=MARKUP)
    (tmp_path / "kcpps" / "broken.kcpps").write_text("{")
    gateway = await serve(machine.document())
    await visit(page, gateway, "local")
    await shows(page, "is not valid JSON")
    await press(page, "Load doomed")
    await expect(page.locator("tr", has_text="doomed")).to_contain_text("exited with code 1")
    await press(page, "Logs doomed")
    await expect(page.get_by_role("log")).to_contain_text(MARKUP)
    await page.keyboard.press("Escape")

    await press(page, "Load small")
    await expect(page.get_by_label("Unload small")).to_be_visible()
    await press(page, "Manage small")
    await shows(page, "Chat with it")
    async with page.expect_download() as download:
        await press(page, "Export")
    assert (await download.value).suggested_filename == "small.kcpps"
    await visit(page, gateway, "overview")
    await expect(page.locator(".items")).to_contain_text("smallready")
    await expect(page.locator(".lanes .mono")).to_have_text(["doomed", "small"])
    await visit(page, gateway, "local")
    await press(page, "Unload small")
    await expect(page.get_by_label("Load small", exact=True)).to_be_visible()
    assert await loaded(gateway) == []


async def test_a_master_shows_its_nodes_and_loads_a_model_on_one(page, tmp_path, cleanup):
    cluster = Cluster(tmp_path, cleanup)
    cluster.b.model("far")
    master = await cluster.start()
    await visit(page, master, "local")
    await press(page, "Load far")
    await expect(page.get_by_label("Unload far")).to_be_visible()
    assert await loaded(cluster.b.gateway) == ["far"]
    await cluster.a.stop()
    await visit(page, master, "backends")
    await expect(page.locator("tr", has_text=cluster.a.url)).to_contain_text("unavailable")
    await expect(page.locator("tr", has_text=cluster.b.url)).to_contain_text("far")


async def test_a_pull_shows_its_progress_and_can_be_cancelled(page, serve, hub, tmp_path):
    write_model(tmp_path / "repository" / "tiny-Q4_K_M.gguf", tensors={"token_embd.weight": 4 << 20})
    hub.publish("ours/tiny", tmp_path / "repository")
    hub.stall = threading.Event()
    hub.faults.append(lambda content: content[: len(content) * 3 // 4])
    gateway = await serve(Machine(tmp_path).document())
    await visit(page, gateway, "local")
    for ending in ("Cancel", "Dismiss"):
        await press(page, "Pull a model")
        await fill(page, {"Hugging Face repository": "ours/tiny", "Name": "mine"})
        await press(page, "Pull")
        await shows(page, "of 16.0 MB" if ending == "Cancel" else "Chat with it")
        await press(page, ending)
        await expect(page.get_by_text("Downloads")).to_have_count(0)
        hub.stall.set()
    await expect(page.get_by_label("Load mine")).to_be_visible()


async def test_a_visitor_looks_and_the_link_signs_in(page, serve, backend):
    gateway = await serve(document(provider_model("mine", backend)))
    await gateway.chat("mine")
    await page.goto(f"{gateway.url}/dashboard")
    for name in ("overview", "requests", "usage", "playground", "local", "backends", "api"):
        await visit(page, gateway, name)
        await expect(page.locator("dialog[open]")).to_have_count(0)
    await page.goto(f"{gateway.url}/dashboard/#/config")
    await shows(page, "modelyard dashboard")
    await page.goto(sign_in_link(gateway.url, gateway.service.control.owner_token))
    await shows(page, "Sign out")
    assert page.url == f"{gateway.url}/dashboard/#/overview"
    await visit(page, gateway, "config")
    await shows(page, "config.yaml")


async def test_signing_in_by_keyboard_themes_and_a_lost_gateway(page, serve, backend):
    gateway = await serve(document(provider_model("mine", backend), auth={"admin_keys": ["the-admin-key"]}))
    await page.goto(f"{gateway.url}/dashboard#/backends")
    for key, outcome in (("wrong", "is not an admin key"), ("the-admin-key", "mine")):
        await expect(page.get_by_label("Admin key")).to_be_focused()
        await page.keyboard.press("ControlOrMeta+a")
        await page.keyboard.type(f"{key}\n")
        await shows(page, outcome)
    assert await page.context.cookies() == []
    await page.keyboard.type("/nothing")
    await shows(page, "No backends match")

    colour = "getComputedStyle(document.body).backgroundColor"
    light = await page.evaluate(colour)
    await press(page, "Theme")
    await page.reload()
    await shows(page, "mine")
    assert await page.evaluate(colour) != light

    await visit(page, gateway, "backends")
    await gateway.service.drain()
    await shows(page, "may be out of date")
    await shows(page, "mine")
