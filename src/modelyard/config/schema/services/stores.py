"""`global.stores`."""

from typing import Literal

from pydantic import Field

from modelyard.config.report import Report
from modelyard.config.schema.section import EMPTY, Fraction, Section, Switch, Unread
from modelyard.config.schema.services.valkey import CacheValkey, SharedValkey, ValkeyServer

EvictionPolicy = Literal["fifo", "lru", "lfu"]


class ResponseCacheStore(Section):
    """Shared by the decisions that have the `response_cache` plugin. Alone it caches nothing."""

    enabled: bool = True
    backend_type: str = "memory"
    similarity_threshold: Fraction = 0.95
    max_entries: int = Field(default=1000, ge=1)
    max_size_mb: float = Field(default=256, gt=0)
    ttl_seconds: int = Field(default=3600, ge=0)  # 0 is for ever
    eviction_policy: EvictionPolicy = "fifo"
    embedding_model: str = ""  # ignored: the model catalog's embedder is used
    redis: CacheValkey | None = None
    valkey: CacheValkey | None = None
    milvus: Unread | None = None
    qdrant: Unread | None = None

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
    response_cache: ResponseCacheStore = EMPTY
    memory: Switch | None = None
    vector_store: Switch | None = None
