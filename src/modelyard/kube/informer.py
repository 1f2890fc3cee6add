"""An informer: a local cache of one kind of object, kept current through broken watches."""

import asyncio
import logging
import random
from collections.abc import Callable, Collection

from anyio.abc import TaskGroup

from modelyard.kube.api import Api, ApiError
from modelyard.kube.kinds import Json, Kind, name_of

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 30.0
_GONE = 410  # the server no longer has the changes since our version


def pause_after(failures: int) -> float:
    """Seconds of exponential backoff, with jitter so that replicas do not all retry at once."""
    return min(0.25 * 2.0 ** min(failures, 10), _LONGEST_PAUSE) * random.uniform(0.5, 1)


class Informer:
    def __init__(self, api: Api, kind: Kind, on_change: Callable[[Json], None], selector: str = "") -> None:
        self.kind = kind
        self.objects: dict[str, Json] = {}
        self.is_filled = asyncio.Event()
        self._api, self._on_change, self._selector = api, on_change, selector
        self._failures = 0

    async def run(self) -> None:
        while True:
            try:
                version = await self._list()
                while True:
                    version = await self._watch(version)
            except Exception as error:
                if not (isinstance(error, ApiError) and error.status == _GONE):
                    log.warning("Cannot watch %s, and will try again: %s", self.kind.plural, error)
            await asyncio.sleep(pause_after(self._failures))
            self._failures += 1

    async def _list(self) -> str:
        listed = await self._api.get_all(self.kind, self._selector)
        before, self.objects = self.objects, {name_of(each): each for each in listed["items"]}
        for each in (before | self.objects).values():
            self._on_change(each)
        self.is_filled.set()
        return str(listed["metadata"]["resourceVersion"])

    async def _watch(self, version: str) -> str:
        async for event in self._api.watch(self.kind, self._selector, version):
            changed, self._failures = event["object"], 0
            version = changed["metadata"]["resourceVersion"]
            if event["type"] == "BOOKMARK":
                continue
            self.objects[name_of(changed)] = changed
            if event["type"] == "DELETED":
                del self.objects[name_of(changed)]
            self._on_change(changed)
        await asyncio.sleep(pause_after(0))  # a proxy may end every watch at once
        return version


async def start_informers(tasks: TaskGroup, informers: Collection[Informer]) -> None:
    """Starts the informers in the task group, and waits until each has listed its objects."""
    for informer in informers:
        tasks.start_soon(informer.run)
    for informer in informers:
        await informer.is_filled.wait()
