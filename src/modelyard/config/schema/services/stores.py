"""`global.stores`."""

from typing import Annotated, Literal

from pydantic import Field

from modelyard.config.report import Report
from modelyard.config.schema.section import EMPTY, Fraction, NoEffect, Section, Switch, Unread
from modelyard.config.schema.services.valkey import CacheValkey, SharedValkey, ValkeyServer

EvictionPolicy = Literal["fifo", "lru", "lfu"]


class ResponseCacheStore(Section):
    """Shared by the decisions that have the `response_cache` plugin. Alone it caches nothing."""

    enabled: bool = True
    """With false, no decision caches anything."""
    backend_type: str = "memory"
    """`valkey` or `redis` uses the server in the block of that name. Otherwise answers are in
    `global.stores.valkey` if that is set, else in memory. Values other than these, `memory` and `sqlite` give
    a warning."""
    similarity_threshold: Fraction = 0.95
    """The cosine similarity that a reworded question needs, for plugins that set none."""
    max_entries: int = Field(default=1000, ge=1)
    """The most answers in the cache, over all decisions."""
    max_size_mb: float = Field(default=256, gt=0)
    """The most space that cached answers take together. A reply over 4 MB is never cached."""
    ttl_seconds: int = Field(default=3600, ge=0)
    """How long an answer is kept, for plugins that set no time; 0 is for ever."""
    eviction_policy: EvictionPolicy = "fifo"
    """Which answer goes when the cache is full: the oldest, the least recently used or the least often
    used."""
    embedding_model: Annotated[str, NoEffect()] = ""
    """Has no effect, and gives a warning. The embedder in `global.model_catalog` is used."""
    redis: CacheValkey | None = None
    """A server for the cache alone, with `backend_type: redis`."""
    valkey: CacheValkey | None = None
    """A server for the cache alone, with `backend_type: valkey`."""
    milvus: Unread | None = None
    """A Milvus server. It is not supported, and choosing it as `backend_type` gives a warning."""
    qdrant: Unread | None = None
    """A Qdrant server. It is not supported, and choosing it as `backend_type` gives a warning."""

    @property
    def server(self) -> ValkeyServer | None:
        block = {"redis": self.redis, "valkey": self.valkey}.get(self.backend_type)
        return block.server if block and self.enabled else None

    def check(self, report: Report) -> None:
        if self.enabled and not self.server:
            check_backend(self.backend_type, "answers are cached", report.at("backend_type"))


def check_backend(kind: str, what: str, report: Report) -> None:
    """Check the backend kind of a store that names no server of its own."""
    is_shared = report.section(Stores).valkey is not None
    where = f"{what} {'in Valkey' if is_shared else 'on this machine'}"
    if kind in ("redis", "valkey"):
        if not is_shared:
            report.warning(f"no server is named, so {where}", "Set global.stores.valkey.url.")
    elif kind not in ("memory", "sqlite"):
        report.warning(f"{kind} is not supported: {where}", "Remove it.")


class Stores(Section):
    valkey: SharedValkey | None = None
    """A Valkey or Redis (6.2 or later) server through which replicas share keys, teams, budgets, rate limits,
    stored responses and the response cache. It needs the `valkey` extra. Changing it needs a restart."""
    response_cache: ResponseCacheStore = EMPTY
    """The size and location of the cache that `response_cache` plugins use. Without such a plugin, nothing is
    cached."""
    memory: Switch | None = None
    """Long-term memory for agents. Not supported: enabling it gives a warning."""
    vector_store: Switch | None = None
    """A vector store for retrieval. Not supported: enabling it gives a warning."""
