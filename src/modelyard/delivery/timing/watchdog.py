"""Enforces an attempt's timeouts, by cancelling the task that makes it.

Deadlines move with every event. So that an event costs no timer, one timer is set for the earliest
moment at which a deadline could have passed, and the deadlines are worked out only then.
"""

import asyncio
import math
from typing import Any

from msgspec import Struct

from modelyard.delivery.backend import Backend
from modelyard.delivery.failure import AttemptFailed, Cause, no_response
from modelyard.delivery.timing.deadlines import AttemptProgress, Timeouts
from modelyard.delivery.timing.shared_timer import PERIOD, SharedTimer
from modelyard.delivery.transfer import Transfer

_SECONDS_TO_END = 5.0  # for a backend to end its stream, and perhaps report usage, once its answer is whole
_SOONEST_CHECK = 0.001


class Watchdog(Struct, eq=False):
    _transfer: Transfer
    _backend: Backend
    _timeouts: Timeouts
    _began: float
    _first_checks: SharedTimer
    task: Any = None
    _timer: Any = None
    expiry: AttemptFailed | None = None  # why it cancelled the task

    def start(self, loop: asyncio.AbstractEventLoop) -> None:
        self.task, timeouts = asyncio.current_task(loop), self._timeouts
        first_check = self._began + PERIOD
        if timeouts.began + timeouts.shortest > first_check and timeouts.to_respond.at > first_check:
            self._first_checks.add(self, loop)
        else:
            self._timer = loop.call_later(_SOONEST_CHECK, self.check)

    def stop(self) -> None:
        if self._timer is None:
            self._first_checks.waiting.discard(self)
        else:
            self._timer.cancel()
        self.expiry = self.task = self._timer = None  # each would make a reference cycle

    def check(self) -> None:
        loop, transfer, backend = asyncio.get_running_loop(), self._transfer, self._backend
        reply, now = transfer.reply, loop.time()
        if reply is None:
            progress = AttemptProgress(self._began, transfer.request.sent_at)
        else:
            progress = AttemptProgress(self._began, reply.heard_at, has_headers=True, has_body=reply.has_body)
        deadline = self._timeouts.next_deadline(progress, backend)
        if reply and transfer.has_whole_answer and now >= min(deadline.at, reply.heard_at + _SECONDS_TO_END):
            reply.close()  # the client has its answer, so its stream ends well
        elif deadline.at > now:
            silence = backend.longest_silence or math.inf
            delay = min(deadline.at - now, self._timeouts.shortest, silence, _SECONDS_TO_END)
            self._timer = loop.call_later(max(delay, _SOONEST_CHECK), self.check)
        else:
            if transfer.stream is not None and transfer.stream.is_client_behind:
                self.expiry = no_response(Cause.STALLED_CLIENT, "the client stopped reading")
            else:
                self.expiry = deadline.failure()
            self.task.cancel()
