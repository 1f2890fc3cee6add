"""Changes to a request, in no dialect.

An edit is a value with two readers. Qualification asks what the neutral request becomes, and each attempt
has the backend's dialect make the change on the wire. Both get the same value, so nothing is decided twice.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any, ClassVar

from msgspec.structs import replace

from modelyard.protocols.call import Call
from modelyard.protocols.conversation import Conversation, Translation
from modelyard.protocols.editing.editor import CacheTarget, UnsupportedEdit, WireEditor
from modelyard.protocols.editing.parameters import NEUTRAL_WITHOUT
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.json_fields import LONGEST_TOOL_NAME, portable
from modelyard.protocols.neutral.request import Message, Request, Text, Tool, ToolCall, ToolResult
from modelyard.protocols.quirks.reasoning import Family, has_controls


class RequestEdit:
    # Translation must not refuse a request for something that this edit removes, so it sees the result.
    precedes_translation: ClassVar[bool] = False

    def __call__(self, exchange: Exchange) -> None:
        """Make the change on the wire. Raises GatewayError if the backend's dialect cannot."""
        raise NotImplementedError

    def applied_to(self, call: Call) -> Request:
        """The call's neutral request after the change."""
        return call.request

    def for_model(self, context_window: int | None, max_output_tokens: int | None) -> "RequestEdit":
        """The edit for a model with these limits."""
        return self


def edited(edits: Iterable[RequestEdit], call: Call) -> Call:
    """A copy of the call whose neutral request has the edits. Its body is unchanged."""
    try:
        for edit in edits:
            call = call.with_request(edit.applied_to(call))
    except GatewayError:
        pass  # it may still be relayed, and whatever needs to read it reports the error
    return call


def editor_of(exchange: Exchange) -> WireEditor:
    dialect = exchange.dialect
    return dialect.editor(exchange) if isinstance(dialect, Conversation) else WireEditor(exchange)


@dataclass(frozen=True)
class PrependSystem(RequestEdit):
    prompt: str
    replaces: bool

    def __call__(self, exchange: Exchange) -> None:
        editor_of(exchange).prepend_system(self.prompt, replaces=self.replaces)

    def applied_to(self, call: Call) -> Request:
        rest = call.request.messages
        if self.replaces:
            rest = list(dropwhile(lambda message: message.role in ("system", "developer"), rest))
        return replace(call.request, messages=[Message("system", [Text(self.prompt)]), *rest])


@dataclass(frozen=True)
class KeepTools(RequestEdit):
    """Translation flattens and respells some names, so `permits` is given every name that a tool has."""

    permits: Callable[[set[str]], bool]
    offered: Sequence[Tool] = ()

    def __call__(self, exchange: Exchange) -> None:
        known: dict[tuple[str, str], set[str]] = {}
        for tool in self.offered:
            short, respelt = tool.short_name or tool.name, portable(tool.name, LONGEST_TOOL_NAME)
            for on_the_wire in (("", tool.name), ("", respelt), (tool.namespace or "", short)):
                known[on_the_wire] = _names_of(tool)
        editor_of(exchange).keep_tools(lambda space, name: self.permits(known.get((space, name), {name})))

    def applied_to(self, call: Call) -> Request:
        if kept := [tool for tool in call.request.tools if self.permits(_names_of(tool))]:
            return replace(call.request, tools=kept)
        return replace(call.request, tools=[], tool_choice=None, parallel_tool_calls=None)


REMOVE_TOOLS = KeepTools(lambda names: False)


def _names_of(tool: Tool) -> set[str]:
    return {tool.name, tool.short_name or tool.name, portable(tool.name, LONGEST_TOOL_NAME)}


@dataclass(frozen=True)
class AddTools(RequestEdit):
    tools: Sequence[Tool]

    def __call__(self, exchange: Exchange) -> None:
        editor_of(exchange).add_tools(self.tools)

    def applied_to(self, call: Call) -> Request:
        request = call.request
        return request if request.is_raw_prompt else replace(request, tools=[*request.tools, *self.tools])


class DropToolHistory(RequestEdit):
    def __call__(self, exchange: Exchange) -> None:
        editor_of(exchange).drop_tool_history()

    def applied_to(self, call: Call) -> Request:
        messages = [
            Message(each.role, list(parts))
            for each in call.request.messages
            if (parts := [part for part in each.parts if not isinstance(part, ToolCall | ToolResult)])
        ]
        return replace(call.request, messages=messages)


@dataclass(frozen=True)
class CapOutput(RequestEdit):
    """Fits the answer to a model."""

    limit: int

    def __call__(self, exchange: Exchange) -> None:
        editor_of(exchange).cap_output(self.limit)


@dataclass(frozen=True)
class LimitOutput(RequestEdit):
    """An operator's limit, which no member of the request may exceed."""

    limit: int | None
    is_unset: bool = False  # the client set no cap, or its cap was blocked

    def __call__(self, exchange: Exchange) -> None:
        if self.limit is not None:
            editor_of(exchange).limit_output(self.limit, is_unset=self.is_unset)

    def applied_to(self, call: Call) -> Request:
        asked, limit = call.request.max_output_tokens, self.limit
        return replace(call.request, max_output_tokens=min(asked, limit) if asked and limit else asked)


@dataclass(frozen=True)
class RemoveParameters(RequestEdit):
    precedes_translation = True

    names: frozenset[str]

    def __call__(self, exchange: Exchange) -> None:
        editor_of(exchange).remove_parameters(self.names)

    def applied_to(self, call: Call) -> Request:
        request, names = call.request, self.names
        changes: dict[str, Any] = {
            "sampling": {name: value for name, value in request.sampling.items() if name not in names},
            "untranslatable": [name for name in request.untranslatable if name not in names],
        }
        for name in names & NEUTRAL_WITHOUT.keys():
            if call.dialect.nests_parameters or (call.body is not None and name in call.body):
                changes |= NEUTRAL_WITHOUT[name]
        return replace(_with_most_answers(request, 1) if "n" in names else request, **changes)


@dataclass(frozen=True)
class LimitAnswers(RequestEdit):
    precedes_translation = True

    most: int

    def __call__(self, exchange: Exchange) -> None:
        editor_of(exchange).limit_answers(self.most)

    def applied_to(self, call: Call) -> Request:
        return _with_most_answers(call.request, self.most)


def _with_most_answers(request: Request, most: int) -> Request:
    """Each prompt of a batch has its own answers."""
    parts = (part for message in request.messages for part in message.parts)
    prompts = sum(type(part) is Text for part in parts) if request.is_raw_prompt else 1
    return replace(request, candidates=min(request.candidates, most * (prompts or 1)))


@dataclass(frozen=True)
class MarkForCache(RequestEdit):
    targets: Sequence[CacheTarget]
    ttl: str
    is_required: bool

    def __call__(self, exchange: Exchange) -> None:
        try:
            editor_of(exchange).mark_for_cache(self.targets, self.ttl)
        except UnsupportedEdit:
            if self.is_required:
                raise


def has_cache_markers(call: Call) -> bool:
    return call.request.has_cache_directives or (call.body is not None and "cache_control" in call.body)


def has_reasoning_controls(call: Call, exchange: Exchange, family: Family) -> bool:
    """Whether the client said anything about reasoning, apart from parameters that were removed."""
    if editor_of(exchange).has_reasoning_controls(family):
        return True
    # A translation leaves out what the backend's dialect cannot express.
    return isinstance(exchange, Translation) and (
        call.request.thinking is not None or has_controls(call.request.sampling.get, family)
    )
