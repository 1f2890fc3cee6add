"""The prices of one configured model: the document's, completed from the price table."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TypeVar

from modelyard.base.task import Task
from modelyard.config.prices.rates import CACHE_READ, COMPLETION, PROMPT, Prices, Rates
from modelyard.config.prices.sellers import CLAUDE_CACHE, TOOL_PRICES, tier_factor
from modelyard.config.prices.table import ListedModel, PricePeriod, PriceSteps, PriceTable
from modelyard.protocols.neutral.events import Usage

_MOST_REMEMBERED = 1000  # a pattern's clients choose the names
_LONGEST_NAME = 200
_ALWAYS = PricePeriod([])
# With one of these, a model may well charge nothing for tokens.
_NOT_BY_TOKEN = ("per_request", "per_image", "per_rerank", "per_audio_minute", "characters_per_1m")

T = TypeVar("T")
_Schedule = list[tuple[PricePeriod, list[tuple[int, Rates]]]]


@dataclass(frozen=True)
class ModelPricing:
    """`upstream` is the name that a request is sent under. It matters only if the model is a pattern."""

    currency: str = "USD"
    written: Prices = field(default_factory=dict)
    names: tuple[str, ...] = ()  # to look for in the table, best first; none for a pattern
    seller: str | None = None  # the table's name for the provider
    is_hosted: bool = False
    offered: Prices = field(default_factory=dict)  # the catalog's, for a model that the table lacks
    table: PriceTable | None = None
    _schedules: dict[tuple[str, str | None], _Schedule] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    def listed(self, upstream: str = "") -> ListedModel | None:
        """The seller's entry for the model."""
        return self._find(self.seller, self.names or (upstream,)) if self.seller else None

    def rates(
        self, upstream: str = "", input_tokens: int = 0, service_tier: str | None = None
    ) -> Rates | None:
        """Those that apply now to a request of this size. None if the model has no known price."""
        key = "" if self.names else upstream[:_LONGEST_NAME], service_tier and service_tier[:_LONGEST_NAME]
        if (schedule := self._schedules.get(key)) is None:
            if len(self._schedules) >= _MOST_REMEMBERED:
                self._schedules.clear()
            schedule = self._schedules[key] = self._schedule(*key)
        if not schedule:
            return None
        steps = schedule[0][1]
        if len(schedule) > 1:
            now = datetime.now(UTC)
            steps = next((each for period, each in reversed(schedule) if period.applies(now)), steps)
        return steps[0][1] if len(steps) == 1 else _step_for(input_tokens, steps)

    def describe(self) -> dict[str, object] | None:
        """As a document's `pricing` would state today's prices for a short request."""
        if (rates := self.rates()) is None:
            return None
        return {"currency": self.currency, PROMPT: 0, COMPLETION: 0, **rates.prices}

    def is_known(self, upstream: str, task: Task) -> bool:
        """The table lists some models that are billed by the picture or the minute with no price at all."""
        rates = self.rates(upstream)
        if rates is None or (task == "text" and self.omitted_prices(upstream)):
            return False
        if task == "text" or self.written:
            return True
        return any(price for name, price in rates.prices.items() if name not in TOOL_PRICES["openai"])

    @property
    def is_missing(self) -> bool:
        """False for a pattern, whose prices depend on the name that is asked for."""
        return bool(self.names) and self.rates() is None

    def omitted_prices(self, upstream: str = "") -> list[str]:
        """The prices of input and output that the document leaves out, and that no table supplies."""
        if not self.is_hosted or not self.written or not self.written.keys().isdisjoint(_NOT_BY_TOKEN):
            return []
        known = rates.prices if (rates := self.rates(upstream)) else {}
        return [name for name in (PROMPT, COMPLETION) if name not in self.written and name not in known]

    def lost_prices(self) -> list[str]:
        """The token prices that the model has in dollars, and that would be 0 in the written currency."""
        if self.currency == "USD" or not self.written or "per_image" in self.written:
            return []
        listed = self.listed()
        in_dollars = listed.periods[-1].steps[0][1] if listed else self.offered or self._makers_prices("")
        return [name for name in (PROMPT, COMPLETION) if in_dollars.get(name) and name not in self.written]

    def cost(self, usage: Usage, upstream: str = "") -> float | None:
        billing = usage.billing
        if billing is not None and billing.stated_cost is not None and self.currency == "USD":
            return billing.stated_cost
        tier = billing.service_tier if billing else None
        if (rates := self.rates(upstream, usage.input_tokens, tier)) is None:
            return None
        if billing is None:
            return rates.cost(usage)
        cost = 0.0
        for model, work in ((billing.served_by, usage), *billing.side_work):
            cost += (self._rates_of_other(model, work) or rates).cost(work)
        return cost

    def most_cost(self, usage: Usage, upstream: str = "") -> float:
        """The provider may not grant the service tier that was asked for."""
        most = 0.0
        for tier in {None, usage.billing.service_tier if usage.billing else None}:
            if rates := self.rates(upstream, usage.input_tokens, tier):
                most = max(most, rates.most_cost(usage))
        return most

    def _rates_of_other(self, model: str | None, work: Usage) -> Rates | None:
        if model is None or self.seller is None or self.currency != "USD":
            return None
        return ModelPricing(seller=self.seller, table=self.table).rates(model, work.input_tokens)

    def _schedule(self, upstream: str, service_tier: str | None) -> _Schedule:
        if self.written == {PROMPT: 0, COMPLETION: 0}:
            return [(_ALWAYS, [(0, Rates({}))])]  # declared free, cache and tools included
        listed = self.listed(upstream)
        periods = (
            listed.periods if listed else [PricePeriod([(0, dict(self.offered))])] if self.offered else []
        )
        factor = tier_factor(self.seller, service_tier) if service_tier else 1.0
        if self.currency == "USD" and periods:
            of_tier = listed.service_tiers.get(service_tier or "") if listed else None
            return [(period, self._steps(period.steps, of_tier, factor)) for period in periods]
        if not self.written:
            return []
        model = periods[-1].steps[0][1] if periods else self._makers_prices(upstream)
        return [(_ALWAYS, [(0, Rates(_scaled(self._in_proportion_to(model), factor)))])]

    def _steps(
        self, standard: PriceSteps, of_tier: PriceSteps | None, factor: float
    ) -> list[tuple[int, Rates]]:
        """A service tier changes a written price in the proportion that it changes the listed one."""
        steps = []
        for start, listed in standard:
            prices = self._overridden(listed)
            if of_tier is None:
                prices = _scaled(prices, factor)
            else:
                changed = _step_for(start + 1, of_tier).items()
                prices |= {name: prices[name] / listed[name] * it for name, it in changed if listed.get(name)}
            steps.append((start, Rates(prices)))
        return steps

    def _overridden(self, listed: Prices) -> dict[str, float]:
        prices = {**TOOL_PRICES.get(self.seller, {}), **listed, **self.written}
        if CACHE_READ in listed and CACHE_READ not in self.written and PROMPT in self.written:
            prices[CACHE_READ] = min(listed[CACHE_READ], self.written[PROMPT])
        if "per_image" in self.written and not self.written.keys() & {COMPLETION, "image_output_per_1m"}:
            prices |= {COMPLETION: 0.0, "image_output_per_1m": 0.0}  # or an image would be charged twice
        return prices

    def _in_proportion_to(self, model: Prices) -> Prices:
        """For a reseller or another currency: the cache has the discount that it has on `model`."""
        scale = self.written.get(PROMPT, 0.0) / model[PROMPT] if model.get(PROMPT) else None
        cache = {name: price * scale for name, price in model.items() if scale and name.startswith("cache")}
        tools = TOOL_PRICES.get(self.seller, {}) if self.currency == "USD" else {}
        return {**tools, **cache, **self.written}

    def _makers_prices(self, upstream: str) -> Prices:
        names = self.names or (upstream,)
        if self.seller == "anthropic" or any("claude" in name.lower() for name in names):
            return CLAUDE_CACHE
        makers = (maker for name in names for maker in self.table.makers_of(name)) if self.table else ()
        listed = next(filter(None, (self._find(maker, names) for maker in makers)), None)
        return listed.periods[-1].steps[0][1] if listed else {}

    def _find(self, seller: str, names: tuple[str, ...]) -> ListedModel | None:
        """A name may have a prefix that the table leaves out, such as Gemini's `models/`."""
        if self.table is None:
            return None
        plain = (name.rpartition("/")[2] for name in names if "/" in name)
        return next(filter(None, (self.table.find(seller, name) for name in (*names, *plain))), None)


def _step_for(input_tokens: int, steps: list[tuple[int, T]]) -> T:
    return next((each for start, each in reversed(steps) if input_tokens > start), steps[0][1])


def _scaled(prices: Prices, factor: float) -> dict[str, float]:
    """Scales the prices of tokens, and leaves the others."""
    return {name: price * factor if name.endswith("_per_1m") else price for name, price in prices.items()}
