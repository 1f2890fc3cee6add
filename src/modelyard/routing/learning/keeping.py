"""Keeps the prompts of live traffic for `route collect`, off the request's path."""

import logging
import math
import time
from collections import deque

from modelyard.accounting.ticker import Ticker
from modelyard.config.schema.services.observability import KeptPrompts
from modelyard.delivery.plan import Candidate
from modelyard.delivery.preparing.large_bodies import LARGEST_INLINE
from modelyard.protocols.call import Call
from modelyard.protocols.conversation import Conversation
from modelyard.protocols.errors import GatewayError
from modelyard.routing.outcome import RoutingOutcome
from modelyard.routing.signals.view import View, text_of
from modelyard.stores.database import StoreError
from modelyard.stores.prompts import KeptPrompt, PromptStore

log = logging.getLogger(__name__)

_DAY = 86400
_SECONDS_BETWEEN_EXPIRIES = 60
_MOST_UNSAVED = 1000
_MOST_CHARACTERS = 32_000


class PromptKeeper:
    """Runs also while keeping is off, so that what was kept earlier still expires."""

    def __init__(self) -> None:
        self._store = PromptStore()
        self._unsaved: deque[KeptPrompt] = deque(maxlen=_MOST_UNSAVED)
        self._ticker = Ticker(self._save)
        self._next_expiry = 0.0
        self._is_failing = False

    def adopt(self, settings: KeptPrompts) -> None:
        self._settings, self._next_expiry = settings, 0.0
        self._ticker.start()

    def note(self, call: Call, routed: Candidate | RoutingOutcome) -> None:
        """After routing, which settles whether the call is private."""
        if not isinstance(call.dialect, Conversation):
            return
        if isinstance(routed, RoutingOutcome):
            if not (routed.candidates and routed.recipe.settings.data_policy.replay):
                return
            view, decisions = routed.evaluation.view, routed.recipe.decisions
            is_group = len(decisions) == 1 and decisions[0].settings.rules.is_catch_all
            named = [it.candidate for it in routed.options if it.candidate and is_group]
        elif len(call.raw) > LARGEST_INLINE:
            return  # reading it would hold up the event loop
        else:
            view, named = View(call), [routed]
        # Whoever names a private model, or a group of them, has chosen where the text may go.
        is_private = call.caller.private_only or (
            bool(named) and all(it.backend.is_private for each in named for it in each.model.replicas)
        )
        try:
            question = _question_in(view)
        except GatewayError:
            return  # a backend may understand what we cannot read
        if question:
            self._unsaved.append(KeptPrompt(is_private, call.trace.decision or "", *question))

    async def close(self) -> None:
        await self._ticker.stop()
        if self._unsaved:
            await self._save()
        await self._store.close()

    async def _save(self) -> None:
        settings, prompts = self._settings, list(self._unsaved)
        self._unsaved.clear()
        lifetime = settings.keep_days * _DAY
        try:
            if prompts:
                await self._store.add(prompts, lifetime, settings.max_prompts)
                self._is_failing = False
            if (now := time.monotonic()) >= self._next_expiry:
                self._next_expiry = now + min(_SECONDS_BETWEEN_EXPIRIES, lifetime)
                await self._store.expire(lifetime if settings.enabled else math.inf)
        except StoreError as error:
            if not self._is_failing:
                log.error("Prompts cannot be kept or expired for now. %s", error)
            self._is_failing = True


def _question_in(view: View) -> tuple[str, str] | None:
    """The prompt and its system text, if they can be asked again by themselves."""
    request = view.call.request
    if request.is_raw_prompt or view.follows_assistant or view.parts_by_kind.keys() != {"text"}:
        return None
    # An agent's system text is about tools, which a model that is asked again will not have.
    instructions = [it for it in request.messages if it.role != "user" and not request.tools]
    text, system = view.ranking_text, "\n\n".join(map(text_of, instructions))
    is_worth_keeping = view.user_turns and text.strip() and len(text) + len(system) <= _MOST_CHARACTERS
    return (text, system) if is_worth_keeping else None
