"""A decision's `plugins`."""

from functools import reduce
from operator import or_
from typing import Annotated, Any, Literal

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator

from modelyard.base.problems import nearest
from modelyard.config.report import Report, choices
from modelyard.config.schema.models.headers import HeaderName, HeaderValue
from modelyard.config.schema.section import (
    EMPTY,
    DocumentPath,
    Fraction,
    NoEffect,
    PartlyBuilt,
    Section,
    Unread,
)
from modelyard.config.schema.services.stores import Stores

_NEEDED_PARAMS = ("model", "messages", "input", "prompt", "stream")


def is_reserved(header: str) -> bool:
    return header.startswith("x-envoy-")


class PluginSettings(PartlyBuilt):
    enabled: bool = True
    """With false, the plugin does nothing."""


class SystemPromptSettings(PluginSettings):
    system_prompt: str = ""
    """The instructions to give the model."""
    mode: Literal["insert", "replace"] = "insert"
    """Put them before the client's own instructions, or in their place."""

    def check(self, report: Report) -> None:
        if self.enabled and not self.system_prompt.strip():
            report.warning("there is no system_prompt, so this has no effect", "Write one.")


class FastResponseSettings(PluginSettings):
    message: str = "This request cannot be answered."
    """The text to answer with, as a normal reply. No model is called."""


class Header(Section):
    name: HeaderName
    """The HTTP header to set, in any case. Names that start with `x-envoy-` are dropped, with a warning."""
    value: HeaderValue
    """The text to send in the header. It is treated as a secret."""


class HeaderMutationSettings(PluginSettings):
    add: tuple[Header, ...] = ()
    """Headers to add to the request to the backend, last of all. A header that is already there is appended
    to."""
    update: tuple[Header, ...] = ()
    """Headers to set on the request to the backend, replacing any value."""
    delete: tuple[HeaderName, ...] = ()
    """Names of headers to remove from the request to the backend, first of all."""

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
    """Top-level parameters to remove from the request. `stop`, `seed`, `max_tokens` and the repetition
    penalty are removed under all their names."""
    max_tokens_limit: int | None = Field(default=None, ge=1)
    """The highest output cap, in tokens. A request with a higher one, or none, gets this."""
    max_n: int | None = Field(default=None, ge=1)
    """The most choices (`n`) that one request may ask for."""
    default_max_tokens: Annotated[int, Field(ge=1)] | Literal["auto"] | None = None
    """The output cap for a request that has none: a number of tokens, or `auto` for what the model's context
    window leaves."""
    strip_unknown: bool = False
    """Removing parameters that are not known. Not supported: enabling it gives a warning."""

    def check(self, report: Report) -> None:
        super().check(report)
        for index, name in enumerate(self.blocked_params):
            if name in _NEEDED_PARAMS:
                report.at("blocked_params", index).error(f"requests cannot do without {name}", "Remove it.")


class SemanticMatch(Section):
    similarity_threshold: Fraction | None = None
    """The same as the plugin's own `similarity_threshold`."""


class RequestControls(Section):
    enabled: bool = False
    """Let a client steer the cache with a request header."""
    header: HeaderName = "x-vsr-cache-control"
    """The request header that carries the directives."""
    allowed: tuple[Literal["no-cache", "no-store", "bypass", "max-age", "ttl"], ...] | None = None
    """The directives that a client may send. `max-age=N` and `ttl=N` take seconds. Default: all."""
    max_ttl_seconds: int | None = Field(default=None, ge=1)
    """The longest `ttl` that a client may ask for. Default: the plugin's `ttl_seconds`."""


class ResponseCacheSettings(PluginSettings):
    mode: Literal["exact", "semantic", "exact_then_semantic"] = "exact"
    """`exact` needs an equal request. `semantic` and `exact_then_semantic` try that first, then a reworded
    question."""
    scope: Literal["user", "team", "tenant", "global"] = "user"
    """Who shares answers: one key and user (`user`), one key and the same groups (`team`), one key
    (`tenant`), or everyone (`global`)."""
    similarity_threshold: Fraction | None = None
    """The cosine similarity that a reworded question needs. Default: that of
    `global.stores.response_cache`."""
    semantic: SemanticMatch = EMPTY
    """Another place for `similarity_threshold`."""
    ttl_seconds: int | None = Field(default=None, ge=0)
    """How long an answer is kept. Unset or 0, the time in `global.stores.response_cache` applies."""
    request_controls: RequestControls = EMPTY
    """Whether clients may bypass the cache or choose how long answers are kept."""
    revision: dict[str, Any] = Field(default_factory=dict)
    """Any mapping. Changing it discards this decision's cached answers."""
    personalized: Annotated[Unread | None, NoEffect()] = None
    """Has no effect, and gives a warning."""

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
    """`passthrough` leaves the client's tools alone, `none` removes them all, and `filtered` applies the two
    lists."""
    allow_tools: tuple[str, ...] = ()
    """For `filtered`, the tools to keep; if empty, all. A provider's own tool goes by its type, such as
    `web_search`."""
    block_tools: tuple[str, ...] = ()
    """For `filtered`, the tools to remove, even if they are allowed."""
    strip_tool_history: bool = False
    """For `none`, also remove earlier tool calls and results from the conversation."""
    semantic_selection: bool = False
    """Not supported: enabling it gives a warning. Use the `tool_selection` plugin."""
    strategy: str = ""
    """Not supported: setting it gives a warning."""
    dynamic_retrieval: dict[str, Any] | None = None
    """Not supported: setting it gives a warning."""

    def check(self, report: Report) -> None:
        super().check(report)
        if self.mode == "passthrough" and (self.allow_tools or self.block_tools):
            report.error("passthrough lets every tool through, whatever is listed", "Write mode: filtered.")


class ToolSelectionSettings(PluginSettings):
    unbuilt = ("advanced_filtering",)

    mode: Literal["add", "filter"] = "add"
    """`add` adds the most relevant tools from a file. `filter` removes the client's irrelevant tools, except
    any that is forced or was already called."""
    tools_db_path: DocumentPath | None = None
    """For `add`, a JSON list of `{"tool": ..., "description": ...}`, read at each reload. Default: that of
    `global.integrations.tools`."""
    top_k: int | None = Field(default=None, ge=1)
    """For `add`, the most tools to add. Default: that of `global.integrations.tools`."""
    similarity_threshold: Fraction | None = None
    """For `add`, the cosine similarity to the question that a tool needs. Default: that of
    `global.integrations.tools`."""
    relevance_threshold: Fraction = 0.25
    """For `filter`, the cosine similarity to the question that a tool needs in order to stay."""
    preserve_count: int = Field(default=0, ge=0)
    """For `filter`, how many of the best tools stay, whatever their similarity."""
    strategy: Literal["default"] = "default"
    """How tools are retrieved. There is only this way."""
    fallback_to_empty: bool | None = None
    """For `add`, remove the client's tools too when no tool in the file is relevant. Default: that of
    `global.integrations.tools`."""
    advanced_filtering: dict[str, Any] | None = None
    """Not supported: setting it gives a warning."""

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
    """Has no effect, as a decision's `tool_selection` plugin switches selection on. True gives a warning if
    no decision has one."""
    tools_db_path: DocumentPath | None = None
    """The tools that can be added: a JSON list of `{"tool": ..., "description": ...}`, read at each
    reload."""
    top_k: int = Field(default=3, ge=1)
    """The most tools to add to a request."""
    similarity_threshold: Fraction = 0.2
    """The cosine similarity to the question that a tool needs in order to be added."""
    fallback_to_empty: bool = False
    """Remove the client's tools too when no tool in the file is relevant."""
    advanced_filtering: dict[str, Any] = Field(default_factory=dict)
    """Not supported: enabling it gives a warning."""

    def check(self, report: Report) -> None:
        if not any(each.enabled for each in report.sections(ToolSelectionSettings)):
            if self.enabled:
                report.warning("no decision has the tool_selection plugin, so no tool is added", "Add it.")
        elif self.advanced_filtering.get("enabled"):
            report.at("advanced_filtering").not_built("advanced_filtering")


class PromptCacheSettings(PluginSettings):
    ttl: Literal["5m", "1h"] = "5m"
    """How long Anthropic keeps the cached prompt."""
    targets: tuple[Literal["instructions", "tools"], ...] = ("instructions", "tools")
    """The parts of the request to mark for Anthropic's prompt cache, unless the client set markers of its
    own."""
    on_unsupported: Literal["skip", "reject"] = "skip"
    """When the backend does not speak Anthropic's API, send the request without markers, or refuse it with
    400."""


class RouterReplaySettings(PluginSettings):
    unbuilt = ("max_tool_trace_bytes", "max_tool_trace_steps")

    max_records: int = Field(default=200, ge=1)
    """How many records are kept in memory for this decision."""
    capture_request_body: bool = False
    """Keep the request's text in the record."""
    capture_response_body: bool = False
    """Keep the reply's text in the record."""
    max_body_bytes: int = Field(default=4096, ge=1)
    """How much of each captured body is kept."""
    max_tool_trace_bytes: int = 0
    """Not supported: setting it gives a warning."""
    max_tool_trace_steps: int = 0
    """Not supported: setting it gives a warning."""


class NotBuilt(PluginSettings, Unread):
    action: Any = None
    """What the plugin would do on a finding. `block` makes an unsupported plugin an error."""
    on_failure: Any = None
    """What the plugin would do when it fails. `block` makes an unsupported plugin an error."""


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
    """The plugin to run. `shadow_dispatch`, `hallucination`, `response_jailbreak`, `memory`, `rag`,
    `context_compression` and `image_gen` are not supported: they give a warning, or an error if set to
    block."""
    configuration: SerializeAsAny[PluginSettings] = EMPTY
    """The settings of that type of plugin."""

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
