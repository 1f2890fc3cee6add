"""What routing saved, and a fitted router's dial."""

from playwright.async_api import expect

from tests.support.accounts import priced
from tests.support.gateway import provider_model, routed
from tests.support.outcomes import fitted_file, graded_lines
from tests.support.pages import press, shows, visit

CONFIG = """\
providers:
  models:
    - {name: small, backend_refs: [{endpoint: "127.0.0.1:1"}]}
    - {name: big, backend_refs: [{endpoint: "127.0.0.1:1"}]}
model_groups:
  smart:
    models: [small, big]  # both
    learned: router.safetensors
routing:
  decisions:
    - name: all
      modelRefs:
        - model: small  # cheap
        - model: big
      algorithm:
        type: learned
        learned: {file: router.safetensors, share: 0.5}  # half
"""


async def test_the_saving_is_shown_by_decision_and_day_with_what_it_is_compared_with(page, serve, backend):
    gateway = await serve(routed([provider_model("free", backend), priced("dear", backend)]))
    await visit(page, gateway, "usage")
    await shows(page, "No request went through a decision")
    await shows(page, "modelyard route fit outcomes.jsonl")
    await gateway.chat("auto")
    await gateway.chat("dear")  # not routed, so no part of the comparison
    await page.get_by_role("button", name="By day").press("Enter")
    await shows(page, "Saved $0.009, or 100%. Routed requests cost $0.00. On the dearest model")
    await expect(page.locator("tbody tr").first).to_contain_text("$0.009$0.009")
    await expect(page.locator("tbody tr").last).to_contain_text("$0.00$0.009$0.009 100%")


async def test_a_dial_turns_by_keys_and_mouse_and_writes_only_its_setting(page, serve, tmp_path):
    fitted_file(tmp_path, graded_lines())
    gateway, file = await serve(CONFIG), tmp_path / "config.yaml"
    await visit(page, gateway, "usage")
    await shows(page, "Keep 99% of the quality of big")
    await page.get_by_label("Dial of group smart").focus()
    for _ in range(4):
        await page.keyboard.press("ArrowLeft")
    await shows(page, "Keep 95% of the quality of big")
    await page.keyboard.press("Enter")
    await expect(page.locator(".diff")).to_contain_text("keep_quality: 0.95")
    assert file.read_text() == CONFIG
    await press(page, "Apply")
    group = page.locator("section", has_text="Fitted router of group smart")
    await expect(group.get_by_role("button", name="Review")).to_be_disabled()
    assert gateway.service.gateway.snapshot.config.document.model_groups["smart"].learned.keep_quality == 0.95

    before, decision = file.read_text(), page.locator("section", has_text="Fitted router of all")
    slider = decision.get_by_role("slider")
    await slider.press("End")
    await expect(decision.locator("tr", has_text="To big")).to_have_text("To big50%100%")
    await decision.get_by_role("button", name="Reset").click()
    await expect(slider).to_have_value("50")
    await decision.get_by_role("img").click(position={"x": 3, "y": 50})
    await expect(slider).to_have_value("0")
    await decision.get_by_role("button", name="Review").click()
    await shows(page, "Review: Edit decision all")
    await press(page, "Apply")
    await shows(page, "Applied: Edit decision all")
    assert file.read_text() == before.replace("share: 0.5", "share: 0")

    await decision.get_by_role("button", name="Quality").press("Enter")
    await expect(decision.locator("tr", has_text="To big")).to_have_text("To big0%0%")
    await slider.press("End")
    await slider.press("Enter")
    await press(page, "Apply")
    await expect(decision.get_by_role("button", name="Review")).to_be_disabled()
    assert file.read_text() == before.replace("share: 0.5", "keep_quality: 1")
    await page.set_viewport_size({"width": 360, "height": 740})
    assert await page.evaluate("document.documentElement.scrollWidth") <= 360
