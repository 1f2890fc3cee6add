"""Manages a running gateway's model files: background hashing, and downloads that outlive their requests.

Files are read or downloaded only on request, with two exceptions. A portable config's files are looked for
by name on this machine, and a cluster member hashes its configs' files (or asks the hub for their hashes).
"""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from modelyard.base.problems import UserError
from modelyard.config.schema.document import Document
from modelyard.kcpps.config import Kcpps
from modelyard.kcpps.portable import HubOrigin
from modelyard.local.assets.identity import local_files, model_hash
from modelyard.local.assets.index import HashIndex, IndexedFile, stamp_of
from modelyard.local.assets.needs import NeededAsset
from modelyard.local.assets.resolver import Found, Resolver
from modelyard.local.assets.sources import AssetOffer, PeerSource

log = logging.getLogger(__name__)

_T = TypeVar("_T")
_Job = NeededAsset | Kcpps | Path | HubOrigin

_SECONDS_BETWEEN_LOOKS = 1.0


@dataclass
class AssetTransfer:
    """Sizes are in bytes."""

    model: str
    field: str
    step: str = "Searching"
    done: int = 0
    total: int | None = None


class _Stopped(BaseException):
    """Unwinds a worker thread at shutdown, or when its download is cancelled."""


class TransferCancelled(UserError):
    pass


class Assets:
    _resolver: Resolver

    def __init__(self, is_loading: Callable[[], bool]) -> None:
        self.index = HashIndex()
        self.peers: PeerSource | None = None
        self.arrivals: set[NeededAsset] = set()  # resolved since the catalog last read headers
        self._is_loading = is_loading  # called from other threads
        self._configs: Collection[Kcpps] = ()
        self._needs: set[NeededAsset] = set()
        self._resolved: set[NeededAsset] = set()
        self._failures: dict[NeededAsset, str] = {}
        self._fetches: dict[NeededAsset, tuple[AssetTransfer, asyncio.Task[list[Found] | UserError]]] = {}
        self._jobs: dict[_Job, None] = {}  # an ordered set; each stays until it is done
        self._begun: set[_Job] = set()
        self._stamps: dict[Path, object] = {}  # size and mtime of each file in a reported identity
        self._next_look = 0.0
        self._on_hub: dict[HubOrigin, str] = {}
        self._workers: set[asyncio.Task[None]] = set()
        self._stopping = threading.Event()

    def configure(self, document: Document, configs: Collection[Kcpps], needs: Iterable[NeededAsset]) -> None:
        self._loop = asyncio.get_running_loop()
        is_new = not hasattr(self, "_resolver") or self._resolver.document is not document
        if is_new:
            self._resolver = Resolver(document, self.index, lambda: self._configs, self._offers)
        seen, self._configs = set(() if is_new else self._configs), configs
        looked, self._needs = self._resolved if is_new else self._needs, set(needs)
        self._resolved &= self._needs
        self._failures = {need: text for need, text in self._failures.items() if need in self._needs}
        self._queue(need for need in self._needs - looked if need.url is None)
        if self._is_clustered:
            self._queue(config for config in configs if config not in seen)

    async def stop(self) -> None:
        self._stopping.set()
        tasks: list[asyncio.Task[Any]] = [*self._workers, *(task for _, task in self._fetches.values())]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def find(self, digest: str) -> IndexedFile | None:
        """Finds a file by hash, for a peer. Only files that have already been hashed are found."""
        return await asyncio.to_thread(self.index.find, digest)

    async def resolve(self, needs: Iterable[NeededAsset]) -> list[list[Found] | UserError]:
        """Resolves each need, returning its files or its error.

        The work survives the caller's cancellation.
        """
        tasks = []
        for need in needs:
            if need not in self._fetches:
                transfer = AssetTransfer(need.config.id, need.bundle.key)
                self._fetches[need] = (transfer, asyncio.create_task(self._fetch(need, transfer)))
            tasks.append(self._fetches[need][1])
        if tasks:
            await asyncio.wait(tasks)
        stopped: UserError = TransferCancelled("the download was cancelled.")
        if self._stopping.is_set():
            stopped = UserError("the gateway is shutting down.")
        return [stopped if task.cancelled() else task.result() for task in tasks]

    def cancel(self, needs: Iterable[NeededAsset]) -> None:
        for need in needs:
            if fetch := self._fetches.pop(need, None):
                fetch[1].cancel()

    async def require(self, needs: Sequence[NeededAsset], seconds: float) -> None:
        """Resolves the needs. Raises UserError if a required one fails, or after `seconds`."""
        try:
            async with asyncio.timeout(seconds):
                outcomes = await self.resolve(needs)
        except TimeoutError:
            raise UserError(
                f"after {seconds:g}s (limits.load_timeout), its files are still on their way. "
                "`modelyard ps` shows how far they are."
            ) from None
        for need, outcome in zip(needs, outcomes, strict=True):
            if isinstance(outcome, TransferCancelled):
                raise outcome
            if isinstance(outcome, UserError) and not need.is_optional:
                raise UserError(str(outcome))

    async def run(self, work: Callable[..., _T], *arguments: object) -> _T:
        """Runs long blocking work on its own thread, passing a `Progress` as its last argument."""
        return await _in_own_thread(work, *arguments, self._raise_if_stopping)

    def lacks(self, needs: Iterable[NeededAsset]) -> bool:
        """Whether any of the files was missing at the last check. Does no I/O."""
        return any(need.url is None and need not in self._resolved for need in needs)

    def transfers(self, needs: Iterable[NeededAsset] | None = None) -> list[AssetTransfer]:
        wanted = self._fetches if needs is None else needs
        return [self._fetches[need][0] for need in wanted if need in self._fetches]

    def failures(self) -> list[str]:
        return [f'Model "{need.config.id}": {text}' for need, text in self._failures.items()]

    def files_hash(self, config: Kcpps | None, others: Iterable[Path] = ()) -> str | None:
        """`model_hash`, once every file is hashed. Blocks, but reads no weights."""
        if config is not None:  # so that the arrival of a missing file is noticed too
            assets = (it for group in config.as_saved.used_assets.values() for it in group)
            for file in (file for it in assets if not (it.digest or it.is_url) for file in it.files):
                self._stamps.setdefault(file, stamp_of(file))
        return model_hash(config, self._digest_or_queue, others)

    async def has_replaced_files(self) -> bool:
        """Whether a file has changed since its model's identity was reported. True once per change."""
        if not self._stamps or time.monotonic() < self._next_look:
            return False
        self._next_look, stamps = time.monotonic() + _SECONDS_BETWEEN_LOOKS, self._stamps.copy()
        if await asyncio.to_thread(all, (stamp_of(path) == stamp for path, stamp in stamps.items())):
            return False
        self._stamps.clear()
        return True

    def describe(self, needs: Iterable[NeededAsset]) -> dict[str, Any]:
        """The asset fields of a model's record. Blocks, but reads no weights."""
        lacking = [need for need in needs if self._resolver.in_place(need) is None]
        failure = next(filter(None, map(self._failures.get, lacking)), None)
        fields = {
            "asset_state": "failed" if failure else "unresolved" if lacking else "ready",
            "unresolved_fields": list(dict.fromkeys(need.bundle.key for need in lacking)),
            "asset_failure": failure,
        }
        return {key: value for key, value in fields.items() if value}

    @property
    def _is_clustered(self) -> bool:
        return self._resolver.document.cluster.role != "standalone"

    def _digest_or_queue(self, file: Path | HubOrigin) -> str | None:
        if isinstance(file, Path):
            self._stamps.setdefault(file, stamp_of(file))
            digest = self.index.known(file)
        else:
            digest = self._on_hub.get(file)
        if digest is None and self._is_clustered:
            self._loop.call_soon_threadsafe(self._queue, [file])
        return digest

    def _offers(self, digest: str) -> Sequence[AssetOffer]:
        if self.peers is None:
            return ()
        try:
            return asyncio.run_coroutine_threadsafe(self.peers.offers(digest), self._loop).result()
        except Exception as error:  # the hub may still have it
            log.warning("Peers could not be asked for %s: %r", digest, error)
            return ()

    async def _fetch(self, need: NeededAsset, transfer: AssetTransfer) -> list[Found] | UserError:
        fetch = self._fetches[need]

        def progress(step: str, done: int, total: int | None) -> None:
            if self._stopping.is_set() or self._fetches.get(need) is not fetch:
                raise _Stopped
            if step != transfer.step:
                log.info('%s for "%s".', step, transfer.model)
            transfer.step, transfer.done, transfer.total = step, done, total

        self._failures.pop(need, None)
        try:
            found = await _in_own_thread(self._resolver.resolve, need, progress)
            self._arrived(need)
            return found
        except (UserError, OSError) as error:
            self._resolved.discard(need)
            self._failures[need] = f'"{need.bundle.key}": {error}'
            log.error('Model "%s": %s', transfer.model, self._failures[need])
            return UserError(self._failures[need])
        finally:
            if self._fetches.get(need) is fetch:
                del self._fetches[need]

    def _arrived(self, need: NeededAsset) -> None:
        self._failures.pop(need, None)
        if need not in self._resolved:
            self._resolved.add(need)
            self.arrivals.add(need)

    def _queue(self, jobs: Iterable[_Job]) -> None:
        self._jobs.update(dict.fromkeys(jobs))
        self._workers = {worker for worker in self._workers if not worker.done()}
        wanted = min(self._resolver.document.models.hash_workers, len(self._jobs))
        while len(self._workers) < wanted and not self._stopping.is_set():
            self._workers.add(asyncio.create_task(self._work()))

    async def _work(self) -> None:
        while job := next((each for each in self._jobs if each not in self._begun), None):
            self._begun.add(job)
            with contextlib.suppress(UserError, OSError):  # loading the model will report the error
                files = await _in_own_thread(self._do, job)
                self._queue(files)
                if isinstance(job, NeededAsset):
                    self._arrived(job)
            self._begun.remove(job)
            del self._jobs[job]

    def _do(self, job: _Job) -> list[Path]:
        """Runs one background job, and returns the files to hash next."""
        if isinstance(job, Kcpps):
            return [path for path in local_files(job) if self.index.known(path) is None]
        if isinstance(job, Path):
            self.index.hash(job, self._pause_for_loads)
        elif isinstance(job, HubOrigin):
            self._on_hub[job] = self._on_hub.get(job) or _digest_on_hub(job) or f"missing:{job}"
        else:
            self._resolver.resolve(job, self._pause_for_loads, is_quick=True)
        return []

    def _pause_for_loads(self, *_: object) -> None:
        """Pauses while an engine is loading, so that it has the disk to itself."""
        while self._is_loading() and not self._stopping.wait(0.1):
            pass
        self._raise_if_stopping()

    def _raise_if_stopping(self, *_: object) -> None:
        if self._stopping.is_set():
            raise _Stopped


def _digest_on_hub(origin: HubOrigin) -> str | None:
    from modelyard.local.weights.getting.hub import HubFile

    try:
        return HubFile.look_up(origin).digest
    except (UserError, OSError):  # loading the model will report the error
        return None


async def _in_own_thread(work: Callable[..., _T], *arguments: object) -> _T:
    """Uses a daemon thread, so that hours of work neither occupy the loop's pool nor delay exit."""
    outcome: Future[_T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work(*arguments))
        except _Stopped:
            outcome.set_exception(UserError("the gateway is shutting down."))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="assets", daemon=True).start()
    return await asyncio.wrap_future(outcome)
