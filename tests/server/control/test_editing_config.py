import asyncio
import contextlib
import errno
import json
import stat
import sys

import pytest

from modelyard.config.stored_keys import keys_file
from modelyard.server.options import ServeOptions
from modelyard.server.service import Service
from tests.support.backend import fails, responds
from tests.support.gateway import RunningGateway, client_of

SECRET = "literal-secret"
TYPED = "typed-$$ecret"


@pytest.fixture
def text(backend):
    return f"""\
# ours
providers:
  defaults: {{model: old}}
  models:
    - name: old  # keep me
      backend_refs:
        - endpoint: {backend.endpoint}
          api_key: {SECRET}
routing:
  modelCards:
    - name: old
      description: ${{NOTE:-none}}
"""


@pytest.fixture
async def gateway(serve, text):
    return await serve(text)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "config.yaml"


def new_model(backend, name="new", **ref):
    return {"put": [{"model": {"name": name, "backend_refs": [{"endpoint": backend.endpoint, **ref}]}}]}


async def edit(gateway, body, step="apply", status=200):
    response = await gateway.http.post(f"/router/v1/config/{step}", json=body)
    assert response.status_code == status, response.text
    assert SECRET not in response.text and TYPED not in response.text
    return response.json() if status == 200 else response.json()["error"]["message"]


async def written(gateway, name):
    return (await gateway.http.get("/router/v1/config/model", params={"name": name})).json()


async def test_a_preview_writes_nothing_and_applying_it_serves_at_once(gateway, backend, file, text):
    body = new_model(backend, api_key=TYPED)
    preview = await edit(gateway, body, "preview")
    assert "+    - name: new" in preview["diff"] and '"${HIDDEN}"' in preview["diff"]
    assert (preview["problems"], file.read_text(), keys_file().exists()) == ([], text, False)

    await edit(gateway, {**body, "revision": preview["revision"]})
    added = f"    - name: new\n      backend_refs:\n        - endpoint: {backend.endpoint}\n"
    assert file.read_text() == text.replace("routing:", f"{added}          api_key_stored: vllm\nrouting:")
    assert (await gateway.chat("new")).status_code == 200
    assert backend.requests[-1].headers["authorization"] == f"Bearer {TYPED}"
    assert sys.platform == "win32" or stat.S_IMODE(keys_file().stat().st_mode) == 0o600
    for path in (
        "config",
        "config/export",
        "config/keys",
        "config/versions",
        "config/model?name=old",
        "backends",
    ):
        shown = await gateway.http.get(f"/router/v1/{path}")
        assert shown.status_code == 200 and SECRET not in shown.text and TYPED not in shown.text


async def test_renaming_keeps_the_hidden_key_and_follows_the_references(gateway, file, text):
    old = await written(gateway, "old")
    await edit(gateway, {"put": [{"model": old["model"] | {"name": "next"}, "replaces": "old"}]})
    pinned = "      provider_model_id: old\nrouting:"
    assert file.read_text() == text.replace("old", "next").replace("routing:", pinned)


async def test_removing_takes_the_card_and_the_default_along_and_can_be_rolled_back(gateway, file, text):
    await edit(gateway, {"remove": ["old"]})
    assert "old" not in file.read_text()
    assert (await gateway.chat("old")).status_code == 404
    (version,) = (await gateway.http.get("/router/v1/config/versions")).json()["data"]
    assert version["replaced_by"] == "Remove old"
    await edit(gateway, {"restore": version["number"]})
    assert file.read_text() == text
    assert (await gateway.chat("old")).status_code == 200


async def test_a_file_that_was_broken_by_hand_can_be_rolled_back(gateway, backend, file, text):
    await edit(gateway, new_model(backend))
    file.write_text(text.replace(SECRET, f"[{SECRET}"))
    assert "not valid YAML" in await edit(gateway, {"remove": ["old"]}, status=400)
    await edit(gateway, {"restore": 1})
    assert file.read_text() == text


async def test_a_key_in_the_document_does_not_follow_a_new_address(gateway, start_backend):
    model = (await written(gateway, "old"))["model"]
    model["backend_refs"][0]["endpoint"] = (await start_backend()).endpoint
    assert "type its key" in await edit(gateway, {"put": [{"model": model, "replaces": "old"}]}, status=400)


async def test_a_stored_key_goes_to_no_other_address(gateway, backend, start_backend, file):
    other = await start_backend(responds({"data": []}))
    await edit(gateway, new_model(backend, api_key=TYPED))
    ref = {"endpoint": other.endpoint, "api_key_stored": "vllm"}
    refused = await gateway.http.post("/router/v1/providers/discover", json=ref)
    assert refused.status_code == 400 and "was stored for" in refused.text and not other.requests

    assert await gateway.reload(file.read_text().replace(backend.endpoint, other.endpoint))
    await gateway.chat("new")
    assert "authorization" not in other.requests[0].headers
    assert "was stored for" in (await gateway.http.get("/router/v1/config")).text


async def test_a_stored_key_is_deleted_only_once_unused(gateway, backend):
    await edit(gateway, new_model(backend, api_key=TYPED))
    assert (await gateway.http.delete("/router/v1/config/keys/vllm")).status_code == 409
    await edit(gateway, {"remove": ["new"]})
    assert (await gateway.http.delete("/router/v1/config/keys/vllm")).status_code == 204
    assert TYPED not in keys_file().read_text()


async def test_a_keys_variable_cannot_be_shown_as_a_name(gateway, backend, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", SECRET)
    assert "MY_API_KEY" in await edit(gateway, new_model(backend, provider="${MY_API_KEY}"), "preview", 400)
    await edit(gateway, new_model(backend, api_key="${MY_API_KEY}"))
    await gateway.chat("new")
    assert backend.requests[-1].headers["authorization"] == f"Bearer {SECRET}"


async def test_an_invalid_edit_is_explained_and_not_written(gateway, backend, file, text):
    body = new_model(backend, provider="opnai")
    (problem,) = (await edit(gateway, body, "preview"))["problems"]
    assert (problem["severity"], problem["line"]) == ("error", 12) and "openai" in problem["remedy"]
    assert "opnai" in await edit(gateway, body, status=400)
    assert file.read_text() == text


@pytest.mark.parametrize(
    "model",
    [{}, {"name": []}, {"name": "x", "backend_refs": "y"}, {"name": "x", "backend_refs": [{"api_key": [1]}]}],
)
async def test_a_malformed_model_is_a_clear_refusal(gateway, model, file, text):
    await edit(gateway, {"put": [{"model": model, "card": {"tags": 1}}]}, status=400)
    assert file.read_text() == text


async def test_an_edit_to_a_file_that_changed_meanwhile_is_refused(gateway, backend, file, text):
    preview = await edit(gateway, new_model(backend), "preview")
    file.write_text(f"{text}# mine\n")
    assert "changed" in await edit(
        gateway, {**new_model(backend), "revision": preview["revision"]}, status=409
    )
    assert file.read_text() == f"{text}# mine\n"


async def test_edits_at_the_same_time_are_all_kept(gateway, backend):
    await asyncio.gather(*(edit(gateway, new_model(backend, name)) for name in "abcd"))
    assert gateway.service.config.models.keys() == {"old", *"abcd"}


async def test_an_edit_that_cannot_be_served_is_not_written(gateway, backend, file, text):
    pending = f"{text}listeners: [{{name: a, port: 1}}, {{name: b, port: 2}}]\n"
    file.write_text(pending)
    assert "Restart" in await edit(gateway, new_model(backend), status=400)
    assert file.read_text() == pending


@pytest.mark.skipif(sys.platform == "win32", reason="symlinks and modes")
async def test_the_link_mode_byte_order_mark_and_line_endings_stay(gateway, backend, file, text, tmp_path):
    real = tmp_path / "real.yaml"
    real.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    real.chmod(0o640)
    file.unlink()
    file.symlink_to(real)
    await edit(gateway, new_model(backend))
    content = real.read_bytes()
    assert file.is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o640
    assert content.startswith(b"\xef\xbb\xbf# ours") and b"name: new\r\n" in content
    assert content.count(b"\n") == content.count(b"\r\n")


@pytest.mark.parametrize("owner", ["mode", "source", "config map"])
async def test_a_config_that_is_not_ours_to_edit_says_so(serve, backend, file, text, owner, monkeypatch):
    monkeypatch.setattr("modelyard.kube.source.following_resources", contextlib.nullcontext)
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"config.yaml": text}}
    texts = {
        "source": f"{text}global: {{router: {{config_source: kubernetes}}}}",
        "config map": json.dumps(config_map),
    }
    gateway = await serve(texts.get(owner, text))
    if owner == "mode":
        file.chmod(0o444)
    reason = (await gateway.http.get("/router/v1/config")).json()["read_only"]
    assert ("read-only" if owner == "mode" else "Kubernetes") in reason
    assert await edit(gateway, new_model(backend), status=409) == reason
    assert SECRET not in (await gateway.http.get("/router/v1/config/export")).text


async def test_without_a_file_the_first_edit_survives_a_restart(backend, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for is_first in (True, False):
        service = Service(ServeOptions(port=0))
        async with service.running(), client_of(service) as http:
            gateway = RunningGateway(service, http)
            if is_first:
                await edit(gateway, new_model(backend))
            assert (await gateway.chat("new")).status_code == 200
            assert service.config.document.models.config_dir == tmp_path / "kcpps"


async def test_another_site_cannot_edit_and_a_trusted_lan_cannot_read_the_file(serve, backend, text):
    gateway = await serve(text)
    elsewhere = {"origin": "http://elsewhere.test"}
    response = await gateway.http.post(
        "/router/v1/config/apply", json=new_model(backend), headers=elsewhere, auth=None
    )
    assert response.status_code == 401
    await gateway.reload(f"{text}security: {{profile: trusted_lan}}\nauth: {{admin_keys: [the-admin-key]}}\n")
    assert (await gateway.http.get("/router/v1/summary")).status_code == 200
    assert (await gateway.http.get("/router/v1/config/export")).status_code == 401


async def test_discovery_lists_ids_that_are_safe_to_write(gateway, start_backend):
    ids = ["b", "a", "${HOME}", "any-*", f"echo-{TYPED}"]
    provider = await start_backend(responds({"data": [{"id": each} for each in ids]}))
    ref = {"provider": "anthropic-compatible", "endpoint": provider.endpoint, "api_key": TYPED}
    assert (await gateway.http.post("/router/v1/providers/discover", json=ref)).json() == {"data": ["a", "b"]}
    assert (provider.requests[0].path, provider.requests[0].headers["x-api-key"]) == ("/v1/models", TYPED)


@pytest.mark.parametrize(
    ("behaviour", "words"),
    [
        (fails(401, f"bad key {TYPED}"), "refused the key"),
        (responds(b"<html>"), "no list"),
        (responds(b"", 302, {"location": "/elsewhere"}), "status 302"),
    ],
)
async def test_failed_discovery_says_why_without_the_providers_words(
    gateway, start_backend, behaviour, words
):
    provider = await start_backend(behaviour)
    ref = {"endpoint": provider.endpoint, "api_key": TYPED}
    response = await gateway.http.post("/router/v1/providers/discover", json=ref)
    assert response.status_code == 502 and words in response.text and TYPED not in response.text
    assert len(provider.requests) == 1


async def test_a_full_disk_is_named_and_leaves_the_file_as_it_was(gateway, backend, file, monkeypatch):
    def fill_up(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = file.read_bytes()
    monkeypatch.setattr("modelyard.config.editing.document_file.write_atomically", fill_up)
    reply = await gateway.http.post("/router/v1/config/apply", json=new_model(backend))
    assert (reply.status_code, file.read_bytes()) == (507, before)
    assert "is as it was: No space left on device. Free some space" in reply.text
    assert (await gateway.http.get("/router/v1/config/versions")).json()["data"] == []
