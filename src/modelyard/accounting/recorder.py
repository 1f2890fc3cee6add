"""Makes one record of each request, and digests them in batches into the log, metrics, traces and usage."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from modelyard.accounting.ledger import LONGEST_TEXT, Ended, explain, make_records
from modelyard.accounting.ticker import Ticker
from modelyard.config.schema.services.observability import Observability, Tracing, UsageSettings
from modelyard.config.specs import Config
from modelyard.protocols.call import Call, Caller
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.labels import Labels, labels_of
from modelyard.protocols.trace import Trace
from modelyard.stores.database import StoreError
from modelyard.stores.usage import RECENT_REQUESTS, Sums, UsageStore
from modelyard.telemetry.logs import log_requests
from modelyard.telemetry.record import RequestRecord
from modelyard.telemetry.tally import Tally

if TYPE_CHECKING:
    from modelyard.telemetry.tracing import Tracer

log = logging.getLogger(__name__)

_BATCH = 256  # digesting one holds the event loop for under a millisecond
_MOST_UNSAVED = 100_000
_PRUNE_SECONDS = 600
_NO_TRACE = Trace()


class Counts(Protocol):
    """Where requests are counted: the metrics, or a worker's next report."""

    def add(self, tally: Tally) -> None: ...
    def count_other(self, status: int) -> None: ...


class Recorder:
    def __init__(self, counts: Counts) -> None:
        self._counts = counts
        self.usage = UsageStore()
        self.now: Callable[[], float] = time.monotonic  # until there is a loop, whose clock is cheaper
        self._settings = UsageSettings()
        self._ended: list[Ended] = []
        self._marked: list[tuple[int, str, Labels | None]] = []  # a place in `_ended`, its team and labels
        self._unlogged: list[RequestRecord] = []
        self._uncounted: list[RequestRecord] = []  # those of them that were meant for a model
        self._tally = Tally()
        self._labelled: defaultdict[tuple[str, str], list[RequestRecord]] = defaultdict(
            list
        )  # by kind and label
        self._latest: deque[RequestRecord] = deque(maxlen=RECENT_REQUESTS)
        self._unsaved: deque[Sums] = deque(maxlen=_MOST_UNSAVED)
        # Apart, so that a client's labels cannot push other sums out while the store is failing.
        self._unsaved_labels: deque[Sums] = deque(maxlen=_MOST_UNSAVED)
        self._tracer: Tracer | None = None
        self._saving = asyncio.Lock()
        self._pruned_at = float("-inf")
        self._is_failing = False
        self._ticker = Ticker(self._tick)
        self._saver = Ticker(self.save)  # apart, so that a slow disk holds up no log line

    async def apply(self, config: Config) -> None:
        self.now = asyncio.get_running_loop().time
        self._settings = config.document.logging.usage
        tracing = (config.document.global_.services.observability or Observability()).tracing
        if (old := self._tracer) and old.settings != tracing:
            self.digest()
            self._tracer = None
            await old.close()
        if tracing.enabled:
            self._tracer = self._tracer or await asyncio.to_thread(_open_tracer, tracing)
            self._tracer.adopt(config)
        self._ticker.start()
        self._saver.start()

    def note(
        self,
        request_id: bytes,
        path: str,
        caller: Caller,
        call: Call | None,
        status: int,
        error: GatewayError | None,
        began: float,
    ) -> None:
        """A POST to an inference route has ended. `began` is on the clock of `now`."""
        asked, stream, trace = (
            (None, False, _NO_TRACE) if call is None else (call.model, call.stream, call.trace)
        )
        if trace.model is None and status < 400 and trace.decision is None and trace.error is None:
            self.note_other(request_id, "POST", path, caller, status, None, began)
            return
        ended, labels = self._ended, None if call is None else labels_of(call)
        if labels or caller.team:
            self._marked.append((len(ended), caller.team, labels))
        ended.append(
            Ended(request_id, path, caller.key_name, asked, stream, status, trace, began, self.now())
        )
        if status != 200 or trace.error is not None or self._tracer is not None:
            self._record_at_once(call, error or trace.error)
        elif len(ended) >= _BATCH:
            self.digest()

    def note_other(
        self,
        request_id: bytes,
        method: str,
        path: str,
        caller: Caller,
        status: int,
        error: GatewayError | None,
        began: float,
    ) -> None:
        """A request that was not for a model. It is logged and counted, but is no usage."""
        path = path[:LONGEST_TEXT].replace(" ", "%20")
        facts = (request_id.decode("latin-1"), time.time(), method, path, status, caller.key_name)
        record = RequestRecord(*facts, None, "", None, None, False, round((self.now() - began) * 1000))
        if error is not None:
            explain(record, error)
        self._record()
        self._counts.count_other(record.status)
        self._unlogged.append(record)
        if len(self._unlogged) >= _BATCH:
            self.digest()

    def digest(self) -> None:
        self._record()
        unlogged, uncounted, self._unlogged, self._uncounted = self._unlogged, self._uncounted, [], []
        self._tally.add(uncounted)
        if self._settings.enabled:
            self._latest += uncounted
        log_requests(unlogged)
        self._sum_labelled()
        if self._tracer is not None:
            self._tracer.flush()

    def count(self) -> None:
        """Bring the metrics up to date."""
        self.digest()
        tally, self._tally, now = self._tally, Tally(), time.time()
        self._counts.add(tally)
        if self._settings.enabled:
            self._unsaved += _sums(now, tally)

    async def save(self) -> None:
        """Bring the usage store up to date. What it will not take is kept for the next time."""
        async with self._saving:
            self.count()
            sums, latest, settings = list(self._unsaved), list(self._latest), self._settings
            if not sums:
                return
            labelled = list(self._unsaved_labels)
            self._unsaved_labels.clear()
            self._unsaved.clear()
            self._latest.clear()
            try:
                await self.usage.add(sums + labelled, latest, settings.max_labels)
                sums, labelled, latest = [], [], []
                if time.monotonic() - self._pruned_at > _PRUNE_SECONDS:
                    self._pruned_at = time.monotonic()
                    await self.usage.prune(time.time(), settings.keep_days, settings.max_mb * 2**20)
                self._is_failing = False
            except StoreError as error:
                if not self._is_failing:
                    log.error("Usage cannot be saved, and is kept in memory for now. %s", error)
                self._is_failing = True
                self._unsaved = deque([*sums, *self._unsaved], _MOST_UNSAVED)
                self._unsaved_labels = deque([*labelled, *self._unsaved_labels], _MOST_UNSAVED)
                self._latest = deque([*latest, *self._latest], RECENT_REQUESTS)

    async def close(self) -> None:
        await self._ticker.stop()
        await self._saver.stop()
        await self.save()
        await self.usage.close()
        if self._tracer is not None:
            await self._tracer.close()

    async def _tick(self) -> None:
        self.digest()

    def _record(self) -> None:
        if self._ended:
            records = make_records(self._ended, self.now())
            for place, team, labels in self._marked:
                records[place].team = team
                if labels:
                    self._label(records[place], labels)
            self._ended.clear()
            self._marked.clear()
            self._uncounted += records
            self._unlogged += records

    def _label(self, record: RequestRecord, labels: Labels) -> None:
        record.end_user, record.tags = labels
        if self._settings.enabled:
            if labels.end_user:
                self._labelled["end_user", labels.end_user].append(record)
            for tag in labels.tags:
                self._labelled["tag", tag].append(record)

    def _sum_labelled(self) -> None:
        now = time.time()
        for (kind, label), records in self._labelled.items():
            (tally := Tally()).add(records)
            self._unsaved_labels += _sums(now, tally, kind, label)
        self._labelled.clear()

    def _record_at_once(self, call: Call | None, error: GatewayError | None) -> None:
        """A call or an error cannot wait for the batch: it would keep the request's body in memory."""
        self._record()
        record = self._unlogged[-1]
        if error is not None:
            explain(record, error)
        if self._tracer is not None:
            self._tracer.note(record, call)
        if len(self._unlogged) >= _BATCH:
            self.digest()


def _sums(now: float, tally: Tally, label_kind: str = "", label: str = "") -> list[Sums]:
    return [
        Sums(now, key, model, group, team, decision or "", label_kind, label)
        for (key, team, model, _, decision, _), group in tally.groups.items()
    ]


def _open_tracer(settings: Tracing) -> Tracer:
    from modelyard.telemetry.tracing import Tracer

    return Tracer(settings)
