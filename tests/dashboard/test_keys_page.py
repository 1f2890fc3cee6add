from playwright.async_api import expect

from tests.support.accounts import priced
from tests.support.gateway import document
from tests.support.pages import press, shows, visit


async def submit(page, opener, values):
    await press(page, opener)
    for label, text in values.items():
        await page.locator("dialog[open]").get_by_label(label, exact=True).focus()
        await page.keyboard.press("ControlOrMeta+a")
        await page.keyboard.press("Delete")
        await page.keyboard.type(text)
    await page.locator("dialog[open] [type=submit]").press("Enter")


async def take_secret(page):
    secret = await page.locator(".secret pre").text_content()
    await press(page, "I have copied it")
    await expect(page.locator("dialog")).to_have_count(0)
    assert secret not in await page.content()
    return secret


async def test_a_keys_life_on_a_gateway_that_had_none(page, serve, backend):
    gateway = await serve(document(priced("dear", backend)))

    async def status(key):
        return (await gateway.chat("dear", headers={"x-api-key": key})).status_code

    await page.set_viewport_size({"width": 375, "height": 740})
    await visit(page, gateway, "keys")
    await press(page, "Teams")
    await submit(page, "New team", {"Name": "lab", "Budget": "20", "Period, in UTC": "week"})
    await shows(page, "$0.00 of $20.00 a week")
    await press(page, "Keys")
    await press(page, "New key")
    await shows(page, "every client, on this machine too, needs one")
    await page.keyboard.press("Escape")
    terms = {"Name": "laptop", "Team": "lab", "Budget": "0.005", "Requests a minute": "60", "Expires": "30d"}
    await submit(page, "New key", terms)
    first = await take_secret(page)
    assert [await status(key) for key in ("none", first, first)] == [401, 200, 429]

    await page.reload()
    row = page.locator("tbody tr")
    for text in ("team lab", "until", "60 requests a minute", "$0.009 of $0.005 a month", "used up"):
        await expect(row).to_contain_text(text, use_inner_text=True)
    assert await page.evaluate("document.documentElement.scrollWidth") <= 375
    await submit(page, "Edit laptop", {"Budget": "", "Expires": "soon"})
    await shows(page, "is not an expiry")
    await page.get_by_label("Expires", exact=True).press("ControlOrMeta+a")
    await page.keyboard.type("never\n")
    await shows(page, "Saved laptop")
    await submit(page, "Rotate laptop", {"The old secret works for": "0"})
    second = await take_secret(page)
    assert [await status(key) for key in (first, second)] == [401, 200]
    await submit(page, "Revoke laptop", {})
    await expect(row).to_contain_text("revoked")
    assert await status(second) == 401

    await press(page, "Teams")
    await submit(page, "Delete lab", {})
    await shows(page, "No teams")
    await press(page, "Audit log")
    await expect(row).to_contain_text(["team.delete", "key.revoke", "key.rotate", "budget: 0.005 → none"])
    await expect(row.nth(3).locator(".limit")).to_have_count(2)  # the budget and the expiry, and no more


async def test_an_admin_stays_signed_in_through_rotating_their_key_and_cannot_revoke_it(page, serve):
    gateway = await serve(document())
    old = (await gateway.http.post("/router/v1/keys", json={"name": "me", "admin": True})).json()["key"]
    await page.goto(f"{gateway.url}/dashboard/#/keys")
    await page.get_by_label("Admin key").press_sequentially(f"{old}\n")
    await expect(page.locator("dialog")).to_have_count(0)
    await submit(page, "Rotate me", {"The old secret works for": "0"})
    await take_secret(page)
    assert (await gateway.http.get("/router/v1/keys", headers={"x-api-key": old})).status_code == 401
    await page.reload()
    await press(page, "Revoke me")
    await shows(page, "would lock you out")
    await expect(page.locator("dialog [type=submit]")).to_be_disabled()
