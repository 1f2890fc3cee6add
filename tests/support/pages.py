"""Moving about the dashboard with Playwright."""

import shutil

from playwright.async_api import expect

from modelyard.server.access.owner_token import read_token, sign_in_link
from tests.support.needs import unavailable

PAGES = (
    "overview",
    "requests",
    "usage",
    "playground",
    "local",
    "backends",
    "models",
    "decisions",
    "keys",
    "config",
    "api",
)


async def launch_chromium(playwright):
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        unavailable("Chromium is not on PATH")
    return await playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


async def visit(page, gateway, name):
    """As the owner, unless the page has been to the dashboard already or the gateway has another home."""
    if not page.url.startswith(gateway.url) and (token := read_token()):
        await page.goto(sign_in_link(gateway.url, token))
    await page.goto(f"{gateway.url}/dashboard/#/{name}")
    await page.wait_for_selector(f"[data-key={name}][data-ready]")


async def press(page, name):
    """In the dialog, if one is open."""
    scope = page.locator("dialog[open]") if await page.locator("dialog[open]").count() else page
    await scope.get_by_role("button", name=name, exact=True).click()


async def fill(page, values):
    for label, value in values.items():
        await page.get_by_label(label, exact=True).last.fill(value)


async def shows(page, text):
    await expect(page.get_by_text(text).first).to_be_visible()


async def say(page, message):
    await page.get_by_label("Message", exact=True).press_sequentially(message)
    await page.keyboard.press("Enter")
