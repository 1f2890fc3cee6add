import json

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
