"""`router_replay`: a record of each request that a decision took, and of its bodies only if asked."""

import math
import secrets
import time
from typing import Self

from modelyard.config.schema.routing import plugins
from modelyard.config.specs import Config
from modelyard.delivery.model import ModelSource
from modelyard.delivery.plan import Inner, Plan, Stage
from modelyard.delivery.replies.sink import Sink
from modelyard.delivery.replies.tap import Tap
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError
from modelyard.routing.outcome import RoutedPlan
from modelyard.routing.plugins.plugin import Plugin
from modelyard.stores.replays import MemoryReplays, StoredReplay

_HUNG_UP = 499
_LONGEST_NAME = 200


class Replays:
    """One of a router's resources. Its records outlive reloads."""

    def __init__(self, store: MemoryReplays) -> None:
        self.store = store

    @classmethod
    async def open(cls, config: Config, models: ModelSource, previous: Self | None) -> Self:
        store = previous.store if previous else MemoryReplays()
        store.lifetime = config.document.global_.services.router_replay.ttl_seconds or math.inf
        return cls(store)

    async def close(self) -> None:
        self.store.clear()


class Replay(Plugin[plugins.RouterReplaySettings]):
    async def load(self) -> None:
        self._store = (await self.setup.resources.get(Replays)).store

    def stage(self) -> Stage | None:
        return self._record if self.setup.routing.data_policy.replay else None

    async def _record(self, call: Call, plan: Plan, sink: Sink, inner: Inner) -> None:
        assert isinstance(plan, RoutedPlan)
        settings, trace, began = self.settings, call.trace, time.perf_counter()
        record_id, most = secrets.token_hex(12), settings.max_body_bytes
        header = (b"x-vsr-replay-id", record_id.encode())
        plan.headers = [*plan.headers, header]
        tap, error = Tap(sink, most if settings.capture_response_body else 0), None
        try:
            await inner(tap)
        except GatewayError as refusal:
            error = refusal
            refusal.headers = [*refusal.headers, header]
            raise
        finally:
            error, readings = error or trace.error, plan.evaluation.readings
            record = StoredReplay(
                id=record_id,
                time=time.time(),
                request_id=_text(call.request_id),
                recipe=self.setup.recipe,
                decision=self.setup.decision.name,
                signals={kind: list(each.matches) for kind, each in readings.items() if each.matches},
                confidence=plan.confidence.value if plan.confidence else None,
                asked_model=call.model and call.model[:_LONGEST_NAME],
                candidates=[each.model.name for each in plan.candidates],
                selected_model=trace.model,
                response_path=_text(dict(tap.headers).get(b"x-vsr-response-path", b"")) or None,
                status=error.status if error else tap.status if tap.has_ended else _HUNG_UP,
                error=error.code if error else None,  # a backend's message may quote the prompt
                is_streamed=call.stream,
                seconds=time.perf_counter() - began,
                usage=trace.usage,
                user=call.caller.user and call.caller.user[:_LONGEST_NAME],
            )
            if settings.capture_request_body:
                record.request_body, record.is_truncated = _text(call.raw[:most]), len(call.raw) > most
            if settings.capture_response_body:
                record.response_body = _text(tap.kept)
                record.is_truncated |= tap.size > most
            self._store.add(record, settings.max_records)


def _text(data: bytes | bytearray) -> str:
    return data.decode(errors="replace")
