from playwright.async_api import expect

from tests.support.backend import fails, responds
from tests.support.pages import fill, press, say, shows, visit


async def choose(page, provider):
    await page.locator("dialog").get_by_role("button", name=provider).first.click()


async def review_and_apply(page):
    await press(page, "Review")
    diff = await page.locator(".diff").inner_text()
    await press(page, "Apply")
    await expect(page.locator("dialog")).to_have_count(0)
    return diff


async def test_a_newcomer_is_led_from_an_empty_install_to_a_first_answer(page, serve, backend):
    gateway = await serve("version: v0.3\n")
    backend.script(responds({"data": [{"id": "tiny"}, {"id": "huge"}]}))
    await visit(page, gateway, "overview")
    await page.get_by_role("link", name="Add Model").click()
    await choose(page, "OpenAI-compatible")
    await fill(page, {"Address": backend.endpoint, "API key": "typed-secret"})
    await press(page, "Connect")
    await page.get_by_role("checkbox", name="tiny discovered").check()
    diff = await review_and_apply(page)
    assert "name: tiny" in diff and "typed-secret" not in diff + gateway.service.options.file.read_text()

    await page.get_by_role("link", name="Overview").click()
    await page.get_by_role("link", name="Open the playground").click()
    await say(page, "Hello")
    await expect(page.locator(".facts")).to_contain_text("Tokens")
    assert backend.requests[-1].json["model"] == "tiny"
    assert backend.requests[-1].headers["authorization"] == "Bearer typed-secret"


async def test_built_in_and_typed_ids_take_the_advanced_settings(page, serve, start_backend):
    provider = await start_backend(fails(404))
    gateway = await serve("version: v0.3\n")
    await visit(page, gateway, "models")
    await press(page, "Add Model")
    await choose(page, "api.anthropic.com")
    await fill(page, {"Address": f"http://{provider.endpoint}"})
    await press(page, "Connect")
    await shows(page, "You can still type a model ID")
    await page.get_by_role("checkbox", name="claude-sonnet-5 ").first.check()
    await fill(page, {"Model ID": "unlisted"})
    await page.keyboard.press("Enter")
    await page.get_by_text("Advanced settings").click()
    await fill(page, {"Name prefix": "a/", "Tags": "x, 1.10", "Input, per 1M tokens": "2.5", "Retries": "2"})
    await page.get_by_label("Reasoning family").select_option("qwen3")
    await review_and_apply(page)

    built_in, typed = gateway.service.config.document.providers.models
    assert (built_in.name, built_in.catalog) == ("a/claude-sonnet-5", "anthropic/claude-sonnet-5")
    assert (typed.name, typed.provider_model_id, typed.reasoning.family) == (
        "a/unlisted",
        "unlisted",
        "qwen3",
    )
    for spec in gateway.service.config.models.values():
        assert (spec.pricing.rates().prompt, spec.reliability.retry_count) == (2.5, 2)
        assert {"x", "1.10"} <= spec.card.labels


async def test_manual_setup_shows_faults_and_keeps_what_was_typed(page, serve, backend, start_backend):
    gateway = await serve("version: v0.3\n")
    await visit(page, gateway, "models")
    await press(page, "Add Model")
    await press(page, "Manual setup")
    await fill(page, {"Name": "mine", "Provider model ID": "served", "Address": backend.endpoint})
    await press(page, "Add backend")
    await fill(page, {"Address": (await start_backend()).endpoint})
    await page.get_by_label("API format").select_option("responses")
    await page.locator("summary", has_text="Reasoning").click()
    await page.get_by_label("Type", exact=True).select_option("chat_template_kwargs")
    await press(page, "Review")
    await shows(page, "needs both type and parameter")
    await expect(page.get_by_role("button", name="Apply")).to_be_disabled()
    await press(page, "Back")
    await fill(page, {"Parameter": "think"})
    await page.locator("summary", has_text="Delivery").click()
    await page.get_by_label("Balancing").select_option("prefix_affinity")
    await review_and_apply(page)
    (model,) = gateway.service.config.document.providers.models
    assert (model.api_format, model.reasoning.parameter, len(model.backend_refs)) == ("responses", "think", 2)
    assert model.reliability.lb_policy == "prefix_affinity"


async def test_editing_removing_restoring_and_exporting(page, serve, backend):
    refs = f"[{{endpoint: '{backend.endpoint}', api_key: literal-secret}}]"
    text = f"providers:\n  models:\n    - name: old # ours\n      backend_refs: {refs}\n"
    gateway = await serve(text)
    file = gateway.service.options.file
    await visit(page, gateway, "models")
    await press(page, "Edit old")
    await fill(page, {"Name": "new"})
    await review_and_apply(page)
    assert file.read_text() == text.replace("old", "new") + "      provider_model_id: old\n"
    await gateway.chat("new")
    assert backend.requests[-1].json["model"] == "old"

    await press(page, "Remove new")
    await page.wait_for_selector(".diff")
    file.write_text(file.read_text() + "# meanwhile\n")
    await press(page, "Apply")
    await shows(page, "has changed since")
    await press(page, "Apply")
    await shows(page, "No provider models yet")

    await visit(page, gateway, "config")
    await press(page, "Restore version 1")
    await press(page, "Apply")
    await shows(page, "Applied: Restore")
    assert file.read_text() == text
    async with page.expect_download() as download:
        await press(page, "Export")
    assert (await (await download.value).path()).read_text() == text.replace("literal-secret", '"${HIDDEN}"')

    file.chmod(0o444)
    await visit(page, gateway, "models")
    await shows(page, "is read-only")
    await expect(page.get_by_role("button", name="Add Model")).to_be_disabled()
