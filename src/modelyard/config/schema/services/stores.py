"""`global.stores` and `global.integrations`."""

from typing import Any, Literal

from pydantic import Field

from modelyard.config.report import Report
from modelyard.config.schema.routing.loopers import LooperDefaults
from modelyard.config.schema.section import EMPTY, DocumentPath, Fraction, Section, Switch, Unread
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
    embedding_model: str = ""  # the model catalog's embedder stands for all of these names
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
    """For a store that names no server of its own."""
    is_shared = report.findings.document.global_.stores.valkey is not None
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


class ToolDefaults(Section):
    """For the `tool_selection` plugins that leave these out."""

    enabled: bool = False
    tools_db_path: DocumentPath | None = None
    top_k: int = Field(default=3, ge=1)
    similarity_threshold: Fraction = 0.2
    fallback_to_empty: bool = False
    advanced_filtering: dict[str, Any] = Field(default_factory=dict)

    def check(self, report: Report) -> None:
        document = report.findings.document
        routings = (document.routing, *(recipe.routing for recipe in document.recipes))
        if not any(each.plugin("tool_selection") for routing in routings for each in routing.decisions):
            if self.enabled:
                report.warning("no decision has the tool_selection plugin, so no tool is added", "Add it.")
        elif self.advanced_filtering.get("enabled"):
            report.at("advanced_filtering").not_built("advanced_filtering")


class Integrations(Section):
    tools: ToolDefaults = EMPTY
    looper: LooperDefaults = EMPTY
