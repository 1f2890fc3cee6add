"""Files that replace what is stored: price data and backups. One that is refused changes nothing."""

import json
import math
import shutil
import zipfile
from io import BytesIO
from unittest.mock import patch

import httpx2

from fuzz.mutation import words_in
from modelyard.base.problems import UserError
from modelyard.config.prices.model_pricing import ModelPricing
from modelyard.config.prices.refreshing import refresh_table
from modelyard.config.prices.table import _read, refreshed_file
from modelyard.protocols.neutral.events import Billing, Usage
from modelyard.stores.backup import restore

_TIERED = {"input_mtok": {"base": 1, "tiers": [{"start": 100, "price": 2}]}, "output_mtok": 3}
_PERIODS = [
    {"prices": {"input_mtok": 1, "cache_read_mtok": 0.5}},
    {"constraint": {"start_date": "2020-01-01"}, "prices": _TIERED},
    {"constraint": {"start_time": "00:30:00Z", "end_time": "16:30:00Z"}, "prices": {"requests_kcount": 1}},
]
_MODELS = [
    {"id": "a", "match": {"or": [{"equals": "a"}, {"regex": "^a-"}]}, "prices": _TIERED, "context_window": 9},
    {"id": "b", "match": {"and": [{"starts_with": "b"}, {"contains": "b"}]}, "prices": _PERIODS},
]
_PROVIDER = {"id": "openai", "name": "OpenAI", "api_pattern": "x", "model_match": {"ends_with": "a"}}


class PriceFiles:
    words = words_in("config/prices")
    seeds = (json.dumps([_PROVIDER | {"models": _MODELS, "fallback_model_providers": ["other"]}]).encode(),)

    def __init__(self, folder, stack):
        self._get = stack.enter_context(patch("httpx2.get"))

    def check(self, data):
        url = "http://127.0.0.1:1/data.json"
        self._get.return_value = httpx2.Response(200, content=data, request=httpx2.Request("GET", url))
        refreshed_file().unlink(missing_ok=True)
        try:
            refresh_table(url)
        except UserError:
            assert not refreshed_file().exists()
            return
        table = _read(refreshed_file())
        table.provider_at(url), [*table.makers_of("a")]
        for name in "abc":
            pricing = ModelPricing(names=(name,), seller="openai", table=table)
            assert 0 <= (pricing.cost(Usage(200, 10, billing=Billing(service_tier="flex"))) or 0) < math.inf
            ModelPricing("EUR", {"prompt_per_1m": 1}, (name,), "openai", table=table).lost_prices()


_STATE = {"a.json": b'{"version": 1}', "deep/b.txt": b"b" * 200}
_MANIFEST = json.dumps(
    {"version": 1, "created_at": "2030-01-01T00:00:00Z", "written_by": "modelyard 0.2.0", "files": [*_STATE]}
).encode()


def _archive(manifest):
    with zipfile.ZipFile(packed := BytesIO(), "w") as archive:
        members = {"modelyard-backup.json": manifest} | {f"state/{name}": it for name, it in _STATE.items()}
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


class Backups:
    """An input is an archive, or the manifest of one."""

    words = (b"version", b"created_at")
    seeds = (_MANIFEST, *[_archive(_MANIFEST)] * 4)

    def __init__(self, folder, stack):
        self._file, self._state = folder / "backup.zip", folder / "restored"

    def check(self, data):
        self._file.write_bytes(_archive(data) if data.startswith(b"{") else data)
        shutil.rmtree(self._state, ignore_errors=True)
        self._state.mkdir()
        (self._state / "old.json").write_bytes(b"old")
        try:
            restore(self._file, self._state)
            expected = _STATE
        except UserError:
            expected = {"old.json": b"old"}
        files = {it.relative_to(self._state).as_posix(): it for it in self._state.rglob("*.[jt]*")}
        assert {name: it.read_bytes() for name, it in files.items() if "replaced/" not in name} == expected
