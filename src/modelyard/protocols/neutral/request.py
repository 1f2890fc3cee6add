"""A request for generated text, in no dialect. Each dialect has one reader and one writer for it."""

from typing import Any, Literal

from msgspec import Struct, field

Role = Literal["system", "developer", "user", "assistant"]
MediaKind = Literal["image", "audio", "video", "file"]


class Text(Struct, gc=False):
    text: str
    cache: Any = None  # a `cache_control` directive, as on the other parts


class Media(Struct, gc=False):
    kind: MediaKind
    url: str | None = None
    data: memoryview | None = None  # base64 with no `data:` prefix, still escaped: see `attachments`
    media_type: str | None = None
    filename: str | None = None
    detail: str | None = None
    cache: Any = None


class Reasoning(Struct, gc=False):
    text: str
    signature: str | None = None  # tagged: see `quirks/signatures.py`


class ToolCall(Struct, gc=False):
    id: str
    name: str
    arguments: str  # JSON text
    cache: Any = None


class ToolResult(Struct, gc=False):
    """Stands in a user message, before any other part."""

    call_id: str
    parts: list[Text | Media]
    is_error: bool = False
    cache: Any = None


Part = Text | Media | Reasoning | ToolCall | ToolResult


class Message(Struct, gc=False):
    role: Role
    parts: list[Part]


class Tool(Struct, gc=False):
    name: str
    description: str | None = None
    parameters: Any = None  # a JSON Schema, perhaps still a msgspec.Raw
    strict: bool | None = None
    cache: Any = None
    # Every kind is offered as a function. A freeform one has the one argument `input`; a search finds tools.
    kind: Literal["function", "freeform", "search"] = "function"
    namespace: str | None = None  # if set, `name` joins this and `short_name`
    short_name: str | None = None


class ToolChoice(Struct, gc=False):
    mode: Literal["auto", "none", "required"]
    name: str | None = None  # the one tool that is required


class OutputFormat(Struct, gc=False):
    """JSON output: any object, or one that fits `schema`."""

    schema: Any = None
    name: str | None = None
    strict: bool | None = None


class Thinking(Struct, gc=False):
    mode: Literal["enabled", "disabled", "adaptive"] | None = None
    effort: str | None = None
    budget_tokens: int | None = None
    display: str | None = None  # how much of it to show: Messages' `display`, Responses' `summary`


class SourceFile(Struct, gc=False):
    text: str
    filename: str = "tmp"


class Request(Struct, kw_only=True):
    messages: list[Message] = field(default_factory=list)
    # The lone user message is a finished prompt, to be continued without a chat template where possible.
    is_raw_prompt: bool = False
    suffix: str | None = None  # of a raw prompt: the answer is to fill the gap between the two
    related_files: list[SourceFile] = field(default_factory=list)  # shown to a model that fills a gap
    tools: list[Tool] = field(default_factory=list)
    tool_choice: ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    output_format: OutputFormat | None = None
    thinking: Thinking | None = None
    max_output_tokens: int | None = None
    stop: list[str] = field(default_factory=list)
    # Under their Chat Completions or llama.cpp names: temperature, top_p, top_k, seed, min_p and so on.
    sampling: dict[str, Any] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    stream: bool = False
    candidates: int = 1  # how many answers are wanted
    output_modalities: list[str] = field(default_factory=list)  # as asked for: "text", "audio", "image"
    generates_images: bool = False  # the image generation tool, or one of its images in the history
    has_cache_directives: bool = False
    cache_key: str | None = None  # the client will send this prefix again
    store: bool | None = None
    # What has no neutral form. It still reaches a backend of the client's own dialect.
    dropped: list[str] = field(default_factory=list)  # harmless to leave out, by field name
    untranslatable: list[str] = field(default_factory=list)  # would change the answer, by capability or field
