"""Editing decisions, groups and the whole document, and a file that the gateway refuses."""

import pytest
from playwright.async_api import expect

from tests.dashboard.test_forms import apply, type_into
from tests.support.pages import PAGES, press, shows, visit

SECRET = "literal-secret"


@pytest.fixture
def text(backend):
    return f"""\
providers:
  defaults: {{model: big}}
  models:
    - name: big
      backend_refs:
        # the rack
        - endpoint: 127.0.0.1:1  # loud
          api_key: {SECRET}
        # the desk
        - endpoint: 127.0.0.1:2  # quiet
          api_key: {SECRET}
    - name: own
      private: true
      backend_refs: [{{endpoint: "{backend.endpoint}"}}]
model_groups:
  pair:
    models:
      - big  # dear
      - own  # cheap
routing:
  signals:
    keywords: [{{name: code, keywords: ["a, b", "def ", python]}}]
  decisions:
    - name: coding
      rules: {{type: keyword, name: code, on_unknown: fail_request}}
      modelRefs:
        # best
        - {{model: big, max_completion_tokens: 9}}
        # next
        - model: own
      plugins:
        - {{type: header_mutation, configuration: {{add: [{{name: x-token, value: {SECRET}-2}}]}}}}
"""


@pytest.fixture
async def gateway(serve, text):
    return await serve(text)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "config.yaml"


async def choose(page, label, text):
    await page.get_by_label(label, exact=True).last.select_option(label=text)


async def test_a_private_decision_is_made_with_a_new_rule_and_tried_on_samples(page, gateway, backend):
    await visit(page, gateway, "decisions")
    await shows(page, "If a signal cannot be read, the request is refused")
    await press(page, "Add decision")
    await type_into(page, "Name", "pay")
    await press(page, "Add condition")
    await type_into(page, "Rule name", "money")
    await type_into(page, "Keywords", "salary\n bonus ")
    await type_into(page, "Model 1", "own")
    await page.get_by_label("Private: these").press("Space")
    await press(page, "Review")
    await type_into(page, "Sample prompts", "my bonus\nhello")
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await expect(page.locator(".samples > li")).to_have_text(
        ["my bonuschangesBeforeno decision →bigAfterpay →ownprivate", "hellounchangedGoes tono decision →big"]
    )
    assert not backend.requests
    await apply(page)
    reply = await gateway.http.post(
        "/v1/chat/completions", json={"model": "auto", "messages": [{"role": "user", "content": "salary"}]}
    )
    assert reply.headers["x-vsr-selected-decision"] == "pay"
    await press(page, "Remove pay")
    await shows(page, 'What "pay" kept private may go to any model')
    await apply(page)
    await expect(page.locator(".decision h3")).to_have_text(["coding"])


async def test_forms_change_only_what_was_touched_and_comments_follow(page, gateway, file, text):
    await visit(page, gateway, "decisions")
    for name in ("Edit coding", "Edit group pair"):
        await press(page, name)
        await type_into(page, "Name", name.split()[-1])
        await press(page, "Review")
        await shows(page, "This changes nothing")
        await press(page, "Close")

    await press(page, "Edit coding")
    await type_into(page, "Priority", "5")
    await press(page, "Move model 2 up")
    await choose(page, "If a model fails", "try the next")
    await press(page, "Review")
    await apply(page)
    best = "        # best\n        - {model: big, max_completion_tokens: 9}\n"
    text = text.replace(best, "").replace("      plugins:", f"{best}      plugins:")
    text += "      priority: 5\n      fallback:\n        enabled: true\n"
    assert file.read_text() == text

    await press(page, "Edit group pair")
    await type_into(page, "Name", "duo")
    await press(page, "Remove model 1")
    await press(page, "Add fallback")
    await page.keyboard.type("big")
    await press(page, "Review")
    await apply(page)
    text = text.replace("pair", "duo").replace("      - big  # dear\n", "")
    text = text.replace("routing:", "    fallbacks: [big]\nrouting:")
    assert file.read_text() == text

    await visit(page, gateway, "models")
    await press(page, "Edit big")
    await page.get_by_role("button", name="Remove backend").first.click()
    await type_into(page, "Address", "127.0.0.1:3")
    await type_into(page, "API key", "another")
    await press(page, "Review")
    await apply(page)
    assert "backend_refs:\n        # the desk\n        - endpoint: 127.0.0.1:3  # quiet\n" in file.read_text()


async def test_a_keyword_keeps_the_space_that_the_file_gave_it(page, gateway, file):
    await visit(page, gateway, "decisions")
    await press(page, "Edit coding")
    await page.get_by_label("Keywords", exact=True).press("ControlOrMeta+End")
    await page.keyboard.type("\nrust ")
    await press(page, "Review")
    await apply(page)
    assert '"def ", python, rust]' in file.read_text()


async def test_the_editor_checks_while_typing_and_merges_a_changed_file(page, gateway, file, text):
    await visit(page, gateway, "config")
    await press(page, "Edit")
    await shows(page, "No problems")
    area = page.get_by_label("Document", exact=True)
    assert SECRET not in await area.input_value()
    await page.keyboard.press("ControlOrMeta+End")
    await page.keyboard.type("limits:\n  drain_timeout: soon")
    line = text.count("\n") + 2
    await press(page, f"Line {line}")
    await page.keyboard.type("  drain_timeout: 7s")
    await shows(page, "No problems")
    await press(page, "Review")
    await page.wait_for_selector(".diff")
    file.write_text(f"# theirs\n{text}")
    await press(page, "Apply")
    await shows(page, "has changed since your review")
    await apply(page)
    assert file.read_text() == f"# theirs\n{text}limits:\n  drain_timeout: 7s"


async def test_the_editor_keeps_both_sides_of_a_clash(page, gateway, file, text):
    await visit(page, gateway, "config")
    await press(page, "Edit")
    await shows(page, "No problems")
    await page.keyboard.press("End")
    await page.keyboard.type("  # mine")
    file.write_text(text.replace("providers:", "providers:  # theirs"))
    await press(page, "Review")
    await shows(page, "changed in 1 place that you changed too")
    merged = await page.get_by_label("Document", exact=True).input_value()
    assert merged.startswith("<<<<<<< yours\nproviders:  # mine\n=======\nproviders:  # theirs\n")
    await shows(page, "not valid YAML")


async def test_conditions_are_nested_and_a_group_is_added(page, gateway):
    await visit(page, gateway, "decisions")
    await press(page, "Edit coding")
    await press(page, "Add nested conditions")
    await choose(page, "Match", "not")
    await choose(page, "Signal", "context")
    await type_into(page, "Rule name", "long")
    await type_into(page, "Min tokens", "8K")
    await press(page, "Review")
    await apply(page)
    await expect(page.locator(".decision")).to_contain_text("all ofkeywordcode")
    await expect(page.locator(".decision")).to_contain_text("notcontextlongmin tokens: 8000")
    assert gateway.service.config.document.routing.decisions[0].rules.on_unknown == "fail_request"

    await press(page, "Add group")
    await type_into(page, "Name", "solo")
    await type_into(page, "Model 1", "own")
    await type_into(page, "Weight of model 1", "2")
    await page.keyboard.press("Enter")
    await apply(page)
    assert (await gateway.chat("solo")).status_code == 200


async def test_every_page_says_that_the_file_was_refused_and_it_can_be_restored(page, gateway, file, text):
    await page.set_viewport_size({"width": 375, "height": 700})
    assert not await gateway.reload(text.replace("- own", "- onw"))
    for name in PAGES:
        await visit(page, gateway, name)
        await expect(page.locator(".refusal")).to_contain_text('there is no model "onw"')
    await press(page, "Restore the last good text")
    await apply(page)
    await expect(page.locator(".refusal")).to_be_hidden()
    assert file.read_text() == text
    await visit(page, gateway, "config")
    await press(page, "Edit version 1")
    await shows(page, 'there is no model "onw"')


async def test_a_phone_shows_a_missing_key(page, serve):
    gateway = await serve(
        "providers: {models: [{name: m, backend_refs: [{endpoint: '127.0.0.1:1', api_key_env: NONE}]}]}"
    )
    await page.set_viewport_size({"width": 375, "height": 700})
    await visit(page, gateway, "models")
    await expect(page.get_by_text("no key", exact=True)).to_be_in_viewport()
