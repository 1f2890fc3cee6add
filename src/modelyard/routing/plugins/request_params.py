"""`request_params`: parameters that are taken out, capped or filled in."""

from collections.abc import Iterable
from functools import partial

from modelyard.config.schema.routing import plugins
from modelyard.delivery.model import Model
from modelyard.protocols.body import Body
from modelyard.protocols.call import Call
from modelyard.protocols.exchange import Edit, Exchange
from modelyard.protocols.neutral.tokens import estimate_input_tokens
from modelyard.routing.output_cap import cap_output
from modelyard.routing.parameters import OUTPUT_CAPS, blocked_names
from modelyard.routing.plugins.plugin import Plugin

_ANSWER_COUNTS = ("n", "best_of", "n_cmpl")
# The count of the prompt is an estimate, and a backend refuses a cap that does not fit.
_MARGIN = 1.25


class RequestParams(Plugin[plugins.RequestParamsSettings]):
    async def load(self) -> None:
        self._blocked = blocked_names(self.settings)

    async def edit(self, call: Call, model: Model) -> Edit:
        settings, card = self.settings, model.card
        limit, default = settings.max_tokens_limit, settings.default_max_tokens
        if not (limit or default) or (call.request.max_output_tokens and "max_tokens" not in self._blocked):
            return partial(self._edit, limit, False)
        room = None
        if card.context_window:
            left = card.context_window - round(estimate_input_tokens(call.request) * _MARGIN)
            room = max(left, card.context_window // 16)
        bounds = (limit, None if default == "auto" else default, card.max_output_tokens, room)
        return partial(self._edit, min(filter(None, bounds), default=None), True)

    def _edit(self, cap: int | None, is_unset: bool, exchange: Exchange) -> None:
        body = exchange.body
        assert body is not None
        needs_a_cap = exchange.dialect.name == "messages"
        for name in self._blocked - OUTPUT_CAPS if needs_a_cap else self._blocked:
            body.remove(name)
        if cap is not None:
            if is_unset and needs_a_cap:
                body["max_tokens"] = cap  # translation has made one up
            cap_output(cap)(exchange)
            # Engines also honour their own names for the cap, on every route.
            _lower(body, OUTPUT_CAPS, cap)
        if most := self.settings.max_n:
            _lower(body, _ANSWER_COUNTS, most)


def _lower(body: Body, names: Iterable[str], most: int) -> None:
    for name in names:
        asked = body.get(name)
        if asked is not None and not (isinstance(asked, int | float) and 0 < asked <= most):
            body[name] = most
