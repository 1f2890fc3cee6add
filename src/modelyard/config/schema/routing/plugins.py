"""A decision's `plugins`."""

from functools import reduce
from operator import or_
from typing import Annotated, Any, Literal

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator

from modelyard.base.problems import nearest
from modelyard.config.report import Report, choices
from modelyard.config.schema.models.headers import HeaderName, HeaderValue
from modelyard.config.schema.section import EMPTY, DocumentPath, Fraction, PartlyBuilt, Section, Unread
from modelyard.config.schema.services.stores import Stores

_NEEDED_PARAMS = ("model", "messages", "input", "prompt", "stream")


def is_reserved(header: str) -> bool:
    return header.startswith("x-envoy-")


class PluginSettings(PartlyBuilt):
    enabled: bool = True


class SystemPromptSettings(PluginSettings):
    system_prompt: str = ""
    mode: Literal["insert", "replace"] = "insert"

    def check(self, report: Report) -> None:
        if self.enabled and not self.system_prompt.strip():
            report.warning("there is no system_prompt, so this has no effect", "Write one.")


class FastResponseSettings(PluginSettings):
    message: str = "This request cannot be answered."


class Header(Section):
    name: HeaderName
    value: HeaderValue


class HeaderMutationSettings(PluginSettings):
    add: tuple[Header, ...] = ()
    update: tuple[Header, ...] = ()
    delete: tuple[HeaderName, ...] = ()

    def check(self, report: Report) -> None:
        lists = {"add": [it.name for it in self.add], "update": [it.name for it in self.update]}
        for key, names in (lists | {"delete": list(self.delete)}).items():
            for index, name in enumerate(names):
                if is_reserved(name):
                    report.at(key, index).warning(
                        f"{name} is reserved, and is dropped",
                        "Set timeouts and retries in the decision's reliability.",
                    )


class RequestParamsSettings(PluginSettings):
    refuses_unknown_keys = True
    unbuilt = ("strip_unknown",)

    blocked_params: tuple[str, ...] = ()
    max_tokens_limit: int | None = Field(default=None, ge=1)
    max_n: int | None = Field(default=None, ge=1)
    default_max_tokens: Annotated[int, Field(ge=1)] | Literal["auto"] | None = None
    strip_unknown: bool = False

    def check(self, report: Report) -> None:
        super().check(report)
        for index, name in enumerate(self.blocked_params):
            if name in _NEEDED_PARAMS:
                report.at("blocked_params", index).error(f"requests cannot do without {name}", "Remove it.")


class SemanticMatch(Section):
    similarity_threshold: Fraction | None = None


class RequestControls(Section):
    enabled: bool = False
    header: HeaderName = "x-vsr-cache-control"
    allowed: tuple[Literal["no-cache", "no-store", "bypass", "max-age", "ttl"], ...] | None = None
    max_ttl_seconds: int | None = Field(default=None, ge=1)


class ResponseCacheSettings(PluginSettings):
    mode: Literal["exact", "semantic", "exact_then_semantic"] = "exact"
    scope: Literal["user", "team", "tenant", "global"] = "user"
    similarity_threshold: Fraction | None = None
    semantic: SemanticMatch = EMPTY
    ttl_seconds: int | None = Field(default=None, ge=0)
    request_controls: RequestControls = EMPTY
    revision: dict[str, Any] = Field(default_factory=dict)  # changing anything here empties the cache
    personalized: Unread | None = None  # concerns the memory and rag plugins

    def check(self, report: Report) -> None:
        if self.enabled and not report.section(Stores).response_cache.enabled:
            report.warning(
                "global.stores.response_cache is switched off, so nothing is cached",
                "Switch it on, or remove this plugin.",
            )
        has_threshold = self.similarity_threshold or self.semantic.similarity_threshold
        if self.enabled and has_threshold and "mode" not in self.model_fields_set:
            report.warning(
                "only equal requests match, so similarity_threshold has no effect",
                "Write mode: semantic to match reworded questions too.",
            )


class ToolsSettings(PluginSettings):
    refuses_unknown_keys = True
    unbuilt = ("semantic_selection", "strategy", "dynamic_retrieval")

    mode: Literal["passthrough", "none", "filtered"] = "passthrough"
    allow_tools: tuple[str, ...] = ()
    block_tools: tuple[str, ...] = ()
    strip_tool_history: bool = False
    semantic_selection: bool = False
    strategy: str = ""
    dynamic_retrieval: dict[str, Any] | None = None

    def check(self, report: Report) -> None:
        super().check(report)
        if self.mode == "passthrough" and (self.allow_tools or self.block_tools):
            report.error("passthrough lets every tool through, whatever is listed", "Write mode: filtered.")


class ToolSelectionSettings(PluginSettings):
    unbuilt = ("advanced_filtering",)

    mode: Literal["add", "filter"] = "add"
    tools_db_path: DocumentPath | None = None
    top_k: int | None = Field(default=None, ge=1)
    similarity_threshold: Fraction | None = None
    relevance_threshold: Fraction = 0.25
    preserve_count: int = Field(default=0, ge=0)
    strategy: Literal["default"] = "default"
    fallback_to_empty: bool | None = None
    advanced_filtering: dict[str, Any] | None = None

    def check(self, report: Report) -> None:
        if not self.enabled:
            return
        super().check(report)
        file = self.tools_db_path or report.section(ToolDefaults).tools_db_path
        if self.mode == "add" and (file is None or not file.is_file()):
            problem = f"there is no file {file}" if file else "mode add needs a file of tools"
            report.at("tools_db_path").error(problem, "Name a JSON file, or write mode: filter.")


class ToolDefaults(Section):
    """`global.integrations.tools`: defaults for the `tool_selection` plugins."""

    enabled: bool = False
    tools_db_path: DocumentPath | None = None
    top_k: int = Field(default=3, ge=1)
    similarity_threshold: Fraction = 0.2
    fallback_to_empty: bool = False
    advanced_filtering: dict[str, Any] = Field(default_factory=dict)

    def check(self, report: Report) -> None:
        if not any(each.enabled for each in report.sections(ToolSelectionSettings)):
            if self.enabled:
                report.warning("no decision has the tool_selection plugin, so no tool is added", "Add it.")
        elif self.advanced_filtering.get("enabled"):
            report.at("advanced_filtering").not_built("advanced_filtering")


class PromptCacheSettings(PluginSettings):
    ttl: Literal["5m", "1h"] = "5m"
    targets: tuple[Literal["instructions", "tools"], ...] = ("instructions", "tools")
    on_unsupported: Literal["skip", "reject"] = "skip"


class RouterReplaySettings(PluginSettings):
    unbuilt = ("max_tool_trace_bytes", "max_tool_trace_steps")

    max_records: int = Field(default=200, ge=1)
    capture_request_body: bool = False
    capture_response_body: bool = False
    max_body_bytes: int = Field(default=4096, ge=1)
    max_tool_trace_bytes: int = 0
    max_tool_trace_steps: int = 0


class NotBuilt(PluginSettings, Unread):
    action: Any = None
    on_failure: Any = None


# The list of plugins. `routing/plugins/table.py` has the implementation of each.
PLUGINS: dict[str, type[PluginSettings]] = {
    "system_prompt": SystemPromptSettings,
    "fast_response": FastResponseSettings,
    "header_mutation": HeaderMutationSettings,
    "request_params": RequestParamsSettings,
    "response_cache": ResponseCacheSettings,
    "tools": ToolsSettings,
    "tool_selection": ToolSelectionSettings,
    "prompt_cache": PromptCacheSettings,
    "router_replay": RouterReplaySettings,
}
_NOT_BUILT = (
    *("shadow_dispatch", "hallucination", "response_jailbreak", "memory", "rag"),
    *("context_compression", "image_gen"),
)
# These block requests or parts of them, so an unknown type that resembles one is an error, not a warning.
_GUARDS = ("fast_response", "tools", "request_params", "response_jailbreak", "jailbreak", "pii")


def _for_editors(schema: dict[str, Any]) -> None:
    schema["properties"]["type"]["enum"] = [*PLUGINS, *_NOT_BUILT]


class PluginEntry(Section, json_schema_extra=_for_editors):
    type: str
    configuration: SerializeAsAny[PluginSettings] = EMPTY

    @field_validator(
        "configuration", mode="plain", json_schema_input_type=reduce(or_, [*PLUGINS.values(), dict[str, Any]])
    )
    @classmethod
    def _validate_by_type(cls, value: Any, info: ValidationInfo) -> PluginSettings:
        settings = PLUGINS.get(info.data.get("type", ""), NotBuilt)
        return settings.model_validate(value or {}, context=info.context)

    def check(self, report: Report) -> None:
        settings, known = self.configuration, [*PLUGINS, *_NOT_BUILT]
        for key in self.model_extra or ():
            if self.type in _GUARDS:
                report.at(key).error("a plugin takes only type and configuration", "Move it, or correct it.")
        if not isinstance(settings, NotBuilt) or not settings.enabled:
            return
        if self.type not in _NOT_BUILT:
            is_guard = nearest(self.type, [*known, *_GUARDS]) in _GUARDS
            add_problem = report.at("type").error if is_guard else report.at("type").warning
            add_problem(f'there is no plugin "{self.type}"', choices(self.type, known))
        elif settings.on_failure == "block":
            report.strict(
                f"The {self.type} plugin is not supported, so requests would go on without it", "Remove it."
            )
        else:
            report.not_built(f"The {self.type} plugin", guards=settings.action == "block")
