"""Forms as people use them: with real keys, double clicks, and a file that changes meanwhile."""

from datetime import UTC, datetime

from playwright.async_api import expect

from modelyard.config.editing import document_file
from modelyard.config.stored_keys import read_keys
from tests.support.gateway import document, provider_model
from tests.support.pages import press, shows, visit


async def type_into(page, label, text):
    await page.get_by_label(label, exact=True).last.focus()
    await page.keyboard.press("ControlOrMeta+a")
    await page.keyboard.type(text)


async def apply(page):
    await page.get_by_role("button", name="Apply").click()
    await expect(page.locator("dialog")).to_have_count(0)


async def test_typing_finds_a_provider_and_tells_a_filter_from_an_id(page, serve, backend):
    gateway = await serve("version: v0.3\n")
    await visit(page, gateway, "models")
    await page.get_by_role("button", name="Add Model").dblclick()
    await type_into(page, "Search providers", "anthropic")
    await page.keyboard.press("Enter")
    await type_into(page, "Address", f"http://{backend.endpoint}")
    await type_into(page, "Model ID", "sonnet")
    await page.keyboard.press("Enter")
    await press(page, "Review")
    await shows(page, 'Is "sonnet" a model\'s whole ID?')
    await page.get_by_role("checkbox", name="claude-sonnet-5 ").first.check()
    await press(page, "Review")
    await shows(page, "Review: Add claude-sonnet-5, Make")
    await press(page, "Back")
    await type_into(page, "Model ID", "unlisted")
    await page.keyboard.press("Tab")
    await expect(page.get_by_role("button", name="Add ID")).to_be_focused()
    for _ in range(3):
        await page.keyboard.press("Escape")
    await shows(page, "What you typed is not saved")
    await press(page, "Review")
    await apply(page)
    assert list(gateway.service.config.models) == ["claude-sonnet-5", "unlisted"]


async def test_a_form_is_reviewed_afresh_and_keeps_what_changed_meanwhile(page, serve, backend, monkeypatch):
    refs = f"      backend_refs: [{{endpoint: '{backend.endpoint}'}}]\n"
    gateway = await serve(f"providers:\n  models:\n    - name: m\n{refs}")
    file = gateway.service.options.file
    await visit(page, gateway, "models")
    await press(page, "Edit m")
    await type_into(page, "Provider model ID", "typed")
    file.write_text(file.read_text() + "      private: true\n")
    await press(page, "Review")
    await page.wait_for_selector(".diff")
    file.write_text(file.read_text() + "      reliability: {retry_count: 2}\n")
    await press(page, "Apply")
    await shows(page, "has changed since your review")
    monkeypatch.setattr(document_file, "_SALT", b"as after a restart")
    async with page.expect_response("**/config/preview"):
        await press(page, "Apply")
    await expect(page.locator("dialog [aria-busy]")).to_have_count(0)
    await apply(page)
    (model,) = gateway.service.config.document.providers.models
    assert (model.provider_model_id, model.private, model.reliability.retry_count) == ("typed", True, 2)


async def test_a_missing_key_is_retyped_and_a_misplaced_one_is_not_shown(page, serve, backend):
    ref = {"provider": "vllm", "endpoint": backend.endpoint, "api_key_stored": "lost"}
    gateway = await serve(document(*({"name": name, "backend_refs": [dict(ref)]} for name in ("m", "other"))))
    await visit(page, gateway, "models")
    await press(page, "Edit m")
    await type_into(page, "API key", "retyped")
    await press(page, "Review")
    await shows(page, 'The key is saved as "lost"')
    await apply(page)
    await gateway.chat("other")
    assert read_keys()["lost"].key == "retyped"
    assert backend.requests[-1].headers["authorization"] == "Bearer retyped"

    await press(page, "Edit m")
    await type_into(page, "Or the variable that holds it", "9f8e7d6c5b4a39281706")
    await press(page, "Review")
    await expect(page.locator(".diff")).to_contain_text("api_key_env")
    assert "9f8e7d6c" not in await page.locator("dialog").inner_text()
    await page.keyboard.press("Escape")
    await page.keyboard.press("Enter")
    await expect(page.locator("dialog")).to_have_count(0)


async def test_setting_one_price_keeps_the_other_and_shows_it_whole(page, serve, backend):
    ref = {"provider": "anthropic", "base_url": f"http://{backend.endpoint}"}
    model = {"name": "m", "catalog": "anthropic/claude-sonnet-5", "backend_refs": [ref]}
    gateway = await serve(document(model))
    output = gateway.service.config.models["m"].pricing.describe()["completion_per_1m"]
    assert output > 0
    await visit(page, gateway, "models")
    await press(page, "Edit m")
    await page.locator("summary", has_text="Pricing").click()
    await type_into(page, "Input, per 1M tokens", "0.125")
    await page.keyboard.press("Enter")
    await apply(page)
    await shows(page, f"$0.125 / ${output:.2f}")


async def test_decisions_read_as_they_act_in_the_order_in_which_they_win(page, serve, backend):
    def decision(name, kind="keyword", **fields):
        return {"name": name, "rules": {"type": kind, "name": name}, "modelRefs": [{"model": "m"}], **fields}

    questions = {"type": "count", "source": {"type": "regex", "pattern": "[?]"}}
    signals = {
        "keywords": [
            {"name": "neither", "operator": "nor", "keywords": ["a", "b"], "description": "Plain"},
            {"name": "both", "operator": "AND", "keywords": ["c", "d"]},
        ],
        "structure": [{"name": "asks", "feature": questions, "predicate": {"gte": 3}}],
    }
    decisions = [
        decision("asks", "structure", tier=2, priority=99),
        decision("rest", tier=1, priority=50, rules={}),
        decision("both", tier=1, priority=1),
        decision("neither", tier=1, priority=2),
    ]
    routing = {"signals": signals, "decisions": decisions}
    gateway = await serve(document(provider_model("m", backend), routing=routing))
    await visit(page, gateway, "decisions")
    await expect(page.locator(".decision")).to_contain_text(
        ["Plain · has none of: a, b", "has all of: c, d", "no decision above matches", "predicate: ≥ 3"]
    )
    await expect(page.locator(".decision", has_text="never wins").locator("h3")).to_have_text("asks")
    await shows(page, "The first match from the top wins")


async def test_days_are_utc_days_in_the_west_and_a_link_opens_its_dialog_once(page, serve, backend):
    gateway = await serve(document(provider_model("m", backend)))
    await gateway.chat("m")
    browser = await page.context.new_cdp_session(page)
    await browser.send("Emulation.setTimezoneOverride", {"timezoneId": "America/Los_Angeles"})
    await visit(page, gateway, "overview")
    async with page.expect_response(lambda it: "step=day" in it.url) as response:
        await page.get_by_text("30 days").click()
    first = datetime.fromtimestamp((await (await response.value).json())["data"][0]["at"], UTC)
    await expect(page.locator(".axis span").first).to_have_text(f"{first:%b} {first.day}")

    await page.goto(f"{gateway.url}/dashboard/#/local?pull")
    await expect(page.locator("dialog")).to_have_count(1)
    await page.reload()
    await page.wait_for_selector("[data-key=local][data-ready]")
    assert await page.locator("dialog").count() == 0


async def test_a_changed_form_outlasts_escape_and_the_back_button(page, serve, backend):
    model = provider_model("m", backend)
    model["backend_refs"].append({**model["backend_refs"][0], "name": "second"})
    gateway = await serve(document(model))
    await visit(page, gateway, "models")
    await press(page, "Edit m")
    await page.get_by_role("button", name="Remove backend").first.press("Enter")
    await expect(page.get_by_role("button", name="Add backend")).to_be_focused()
    await page.keyboard.press("Escape")
    await shows(page, "What you typed is not saved")
    await page.go_back()
    await expect(page.locator("h1")).to_have_text("Overview")
    assert not await page.evaluate("dispatchEvent(new Event('beforeunload', {cancelable: true}))")
    await press(page, "Review")
    await apply(page)
    assert [it.name for it in gateway.service.config.models["m"].backends] == ["second"]


async def test_changes_to_one_list_are_merged_and_a_removed_model_is_added_again(page, serve):
    def written(*refs):
        lines = [f"        - {{endpoint: '127.0.0.1:{port}', weight: {it}}}  # {port}\n" for port, it in refs]
        return "providers:\n  models:\n    - name: m\n      backend_refs:\n" + "".join(lines)

    gateway = await serve(written((1, 1), (2, 1), (3, 1)))
    file = gateway.service.options.file
    await visit(page, gateway, "models")
    await press(page, "Edit m")
    await page.locator("summary", has_text="More").last.press("Enter")
    await type_into(page, "Weight", "7")
    file.write_text(written((2, 9), (3, 1), (4, 1)))
    await press(page, "Review")
    await apply(page)
    assert file.read_text() == written((2, 9), (3, 7), (4, 1))

    await press(page, "Edit m")
    await type_into(page, "Provider model ID", "typed")
    file.write_text("version: v0.3\n")
    await press(page, "Review")
    await shows(page, "Review: Add m")
    await apply(page)
    assert gateway.service.config.document.providers.models[0].provider_model_id == "typed"


async def test_weights_and_the_reach_of_privacy_are_told(page, serve, backend):
    refs = [{"model": "last", "tier": 1}, {"model": "a", "weight": 3}, {"model": "b"}]
    secret = {"rules": {"type": "keyword", "name": "k"}, "private_only": True, "modelRefs": [{"model": "b"}]}
    decisions = [{"name": "all", "modelRefs": refs}, {"name": "secret", "tier": 1, **secret}]
    routing = {"signals": {"keywords": [{"name": "k", "keywords": ["ssn"]}]}, "decisions": decisions}
    models = [provider_model(name, backend) | {"private": name == "b"} for name in ("a", "b", "last")]
    gateway = await serve(document(*models, routing=routing))
    reply = await gateway.chat("auto", messages=[{"role": "user", "content": "ssn"}])
    assert reply.headers["x-vsr-selected-decision"] == "secret"
    await visit(page, gateway, "decisions")
    await expect(page.locator(".decision")).to_contain_text(
        ["a × 3orb × 1if that does not qualifylast × 1by weight", "Whatever its place here"]
    )
    assert await page.get_by_text("never wins").count() == 0


async def test_a_deleted_file_is_named_as_such_and_can_be_restored(page, serve, backend):
    gateway = await serve(document(provider_model("m", backend)))
    file = gateway.service.options.file
    text = file.read_text()
    file.unlink()
    await gateway.service.reload()
    await visit(page, gateway, "models")
    await shows(page, "has been deleted or moved")
    await press(page, "Restore the last good text")
    await apply(page)
    assert file.read_text() == text
