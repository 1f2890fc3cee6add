"""The price table: what providers charge for their models, and the models' context windows.

The data is that of the genai-prices package. Importing it would double the time and memory of start-up, so
`converting.py` turns it into `table.json.gz`, and a provider's models are decoded only when needed.
Loading blocks, and happens with the config, off the event loop.
"""

import gzip
import logging
import re
import zlib
from collections.abc import Iterator
from datetime import date, datetime, time
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from modelyard.base.folders import state_folder

log = logging.getLogger(__name__)

BUNDLED_FILE = Path(__file__).with_name("table.json.gz")
SUPPLEMENT_FILE = Path(__file__).with_name("supplement.json.gz")  # providers that genai-prices lacks

# The prices for a request of more input tokens than each number, which ascend from 0.
PriceSteps = list[tuple[int, dict[str, float]]]


class ModelMatch(Struct, omit_defaults=True):
    """The names of a model, in lower case."""

    names: list[str] = []
    pattern: str | None = None

    def accepts(self, name: str) -> bool:
        return name in self.names or (self.pattern is not None and bool(re.search(self.pattern, name)))


class PricePeriod(Struct, omit_defaults=True):
    """Prices in US dollars. Of the periods that apply at a moment, the last one holds."""

    steps: PriceSteps
    since: date | None = None
    hours: tuple[time, time] | None = None

    def applies(self, now: datetime) -> bool:
        if self.hours is not None:
            (start, end), clock = self.hours, now.timetz()
            if not (start <= clock < end if start <= end else not end <= clock < start):
                return False
        return self.since is None or now.date() >= self.since


class ListedModel(Struct, omit_defaults=True):
    id: str
    match: ModelMatch
    periods: list[PricePeriod]
    context: int | None = None
    is_retired: bool = False
    service_tiers: dict[str, PriceSteps] = {}  # the prices that differ in each


class ListedProvider(Struct, omit_defaults=True):
    address: str  # a pattern for its URLs
    models: msgspec.Raw
    makes: ModelMatch | None = None  # the models that are its own, whoever serves them
    resells: list[str] = []  # providers whose models it serves at their prices


class TableFile(Struct):
    version: Literal[1]
    made_on: date
    providers: dict[str, ListedProvider]


class PriceTable:
    def __init__(self, file: TableFile) -> None:
        self.providers, self.made_on = file.providers, file.made_on
        self._decoded: dict[str, list[ListedModel]] = {}

    def models(self, provider: str) -> list[ListedModel]:
        if provider not in self._decoded:
            listed = self.providers.get(provider)
            self._decoded[provider] = (
                msgspec.json.decode(listed.models, type=list[ListedModel]) if listed else []
            )
        return self._decoded[provider]

    def find(self, provider: str, name: str) -> ListedModel | None:
        listed = self.providers.get(provider)
        sellers, name = (provider, *(listed.resells if listed else ())), name.lower()
        return next((it for seller in sellers for it in self.models(seller) if it.match.accepts(name)), None)

    def provider_at(self, url: str) -> str | None:
        return next((name for name, each in self.providers.items() if re.match(each.address, url)), None)

    def makers_of(self, name: str) -> Iterator[str]:
        return (
            maker for maker, each in self.providers.items() if each.makes and each.makes.accepts(name.lower())
        )


def price_table() -> PriceTable:
    """The refreshed table if there is one, unless an upgrade has brought a later one."""
    path = refreshed_file()
    try:
        changed_at = path.stat().st_mtime_ns
    except OSError:
        return _bundled()
    return _latest(path, changed_at)


def refreshed_file() -> Path:
    return state_folder() / "prices.json.gz"


@cache
def _bundled() -> PriceTable:
    return _read(BUNDLED_FILE)


@lru_cache(maxsize=1)
def _latest(path: Path, changed_at: int) -> PriceTable:
    try:
        refreshed = _read(path)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        log.warning(
            "%s cannot be read (%s), so older prices apply. Run `modelyard prices refresh`.", path, error
        )
        return _bundled()
    return refreshed if refreshed.made_on >= _bundled().made_on else _bundled()


def _read(path: Path) -> PriceTable:
    file = _decode(path)
    for name, provider in _decode(SUPPLEMENT_FILE).providers.items():
        file.providers.setdefault(name, provider)
    return PriceTable(file)


def _decode(path: Path) -> TableFile:
    return msgspec.json.decode(gzip.decompress(path.read_bytes()), type=TableFile)
