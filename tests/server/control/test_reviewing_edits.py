"""A review says what applying would refuse or break, and how routing would change."""

import pytest

from modelyard.base.folders import saved_document
from modelyard.base.problems import UserError
from modelyard.config.stored_keys import read_keys
from modelyard.server.options import ServeOptions
from modelyard.server.service import Service
from tests.server.control.test_editing_config import SECRET, edit, new_model, written
from tests.support.backend import responds
from tests.support.gateway import RunningGateway, client_of


@pytest.fixture
def text(backend):
    return f"""\
providers:
  defaults: {{model: big}}
  models:
    - name: big
      backend_refs: [{{endpoint: "{backend.endpoint}", api_key: {SECRET}}}]
    - name: own
      private: true
      backend_refs: [{{endpoint: "{backend.endpoint}"}}]
model_groups:
  # the usual
  pair: {{models: [big, own]}}
  spare: {{models: [own], fallbacks: [pair]}}
routing:
  signals:
    keywords: [{{name: secret, keywords: [salary]}}]
  decisions:
    - name: keep  # stays home
      rules: {{type: keyword, name: secret}}
      private_only: true
      modelRefs: [{{model: own}}]
      plugins:
        - type: header_mutation
          configuration: {{add: [{{name: x-token, value: {SECRET}-2}}]}}
"""


@pytest.fixture
async def gateway(serve, text):
    return await serve(text)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "config.yaml"


async def read(gateway, path, **params):
    response = await gateway.http.get(f"/router/v1/{path}", params=params)
    assert response.status_code == 200 and SECRET not in response.text, response.text
    return response.json()


async def problems(gateway, body, severity):
    found = (await edit(gateway, body, "preview"))["problems"]
    return " ".join(each["message"] for each in found if each["severity"] == severity)


async def leftovers(gateway):
    return read_keys(), (await read(gateway, "config/versions"))["data"]


async def test_replicas_with_different_keys_are_reported_first(gateway, backend):
    body = new_model(backend, api_key="one")
    body["put"][0]["model"]["backend_refs"].append({"endpoint": backend.endpoint, "api_key": "two"})
    assert "differ in credential" in await problems(gateway, body, "error")
    assert "differ in credential" in await edit(gateway, body, status=400)
    assert await leftovers(gateway) == ({}, [])


@pytest.mark.parametrize(
    ("old", "new", "severity", "words"),
    [
        ("routing:", "listeners: [{name: a, port: 1}, {name: b, port: 2}]\nrouting:", "error", "Restart"),
        ("routing:", "global: {router: {config_source: kubernetes}}\nrouting:", "error", "Restart"),
        ("own]}", "own], learned: absent.json}", "error", "absent.json"),
        ("big", "auto", "error", "asks for routing"),
        ("  defaults: {model: big}\n", "", "warning", "was the default"),
        ("private: true", "provider_model_id: other\n      private: true", "warning", "another model ID"),
        ("private_only: true", "priority: 1", "warning", "may go to any model"),
        ("[{model: own}]", "[{model: big}]", "warning", "every request that it takes is refused"),
        ("spare:", "extra:", "warning", '"spare" will not find it'),
    ],
)
async def test_review_says_what_applying_would_refuse_or_break(
    gateway, file, text, old, new, severity, words
):
    body = {"text": (await read(gateway, "config/text"))["text"].replace(old, new)}
    assert words in await problems(gateway, body, severity)
    assert (file.read_text(), gateway.service.gateway.snapshot.version) == (text, 1)
    await edit(gateway, body, status=400 if severity == "error" else 200)
    assert (file.read_text() == text) == (severity == "error")


async def test_the_forms_edits_get_the_same_review(gateway):
    assert "was the default" in await problems(gateway, {"remove": ["big"]}, "warning")
    model = (await written(gateway, "own"))["model"] | {"name": "auto"}
    assert "asks for routing" in await problems(
        gateway, {"put": [{"model": model, "replaces": "own"}]}, "error"
    )


async def test_a_name_that_a_local_model_has_is_reported(serve, text, backend, tmp_path):
    (tmp_path / "kcpps").mkdir(exist_ok=True)
    (tmp_path / "kcpps" / "small.kcpps").write_text('{"model_param": "small.gguf"}')
    gateway = await serve(text)
    assert 'local model "small"' in await problems(gateway, new_model(backend, "small"), "warning")
    for member, is_reported in (("big", True), ("small", False)):
        edit = {"groups": [{"name": "small", "group": {"models": [member]}}]}
        assert ('local model "small"' in await problems(gateway, edit, "warning")) == is_reported


async def test_an_edit_that_fails_after_all_leaves_nothing(gateway, backend, file, text, monkeypatch):
    async def refuse(config):
        raise UserError("Unforeseen.")

    monkeypatch.setattr(gateway.service.gateway, "apply", refuse)
    assert "undone. Unforeseen" in await edit(gateway, new_model(backend, api_key="one"), status=400)
    assert (file.read_text(), await leftovers(gateway)) == (text, ({}, []))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda it: it.replace(b"api_key:", b"api_key: ["),
        lambda it: it.replace(b"{model: own}", b"{model: nobody}"),
        lambda it: it + b"# caf\xe9\n",
        lambda it: b"- a list\n",
        lambda it: b"",
        None,
    ],
)
async def test_a_refused_file_is_explained_and_the_served_text_comes_back(gateway, file, text, spoil):
    file.write_bytes(spoil(text.encode())) if spoil else file.unlink()
    refused = file.read_bytes().decode(errors="backslashreplace") if spoil else ""
    assert not await gateway.service.reload()
    assert (await read(gateway, "summary"))["is_config_refused"]
    refusal = await read(gateway, "config/refusal")
    assert refusal["problems"] and refusal["can_restore"]

    await edit(gateway, {"restore": "served"})
    assert file.read_text() == text
    assert await read(gateway, "config/refusal") == {"problems": [], "can_restore": False}
    kept = (await read(gateway, "config/text", version=1))["text"]
    assert kept.count("\n") == refused.count("\n") and kept[:30] == refused[:30]


async def test_a_refused_text_is_mended_from_the_history_with_its_secrets(gateway, file, text):
    wanted = text.replace("salary", "wage")
    assert not await gateway.reload(f"{wanted}oops: [\n")
    await edit(gateway, {"restore": "served"})
    shown = (await read(gateway, "config/text", version=1))["text"]
    (problem,) = (await edit(gateway, {"text": shown, "text_version": 1}, "check"))["problems"]
    assert "not valid YAML" in problem["message"] and problem["line"] >= wanted.count("\n")
    await edit(gateway, {"text": shown.replace("oops: [\n", ""), "text_version": 1})
    assert file.read_text() == wanted


async def test_a_text_is_refused_once_the_file_has_changed_and_can_be_merged(gateway, file, text):
    opened = await read(gateway, "config/text")
    typed = opened["text"].replace("salary", "wage")
    file.write_text(f"# api_key: a-new-first-secret\n{text}")
    await edit(gateway, {"text": typed, "revision": opened["revision"]}, status=409)
    merged = await edit(gateway, {"opened": opened["text"], "text": typed}, "text/merge")
    await edit(gateway, {"text": merged["text"], "revision": merged["revision"]})
    assert file.read_text() == f"# api_key: a-new-first-secret\n{text}".replace("salary", "wage")


async def test_the_text_can_be_edited_when_there_is_no_file(backend, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    service = Service(ServeOptions(port=0))
    async with service.running(), client_of(service) as http:
        gateway = RunningGateway(service, http)
        opened = await read(gateway, "config/text")
        added = f"providers: {{models: [{{name: m, backend_refs: [{{endpoint: '{backend.endpoint}'}}]}}]}}\n"
        await edit(gateway, {"text": opened["text"] + added, "revision": opened["revision"]})
        assert saved_document().read_text().endswith(added)
        assert (await gateway.chat("m")).status_code == 200


@pytest.mark.parametrize(
    ("added", "is_kept"),
    [([], False), ([{"name": "new", "rules": {"type": "keyword", "name": "secret"}}], True)],
)
async def test_a_removed_decision_takes_along_the_rules_that_only_it_named(gateway, added, is_kept):
    spare = {"type": "keyword", "rule": {"name": "spare", "keywords": ["x"]}}
    await edit(gateway, {"signals": [spare]})
    decisions = [{"decision": each | {"modelRefs": [{"model": "own"}]}} for each in added]
    await edit(gateway, {"decisions": [{"decision": None, "replaces": "keep"}, *decisions]})
    rules = (await read(gateway, "config/routing"))["recipes"]["default"]["signals"]["keyword"]
    names = [each["name"] for each in rules]
    assert names == ["secret"] * is_kept + ["spare"]


async def test_a_decision_keeps_what_its_edit_leaves_alone_and_samples_show_the_change(
    gateway, backend, file, text
):
    recipe = (await read(gateway, "config/routing"))["recipes"]["default"]
    rule = recipe["signals"]["keyword"][0] | {"keywords": ["salary", "bonus"]}
    body = {
        "decisions": [{"decision": recipe["decisions"][0] | {"name": "home"}, "replaces": "keep"}],
        "signals": [{"type": "keyword", "rule": rule, "replaces": "secret"}],
        "samples": [{"text": "my bonus"}],
    }
    (sample,) = (await edit(gateway, body, "preview"))["samples"]
    assert [
        (sample[it]["decision"], sample[it]["models"], sample[it]["is_private"]) for it in ("before", "after")
    ] == [
        (None, ["big"], False),
        ("home", ["own"], True),
    ]
    assert not backend.requests and file.read_text() == text
    await edit(gateway, body)
    assert file.read_text() == text.replace("name: keep", "name: home").replace("salary", "salary, bonus")


async def test_a_sample_is_not_shown_to_a_remote_classifier(serve, text, start_backend):
    judge = await start_backend(responds({"data": [{"index": 0, "embedding": [1.0, 0.0]}]}))
    text = text.replace("type: keyword, name: secret", "type: embedding, name: near").replace(
        "  signals:\n", "  signals:\n    embeddings: [{name: near, threshold: 0.5, candidates: [pay]}]\n"
    )
    endpoint = f"{{base_url: 'http://{judge.endpoint}/v1', model: e}}"
    semantic = f"{{embedding_config: {{backend: openai_compatible}}, endpoint: {endpoint}}}"
    gateway = await serve(f"{text}global: {{model_catalog: {{embeddings: {{semantic: {semantic}}}}}}}\n")
    (sample,) = (await edit(gateway, {"default": "own", "samples": [{"text": "xyzzy"}]}, "preview"))[
        "samples"
    ]
    assert all(
        "sent to no model" in sample[it]["unknown_signals"]["embedding:near"] for it in ("before", "after")
    )
    assert not any("xyzzy" in str(each.json) for each in judge.requests)
    await gateway.http.post("/router/v1/route/preview", json={"text": "xyzzy"})
    assert any("xyzzy" in str(each.json) for each in judge.requests)


async def test_a_group_is_renamed_and_removed_with_its_references(gateway, file, text):
    group = (await read(gateway, "config/routing"))["groups"]["pair"]
    assert "Another group" in await edit(gateway, {"groups": [{"name": "spare", "group": group}]}, status=400)
    await edit(gateway, {"groups": [{"name": "both", "group": group, "replaces": "pair"}]})
    assert file.read_text() == text.replace("pair", "both")
    await edit(gateway, {"groups": [{"name": "both", "group": None}]})
    assert "both" not in file.read_text() and "the usual" not in file.read_text()
    assert [each["name"] for each in (await read(gateway, "decisions"))["groups"]] == ["spare"]
