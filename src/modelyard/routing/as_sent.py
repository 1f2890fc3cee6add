"""A request as a decision's plugins will leave it, so that models are judged on what they would be sent."""

from itertools import dropwhile

from msgspec.structs import replace

from modelyard.config.schema.routing.decisions import Decision
from modelyard.config.schema.routing.plugins import (
    RequestParamsSettings,
    SystemPromptSettings,
    ToolSelectionSettings,
    ToolsSettings,
)
from modelyard.protocols.conversation import Conversation
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.json_fields import LONGEST_TOOL_NAME, portable
from modelyard.protocols.neutral.request import Message, Request, Text, Tool, ToolCall, ToolChoice, ToolResult
from modelyard.routing.parameters import trimmed
from modelyard.routing.signals.view import View

Reshaper = SystemPromptSettings | ToolSelectionSettings | ToolsSettings | RequestParamsSettings
# Which tools are added is known only after selection, so a model must be able to take some.
_ADDED_TOOL = Tool("")
_AUTO = ToolChoice("auto")


def reshapers(decision: Decision) -> tuple[Reshaper, ...]:
    """The settings of the plugins that change which models qualify, in the order in which they act."""
    settings = [each.configuration for each in decision.plugins if each.configuration.enabled]
    return (
        *(each for each in settings if isinstance(each, SystemPromptSettings) and each.system_prompt.strip()),
        *(each for each in settings if isinstance(each, ToolSelectionSettings) and each.mode == "add"),
        *(each for each in settings if isinstance(each, ToolsSettings) and each.mode != "passthrough"),
        *(each for each in settings if isinstance(each, RequestParamsSettings)),
    )


def as_sent(view: View, plugins: tuple[Reshaper, ...]) -> View:
    if not (plugins and isinstance(view.call.dialect, Conversation)):
        return view
    call = view.call
    try:
        for each in plugins:
            call = trimmed(each, call) if isinstance(each, RequestParamsSettings) else call
            call = call.with_request(_reshaped(call.request, each))
    except GatewayError:
        return view  # whatever needs to read it says so
    return View(call, is_preview=view.is_preview)


def names_of(tool: Tool) -> set[str]:
    """Translation flattens and respells some."""
    return {tool.name, tool.short_name or tool.name, portable(tool.name, LONGEST_TOOL_NAME)}


def permits(settings: ToolsSettings, names: set[str]) -> bool:
    """Whether `mode: filtered` lets a tool with these names through."""
    allowed = settings.allow_tools
    return names.isdisjoint(settings.block_tools) and not (allowed and names.isdisjoint(allowed))


def _reshaped(request: Request, settings: Reshaper) -> Request:
    match settings:
        case SystemPromptSettings():
            return _instructed(request, settings)
        case ToolSelectionSettings():
            is_open = not request.is_raw_prompt and (request.tool_choice or _AUTO).mode == "auto"
            return replace(request, tools=[*request.tools, _ADDED_TOOL]) if is_open else request
        case ToolsSettings(mode="filtered"):
            kept = [it for it in request.tools if it is _ADDED_TOOL or permits(settings, names_of(it))]
            return replace(request, tools=kept)
        case ToolsSettings():
            return _toolless(request, settings)
        case RequestParamsSettings():
            asked, limit = request.max_output_tokens, settings.max_tokens_limit
            return replace(request, max_output_tokens=min(asked, limit)) if asked and limit else request


def _instructed(request: Request, settings: SystemPromptSettings) -> Request:
    rest = request.messages
    if settings.mode == "replace":
        rest = list(dropwhile(lambda message: message.role in ("system", "developer"), rest))
    return replace(request, messages=[Message("system", [Text(settings.system_prompt)]), *rest])


def _toolless(request: Request, settings: ToolsSettings) -> Request:
    messages = request.messages
    if settings.strip_tool_history:
        messages = [
            Message(each.role, list(parts))
            for each in messages
            if (parts := [part for part in each.parts if not isinstance(part, ToolCall | ToolResult)])
        ]
    return replace(request, messages=messages, tools=[], tool_choice=None, parallel_tool_calls=None)
