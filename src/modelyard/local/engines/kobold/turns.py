"""KoboldCpp works on one request at a time, and answers 503 once about ten wait. So they wait here.

A request is fitted to the context when its turn has come, since that needs the running engine.
"""

import asyncio
import contextlib
from dataclasses import dataclass

from modelyard.base.background import BackgroundTasks
from modelyard.delivery.failure import AttemptFailed
from modelyard.local.running.engine_client import EngineClient
from modelyard.local.running.turns import Turns
from modelyard.protocols.body import BAD_JSON, Body, encode_json
from modelyard.protocols.engine_apis.caps import generates_text
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.kobold import requests
from modelyard.protocols.kobold.fitting import KoboldContext

_SECONDS_TO_ANSWER = 60.0
_SECONDS_TO_ABORT = 5.0


@dataclass(eq=False, slots=True)
class _Turn:
    exchange: Exchange
    abort_key: str | None = None  # set once an answer is being written that we may have to stop


class KoboldTurns(Turns[_Turn]):
    def __init__(self, at_once: int, context: KoboldContext | None, engine: EngineClient) -> None:
        """`context` is None without a text model."""
        super().__init__()
        self._at_once = at_once
        self._context = context
        self._engine = engine
        self._asking = asyncio.Lock()  # its counts share one buffer
        self._aborts = BackgroundTasks()

    def turn_for(self, exchange: Exchange) -> _Turn | None:
        return _Turn(exchange) if requests.occupies_the_engine(exchange) else None

    async def enter(self, turn: _Turn) -> None:
        await super().enter(turn)
        dialect, body, context = turn.exchange.dialect, turn.exchange.body, self._context
        if context is None or body is None or not generates_text(dialect):
            return
        async with self._asking:
            await context.fit(dialect, body, self._ask)
            await requests.enforce_format(body, self._ask, has_template_tools=context.has_template_tools)
        if requests.is_openai_text(dialect):  # the Kobold API's route stops its own
            turn.abort_key = requests.make_abortable(body)

    def leave(self, turn: _Turn) -> None:
        """Unless it streams, KoboldCpp does not notice a hang-up, and would write on while others wait."""
        task = asyncio.current_task()
        if turn.abort_key and task is not None and task.cancelling() and not turn.exchange.is_complete:
            self._aborts.start(self._abort(turn, turn.abort_key))
        else:
            super().leave(turn)

    def _fit(self, turns: list[_Turn]) -> bool:
        return len(turns) <= self._at_once

    async def _abort(self, turn: _Turn, key: str) -> None:
        try:
            with contextlib.suppress(AttemptFailed, TimeoutError):
                async with asyncio.timeout(_SECONDS_TO_ABORT):
                    await requests.abort(key, self._ask)
        finally:
            super().leave(turn)

    async def _ask(self, path: str, question: dict[str, object]) -> Body | None:
        with contextlib.suppress(TimeoutError, *BAD_JSON):
            async with asyncio.timeout(_SECONDS_TO_ANSWER):
                status, reply = await self._engine.request("POST", path, encode_json(question))
            return Body.parse(reply) if status == 200 else None
        return None
