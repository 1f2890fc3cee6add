"""`router_replay`: a record of each request that a decision took, and of its bodies only if asked."""

import asyncio
import secrets
import time
from functools import partial

from modelyard.config.schema.routing import plugins
from modelyard.delivery.plan import Inner, Plan, Stage
from modelyard.delivery.replies.sink import Sink
from modelyard.delivery.replies.tap import Tap
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError
from modelyard.routing.decisions.evaluation import Grounds
from modelyard.routing.plugins.plugin import Plugin
from modelyard.stores.replays import StoredReplay
from modelyard.telemetry.record import HUNG_UP, STOPPING, stopped

_LONGEST_NAME = 200


class Replay(Plugin[plugins.RouterReplaySettings]):
    async def load(self) -> None:
        self._store = self.setup.resources.replays

    def unshared_state(self) -> str:
        return "the replays"

    def stage(self, grounds: Grounds) -> Stage | None:
        return partial(self._record, grounds) if self.setup.routing.data_policy.replay else None

    async def _record(self, grounds: Grounds, call: Call, plan: Plan, sink: Sink, inner: Inner) -> None:
        settings, trace, began = self.settings, call.trace, time.perf_counter()
        record_id, most = secrets.token_hex(12), settings.max_body_bytes
        header = (b"x-vsr-replay-id", record_id.encode())
        tap, error = Tap(sink, most if settings.capture_response_body else 0, [header]), None
        try:
            await inner(tap)
        except GatewayError as refusal:
            error = refusal
            refusal.headers = [*refusal.headers, header]
            raise
        except asyncio.CancelledError as cancelled:
            if cancelled.args == (STOPPING,) and not (tap.has_ended or trace.was_answered):
                error = stopped()
            raise
        finally:
            error, readings = error or trace.error, grounds.readings
            record = StoredReplay(
                id=record_id,
                time=time.time(),
                request_id=_text(call.request_id),
                recipe=self.setup.recipe,
                decision=self.setup.decision.name,
                signals={kind: list(each.matches) for kind, each in readings.items() if each.matches},
                confidence=grounds.confidence.value if grounds.confidence else None,
                asked_model=call.model and call.model[:_LONGEST_NAME],
                candidates=[each.model.name for each in plan.candidates],
                selected_model=trace.model,
                response_path=_text(dict(tap.headers).get(b"x-vsr-response-path", b"")) or None,
                status=error.status
                if error
                else tap.status
                if tap.has_ended or trace.was_answered
                else HUNG_UP,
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
