import asyncio
import json

import pytest
import trustme

from modelyard.config.load import load_config_text
from modelyard.envoy.clusters import is_carried
from tests.support.gateway import document


def test_envoy_is_not_given_a_model_that_must_be_reached_through_a_proxy(monkeypatch):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    monkeypatch.setenv("no_proxy", "near.test")
    urls = ("https://far.test", "https://near.test", "http://far.test")
    models = [{"name": f"m{n}", "backend_refs": [{"base_url": url}]} for n, url in enumerate(urls)]
    config = load_config_text(json.dumps(document(*models)))
    assert list(map(is_carried, config.models.values())) == [False, True, True]


def at(url):
    return document({"name": "m", "backend_refs": [{"provider": "vllm", "base_url": url}]})


@pytest.mark.parametrize(("no_proxy", "by_proxy", "by_envoy"), [("", 1, 0), ("localhost", 0, 2)])
async def test_behind_envoy_the_proxy_is_used(
    behind_envoy, secure, proxy, monkeypatch, no_proxy, by_proxy, by_envoy
):
    port, asked = proxy
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    gateway = await behind_envoy(at(f"https://localhost:{secure.port}/v1"))
    for stream in (False, True):
        assert "Hello" in (await gateway.chat("m", stream=stream)).text
    assert (bool(asked), await gateway.sent_by_envoy("m")) == (by_proxy, by_envoy)


@pytest.mark.parametrize("is_config_broken", [False, True])
async def test_a_reload_gives_envoy_the_changed_authorities(behind_envoy, secure, tmp_path, is_config_broken):
    file, config = tmp_path / "ca.pem", at(f"https://localhost:{secure.port}/v1")
    right = file.read_bytes()
    trustme.CA().cert_pem.write_to_path(file)
    gateway = await behind_envoy(config)
    assert "not trusted" in (await gateway.chat("m")).text
    file.write_bytes(right)
    assert await gateway.reload("providers: [" if is_config_broken else config) != is_config_broken
    async with asyncio.timeout(30):
        while (await gateway.chat("m")).status_code != 200:
            await asyncio.sleep(0.05)
    assert await gateway.sent_by_envoy("m") == 1
