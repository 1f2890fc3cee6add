"""`request_params`: parameters that are taken out, capped or filled in."""

from dataclasses import dataclass

from modelyard.config.schema.routing import plugins
from modelyard.protocols.call import Call
from modelyard.protocols.editing.edits import LimitAnswers, LimitOutput, RemoveParameters, RequestEdit
from modelyard.protocols.editing.parameters import OUTPUT_CAPS, with_synonyms
from modelyard.routing.plugins.plugin import Plugin
from modelyard.routing.signals.view import View

# The count of the prompt is an estimate, and a backend refuses a cap that does not fit.
_MARGIN = 1.25


class RequestParams(Plugin[plugins.RequestParamsSettings]):
    async def load(self) -> None:
        self._blocked = with_synonyms(self.settings.blocked_params)

    async def edits(self, view: View, so_far: Call) -> list[RequestEdit]:
        limit, default = self.settings.max_tokens_limit, self.settings.default_max_tokens
        edits: list[RequestEdit] = [RemoveParameters(self._blocked)] if self._blocked else []
        if (limit or default) and (self._blocked & OUTPUT_CAPS or not view.call.request.max_output_tokens):
            edits.append(_FillOutputCap(_least(limit, None if default == "auto" else default), view=view))
        elif limit:
            edits.append(LimitOutput(limit))
        if self.settings.max_n:
            edits.append(LimitAnswers(self.settings.max_n))
        return edits


@dataclass(frozen=True, kw_only=True)
class _FillOutputCap(LimitOutput):
    """For a request with no cap of its own, which gets one that fits each model."""

    view: View

    def for_model(self, context_window: int | None, max_output_tokens: int | None) -> LimitOutput:
        room = None
        if context_window:
            room = max(context_window - round(self.view.input_tokens * _MARGIN), context_window // 16)
        return LimitOutput(_least(self.limit, max_output_tokens, room), is_unset=True)


def _least(*bounds: int | None) -> int | None:
    return min(filter(None, bounds), default=None)
