import asyncio
import gzip
import json
import subprocess
import sys
from datetime import UTC, datetime

import msgspec
import pytest
from genai_prices import Usage as TheirUsage
from genai_prices.data_snapshot import get_snapshot

from modelyard.base.problems import UserError
from modelyard.config.catalog import models
from modelyard.config.catalog.search import search
from modelyard.config.load import load_config_text
from modelyard.config.prices import supplementing
from modelyard.config.prices.converting import convert
from modelyard.config.prices.model_pricing import ModelPricing
from modelyard.config.prices.refreshing import refresh_table
from modelyard.config.prices.sellers import TABLE_NAMES
from modelyard.config.prices.table import PriceTable, TableFile, price_table, refreshed_file
from modelyard.protocols.neutral.events import Billing, Usage
from tests.support.backend import responds


def spec_of(**model):
    model = {"name": "m", "backend_refs": [{"provider": "openai", "api_key": "k"}], **model}
    return load_config_text(json.dumps({"version": "v0.3", "providers": {"models": [model]}})).models["m"]


@pytest.mark.parametrize("tier", [None, "flex", "priority"])
def test_every_model_costs_what_genai_prices_says(tier):
    refreshed_file().parent.mkdir(parents=True, exist_ok=True)
    refreshed_file().write_bytes(convert(get_snapshot()))
    compared, now = 0, datetime.now(UTC)
    for provider in get_snapshot().providers:
        pricing = ModelPricing(seller=provider.id, table=price_table())
        for model in provider.models:
            listed = price_table().find(provider.id, model.id) if not tier or model.price_variants else None
            if listed is None or listed.id != model.id or (tier and tier not in listed.service_tiers):
                continue
            theirs = model.get_prices(now, tier and {"service_tier": tier})
            expected = theirs.calc_price(TheirUsage(input_tokens=300_000, output_tokens=900))["total_price"]
            ours = pricing.cost(Usage(300_000, 900, billing=Billing(service_tier=tier)), model.id)
            assert ours == pytest.approx(float(expected)), model.id
            compared += 1
    assert compared > (10 if tier else 2000)


def test_the_table_gives_a_context_window_and_catalog_ids():
    spec = spec_of(catalog="openai/gpt-4o-mini")
    assert (spec.backends[0].model, spec.card.context_window) == ("gpt-4o-mini", 128_000)
    assert "openai/gpt-4o-mini" in search("4o-mini")


def test_the_catalog_offers_nothing_that_is_retired():
    offers = [
        (TABLE_NAMES.get(by, by), it.id) for each in models().values() for by, it in each.served.items()
    ]
    assert [offer for offer in offers if (it := price_table().find(*offer)) and it.is_retired] == []
    assert "moonshot/kimi-k2-0711-preview" not in search("kimi")


@pytest.mark.parametrize(
    ("url", "prompt"), [("https://api.openai.com/v1", 2.5), ("https://llm.example.com/v1", None)]
)
def test_a_compatible_provider_is_known_by_its_address(url, prompt):
    refs = [{"provider": "openai-compatible", "base_url": url}]
    pricing = spec_of(provider_model_id="gpt-4o", backend_refs=refs).pricing
    assert (pricing.is_hosted, pricing.rates() and pricing.rates().prompt) == (True, prompt)


async def test_a_refresh_replaces_the_table_and_a_failed_one_leaves_it(backend):
    model = {"id": "new", "match": {"starts_with": "new"}, "prices": {"input_mtok": 7}}
    data = [{"id": "openai", "name": "OpenAI", "api_pattern": "x", "models": [model]}]
    backend.script(responds(data), responds(b"<html>"), responds([]), responds({}, 500))
    url = f"http://{backend.endpoint}/data.json"
    assert await asyncio.to_thread(refresh_table, url) == 1
    for _ in range(3):
        with pytest.raises(UserError, match=r"data\.json"):
            await asyncio.to_thread(refresh_table, url)
    assert spec_of(provider_model_id="new-1").pricing.rates().prompt == 7
    refreshed_file().write_bytes(b"damaged")
    assert spec_of(provider_model_id="gpt-4o").pricing.rates().prompt == 2.5


def test_looking_a_price_up_does_not_import_genai_prices():
    program = (
        "import sys, modelyard.server.service, modelyard.config.catalog.search as it;"
        "it.search('gpt-4o'); sys.exit('genai_prices' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(
    "fault",
    [{"prices": []}, {"prices": {"input_mtok": 10**400}}, {"match": {"regex": "("}}, {"match": "new"}],
)
async def test_data_that_could_not_price_a_request_is_refused(backend, fault):
    model = {"id": "new", "match": {"equals": "new"}, "prices": {"input_mtok": 7}} | fault
    backend.script(responds([{"id": "openai", "name": "OpenAI", "api_pattern": "x", "models": [model]}]))
    with pytest.raises(UserError, match="does not hold the data"):
        await asyncio.to_thread(refresh_table, f"http://{backend.endpoint}/data.json")
    assert not refreshed_file().exists()


def test_the_supplement_prices_providers_that_genai_prices_lacks_even_after_a_refresh():
    refreshed_file().parent.mkdir(parents=True, exist_ok=True)
    refreshed_file().write_bytes(convert(get_snapshot()))
    refs = [{"provider": "dashscope", "api_key": "k"}]
    pricing = spec_of(provider_model_id="qwen3-max", backend_refs=refs).pricing
    costs = [pricing.cost(Usage(given, 1000)) for given in (10_000, 100_000)]
    assert costs == pytest.approx([0.012 + 0.006, 0.24 + 0.012])


def test_the_supplement_leaves_out_a_model_whose_prices_it_cannot_state():
    whole = {"mode": "chat", "input_cost_per_token": 1e-6, "output_cost_per_token": 2e-6}
    entries = {
        "nebius/whole": whole,
        "nebius/half": whole | {"output_cost_per_token": 0},
        "nebius/by-the-hour": whole | {"off_peak_pricing": {}},
    }
    table = PriceTable(msgspec.json.decode(gzip.decompress(supplementing.convert(entries)), type=TableFile))
    assert [each.id for each in table.models("nebius")] == ["whole"]
