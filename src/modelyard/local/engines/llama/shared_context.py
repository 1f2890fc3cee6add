"""llama-server's slots share one context, and when it fills, the engine fails every request that is running.

So requests run together only while their prompts and answers fit together, and the rest wait in order of
arrival. A request that is alone is never counted or held up.
"""

import asyncio
import contextlib
from dataclasses import dataclass

from modelyard.delivery.failure import AttemptFailed
from modelyard.local.running.engine_client import EngineClient
from modelyard.local.running.turns import Turns
from modelyard.protocols.body import Body
from modelyard.protocols.engine_apis.caps import generates_text
from modelyard.protocols.engine_apis.llama_server import (
    is_context_full,
    is_streamed,
    output_tokens,
    read_context_size,
    read_tokens,
    request_to_count,
)
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.exchange import Exchange

_TOKENS_PER_MEDIUM = 2048
_TEMPLATE_TOKENS = 64
# Room for an answer with no cap: enough for most, while the engine's four slots can still be filled.
_UNCAPPED_SHARE = 5
_LEAST_UNCAPPED = 768
_LEAST_UNCAPPED_WITH_A_STREAM = 8192  # a stream that has begun cannot be sent again
_SECONDS_TO_COUNT = 10.0
_NO_ANSWER = (AttemptFailed, TimeoutError, ValueError, LookupError, TypeError, RecursionError)


@dataclass(eq=False, slots=True)
class ContextClaim:
    """One request's claim on the context."""

    body: Body
    must_be_alone: bool = False
    prompt_tokens: int | None = None  # until it has been counted

    def tokens(self, context: int, least_uncapped: int) -> int:
        """Its prompt and its answers. One that cannot be measured claims the whole context."""
        if self.must_be_alone or self.prompt_tokens is None:
            return context
        uncapped = max(context // _UNCAPPED_SHARE, least_uncapped)
        return self.prompt_tokens + output_tokens(self.body, uncapped=uncapped, endless=context)


class SharedContext(Turns[ContextClaim]):
    def __init__(self, engine: EngineClient, size: int) -> None:
        """If `size` is 0, the engine is asked."""
        super().__init__()
        self._engine = engine
        self._size = size

    def turn_for(self, exchange: Exchange) -> ContextClaim | None:
        is_generating = generates_text(exchange.dialect)
        return ContextClaim(exchange.body) if is_generating and exchange.body is not None else None

    def goes_again(self, turn: ContextClaim, error: GatewayError) -> bool:
        """Answers with no cap may still outgrow the context together."""
        if turn.must_be_alone or not is_context_full(error):
            return False
        turn.must_be_alone = True
        return True

    def _fit(self, turns: list[ContextClaim]) -> bool:
        with contextlib.suppress(GatewayError):  # the engine will say what is wrong with a body
            has_stream = any(is_streamed(turn.body) for turn in turns)
            least = _LEAST_UNCAPPED_WITH_A_STREAM if has_stream else _LEAST_UNCAPPED
            return self._size > 0 and sum(turn.tokens(self._size, least) for turn in turns) <= self._size
        return False

    async def _measure(self, turns: list[ContextClaim]) -> None:
        with contextlib.suppress(*_NO_ANSWER):
            async with asyncio.timeout(_SECONDS_TO_COUNT):
                if not self._size:
                    self._size = read_context_size(await self._engine.ask("GET", "/props"))
                for turn in turns:
                    if turn.prompt_tokens is None:
                        turn.prompt_tokens = await self._count(turn.body)

    async def _count(self, body: Body) -> int:
        request, media = await asyncio.to_thread(request_to_count, body)
        tokens = len(read_tokens(await self._engine.ask("POST", "/tokenize", request)))
        return tokens + media * _TOKENS_PER_MEDIUM + _TEMPLATE_TOKENS
