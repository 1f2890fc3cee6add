import os
import signal
import threading

import pytest
from playwright.async_api import expect

from tests.support.gateway import document, eventually, provider_model, running_gateway
from tests.support.hub import hub_fixture  # noqa: F401
from tests.support.local import Machine
from tests.support.model_files import write_embedding_model, write_model
from tests.support.pages import press, shows, visit
from tests.support.releases import Mirror, tar_of
from tests.support.stand_ins import write_kcpps
from tests.support.tiny_ggufs import write_tiny_gguf

PHONE = {"width": 375, "height": 740}


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


async def fits_across(locator):
    return await locator.evaluate("it => it.scrollWidth <= it.clientWidth")


async def pull(page, reference, name):
    await press(page, "Pull a model")
    await page.keyboard.type(reference)
    await page.keyboard.press("Tab")
    await page.keyboard.type(f"{name}\n")


async def test_a_load_is_cancelled_and_a_failure_stays_in_the_row(page, serve, machine, tmp_path):
    machine.model("fine")
    machine.model("stuck", load_gate=tmp_path / "gate")
    gateway = await serve(machine.document())
    await page.set_viewport_size(PHONE)
    await visit(page, gateway, "local")
    await press(page, "Load stuck")
    await press(page, "Cancel stuck")
    await expect(page.get_by_label("Load stuck", exact=True)).to_be_visible()
    assert (machine.llama.running, await page.locator(".toast").count()) == ([], 0)

    (tmp_path / "gate").touch()
    await gateway.chat("stuck")
    os.kill(machine.llama.starts[-1]["pid"], signal.SIGKILL)
    await shows(page, "was ended by SIGKILL")
    assert await fits_across(page.locator(".scrolls"))
    await visit(page, gateway, "overview")
    await shows(page, "1 local model failed: stuck")
    await page.get_by_role("link", name="1 local model failed").click()
    await expect(page.locator("tbody .mono")).to_have_text(["stuck"])


async def test_a_log_wraps_marks_errors_and_follows_through_a_restart(page, machine, tmp_path):
    machine.model("a", fail_load="error: " + "x" * 500)
    file, log = tmp_path / "config.yaml", page.get_by_role("log")
    async with running_gateway(file, machine.document()) as gateway:
        await gateway.chat("a")
        await visit(page, gateway, "local")
        await press(page, "Logs a")
        await expect(log.locator(".bad")).to_have_count(2)
        assert await fits_across(log)
    machine.model("a")
    async with running_gateway(file, machine.document(), port=int(gateway.url.split(":")[-1])) as gateway:
        await gateway.chat("a")
        await expect(log.locator("div").last).to_have_text("listening")
        await expect(log.get_by_text("loading a")).to_have_count(2)


async def test_a_model_is_found_pulled_under_two_names_and_removed(page, serve, hub, machine, tmp_path):
    write_model(tmp_path / "chat" / "tiny-Q4_K_M.gguf")
    hub.publish("ours/tiny", tmp_path / "chat")
    gateway = await serve(machine.document())
    await visit(page, gateway, "local")
    await press(page, "Find a model")
    await page.keyboard.type("tiny\n")
    await expect(page.locator(".found")).to_contain_text("fits")
    await press(page, "Choose ours/tiny:Q4_K_M")
    await page.keyboard.type("first\n")
    await shows(page, "Chat with it")
    await pull(page, "ours/tiny:Q4_K_M", "second")
    await expect(page.get_by_label("Load second")).to_be_visible()
    assert (await gateway.chat("second")).status_code == 200

    for name, outcome in (("first", "Its weights stay"), ("second", "That frees")):
        await press(page, f"Manage {name}")
        await shows(page, "Trained context")
        await press(page, "Remove")
        await shows(page, outcome)
        await press(page, "Remove")
        await shows(page, f"Removed {name}")
    await shows(page, "No local models yet")
    await expect(page.get_by_text("Chat with it")).to_have_count(0)
    assert machine.llama.running == list((tmp_path / "hub-cache").rglob("*.gguf")) == []


async def test_a_dialog_says_why_a_model_cannot_be_removed_or_tuned(page, serve, machine):
    machine.model("main")
    await visit(page, await serve(machine.document(providers={"defaults": {"model": "main"}})), "local")
    await press(page, "Manage main")
    await shows(page, "Export")
    await press(page, "Remove")
    await expect(page.locator("dialog [role=alert]").last).to_contain_text('The config names "main"')
    await press(page, "Tune")
    await page.keyboard.type("3m\n")
    await expect(page.locator("dialog input:invalid")).to_have_value("3m")


async def test_a_cancelled_install_is_offered_again(page, serve, hub, machine, tmp_path, monkeypatch):
    class Held(dict):
        def get(self, path):
            released.wait()
            return super().get(path)

    write_embedding_model(tmp_path / "embedder" / "e-F16.gguf")
    hub.publish("ours/embedder", tmp_path / "embedder")
    released, build = threading.Event(), tar_of({"llama-server": machine.llama.path.read_text()})
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    with Mirror() as mirror:
        mirror.files = Held()
        mirror.publish_llama("b1", {f"llama-b1-bin-ubuntu-{it}.tar.gz": build for it in ("x64", "arm64")})
        monkeypatch.setenv("MODELYARD_ENGINE_MIRROR", mirror.url)
        gateway = await serve({})
        await visit(page, gateway, "local")
        await pull(page, "ours/embedder", "e")
        await eventually(lambda: mirror.requests)
        await press(page, "Cancel")
        await shows(page, "1 model cannot be loaded: llama.cpp is not installed.")
        await press(page, "Load e")
        await shows(page, "llama.cpp was not found")
        released.set()
        await press(page, "Install llama.cpp")
        await expect(page.locator("tbody")).to_contain_text("unloaded")
    await press(page, "Load e")
    await expect(page.get_by_label("Unload e")).to_be_visible()
    await pull(page, "ours/embedder", "again")
    await shows(page, "Clients ask for this embedding model as again")
    await expect(page.get_by_text("Chat with it")).to_have_count(0)


@pytest.mark.engine
async def test_a_real_model_is_tuned(page, serve, tmp_path, llama_server):
    model = write_tiny_gguf(tmp_path / "m.gguf")
    write_kcpps(tmp_path / "kcpps", "m", model_param=model, contextsize=256, threads=1, batchsize=64)
    gateway = await serve({"backend": {"mode": "llama_sdcpp"}, "llama": {"binary_path": str(llama_server)}})
    await visit(page, gateway, "local")
    await press(page, "Manage m")
    await shows(page, "Trained context")
    await press(page, "Tune")
    await page.keyboard.type("90\n")
    await shows(page, "Writing fresh text")


async def test_a_phone_shows_a_dead_backend_first_and_a_missing_key(page, serve, backend, start_backend):
    dead, keyless = await start_backend(), provider_model("keyless", backend)
    keyless["backend_refs"][0]["api_key_env"] = "NOT_SET_ANYWHERE"
    gateway = await serve(document(provider_model("live", backend), keyless, provider_model("dead", dead)))
    await dead.stop()
    for name in ("dead", "dead", "live"):
        await gateway.chat(name)
    await page.set_viewport_size(PHONE)
    await visit(page, gateway, "overview")
    await page.get_by_text("2 backends failing").click()
    await expect(page.locator("tbody .mono")).to_have_text(["dead", "keyless", "live"])
    for words in ("2 failures in a row", "Last failure:", "no key"):
        await expect(page.get_by_text(words)).to_be_in_viewport(ratio=1)


async def test_a_pull_cannot_take_a_name_that_leads_to_another_model(page, serve, hub, backend):
    gateway = await serve(document(provider_model("m", backend)) | {"model_groups": {"g": {"models": ["m"]}}})
    await visit(page, gateway, "local")
    for name in ("m", "g", "auto"):
        await pull(page, "ours/model", name)
        await shows(page, f'Requests for "{name}" already go to another model')
        await press(page, "Close")
    assert hub.requests == []
