from datetime import datetime

from playwright.async_api import expect

from tests.support.backend import fails
from tests.support.gateway import provider_model, routed
from tests.support.pages import visit


async def test_the_filter_searches_attempts_and_a_phone_shows_the_detour_date_and_key(
    page, serve, backend, start_backend
):
    models = [provider_model("down", await start_backend(fails(503))), provider_model("up", backend)]
    gateway = await serve(routed(models, fallback={"circuit_breaker": {"consecutive_failures": 1}}))
    key = (await gateway.http.post("/router/v1/keys", json={"name": "laptop"})).json()["key"]
    for name, request_id in (("auto", "failed-over"), ("auto", "passed-over"), ("up", "named-503")):
        await gateway.chat(name, headers={"x-api-key": key, "x-request-id": request_id})
    await page.set_viewport_size({"width": 375, "height": 740})
    await visit(page, gateway, "requests")
    rows = page.locator("tbody tr")
    await page.keyboard.press("/")
    for word, found in (("down", 2), ("503", 1), ("laptop", 3), ("fallback", 2), ("named-503", 1), ("", 3)):
        await page.keyboard.press("ControlOrMeta+a")
        await page.keyboard.press("Delete")
        await page.keyboard.type(word)
        await expect(rows).to_have_count(found)
    for text in ("after down: skipped", "fallback", "laptop", str(datetime.now().year)):
        await expect(rows.nth(1)).to_contain_text(text, use_inner_text=True)
    for row, first in ((1, "skippedis cooling down after a failure"), (2, "503it failed")):
        await rows.nth(row).get_by_role("button").press("Enter")
        await expect(page.locator("dialog tbody tr")).to_contain_text([first, "upbackend-1200"])
        await page.keyboard.press("Escape")
