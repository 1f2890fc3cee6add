"""What each decision cost, and would have cost on its dearest model."""

import asyncio
import csv

import pytest
from typer.testing import CliRunner

from modelyard.cli.main import app
from tests.support.accounts import look, priced
from tests.support.gateway import document, provider_model


@pytest.fixture
async def gateway(serve, backend):
    cheap = provider_model("cheap", backend, pricing={"prompt_per_1m": 100, "completion_per_1m": 200})
    models = provider_model("free", backend), cheap, priced("dear", backend), priced("euro", backend, "EUR")
    groups = {
        name: {"models": [name.partition("_")[0]], "fallbacks": ["cheap", "dear", "euro"]}
        for name in ("free_first", "cheap_first", "dear_first")
    }
    gateway = await serve(document(*models, model_groups=groups))
    for name in (*groups, "cheap"):
        assert (await gateway.chat(name, stream=name == "cheap_first")).status_code == 200
    return gateway


async def test_each_decision_is_priced_on_its_dearest_model(gateway):
    report = await look(gateway, "usage", by="decision")
    assert {it["decision"]: (it["cost"], it["dearest_cost"]) for it in report["data"]} == {
        "free_first": ({"USD": 0}, {"USD": 0.009}),
        "cheap_first": ({"USD": 0.0009}, {"USD": 0.009}),
        "dear_first": ({"USD": 0.009}, {"USD": 0.009}),
        "": ({"USD": 0.0009}, {"USD": 0.0009}),
    }


async def test_the_command_shows_it_in_a_table_and_in_csv(gateway):
    async def usage(*options):
        result = await asyncio.to_thread(CliRunner().invoke, app, ["usage", "--by", "decision", *options])
        return result.stdout.splitlines()

    await gateway.service.gateway.recorder.save()
    total = next(line for line in await usage() if line.startswith("total"))
    assert total.split()[-4:] == ["0.0108", "USD", "0.0171", "USD"]
    (row,) = csv.DictReader(await usage("--csv", "--decision", "cheap_first"))
    assert (float(row["cost_USD"]), float(row["dearest_cost_USD"])) == (0.0009, 0.009)
