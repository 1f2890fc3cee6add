"""What the signals, selectors and plugins of one config share. They are handed it when they are compiled."""

import math
from copy import copy
from typing import TYPE_CHECKING

from modelyard.classifiers.runtime import ClassifierRuntime
from modelyard.config.specs import Config
from modelyard.delivery.ask import Ask, ask
from modelyard.delivery.model import ModelSource
from modelyard.stores.answers import AnswerStore, MemoryAnswers
from modelyard.stores.choice import servers_of
from modelyard.stores.private_sessions import PrivateSessions
from modelyard.stores.replays import MemoryReplays

if TYPE_CHECKING:
    from modelyard.stores.valkey.connection import Valkey


class Resources:
    def __init__(
        self, config: Config, models: ModelSource, previous: "Resources | None", ask: Ask = ask
    ) -> None:
        """`previous` is still serving. Its loaded models, replays and cached answers are taken over."""
        self._document = document = config.document
        self.models = models
        self.ask = ask
        self.classifiers: ClassifierRuntime = ClassifierRuntime(
            document.global_.model_catalog, models, previous.classifiers if previous else None, ask
        )
        self.replays: MemoryReplays = previous.replays if previous else MemoryReplays()
        self.replays.lifetime = document.global_.services.router_replay.ttl_seconds or math.inf
        self._answers: AnswerStore | None = previous._answers if previous else None
        self._bounds: object = previous._bounds if previous else None
        self._valkey: Valkey | None = previous._valkey if previous else None
        self._sessions: PrivateSessions | None = previous._sessions if previous else None

    def only_classifiers(self) -> "Resources":
        """What a config that is merely tried may take over: the loaded models, and nothing that is stored."""
        lent = copy(self)
        lent.replays, lent._answers, lent._valkey, lent._sessions = MemoryReplays(), None, None, None
        return lent

    def answers(self) -> AnswerStore:
        """The response cache's store. It is opened on first use, and replaced when its bounds change."""
        settings = self._document.global_.stores.response_cache
        bounds = settings.max_entries, int(settings.max_size_mb * 2**20), settings.eviction_policy
        if self._answers is None or self._bounds != bounds:
            if (server := servers_of(self._document).answers) is None:
                self._answers = MemoryAnswers(*bounds)
            else:
                from modelyard.stores.valkey import answers, connection

                # The connection is kept, so a store that is replaced leaves nothing to close.
                self._valkey = self._valkey or connection.Valkey(server)
                self._answers = answers.ValkeyAnswers(self._valkey, *bounds)
            self._bounds = bounds
        return self._answers

    def private_sessions(self) -> PrivateSessions:
        self._sessions = self._sessions or PrivateSessions()
        return self._sessions

    async def close(self) -> None:
        """Called when the gateway stops, on the newest one only."""
        await self.classifiers.close()
        self.replays.clear()
        if self._sessions is not None:
            await self._sessions.close()
        if self._answers is not None:
            await self._answers.close()
