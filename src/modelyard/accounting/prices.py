"""What a call used, and what that cost."""

from collections.abc import Callable, Mapping

from modelyard.delivery.model import Model
from modelyard.protocols.neutral.events import Usage
from modelyard.protocols.trace import Trace
from modelyard.telemetry.record import Money, ShareRecord, add_money


class Prices:
    def __init__(self) -> None:
        self.models: dict[str, Model] = {}  # those that have pricing
        self._alias_of: Callable[[str], str] = str

    def adopt(self, aliases: Mapping[str, Model], alias_of: Callable[[str], str] = str) -> None:
        """A model that a reload has removed keeps its price, for the requests that are still running."""
        self._alias_of = alias_of
        for name, model in aliases.items():
            if model.pricing is None:
                self.models.pop(name, None)
            else:
                self.models[name] = model

    def of_usage(self, name: str, usage: Usage) -> Money | None:
        model = self.models.get(self._alias_of(name))
        if model is None or model.pricing is None:
            return None
        return {model.pricing.currency: max(model.cost(usage) or 0.0, 0.0)}

    def of_shares(self, trace: Trace) -> tuple[ShareRecord, ...]:
        return tuple(
            ShareRecord(name, it.input_tokens, it.output_tokens, it.cached_tokens, self.of_usage(name, it))
            for name, it in trace.charges
        )

    def of_call(self, trace: Trace) -> Money | None:
        total: Money = {}
        for name, usage in trace.charges:
            add_money(total, self.of_usage(name, usage) or {})
        return total or None
