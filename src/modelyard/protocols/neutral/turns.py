"""Reshapes a conversation into what the strictest chat template accepts."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import Any

from modelyard.protocols.neutral.request import (
    Media,
    Message,
    Part,
    Reasoning,
    Request,
    Text,
    ToolCall,
    ToolResult,
)

_NO_RESULT = "The tool call was interrupted and gave no result."


def arrange(
    messages: Sequence[Message], *, notes_join_results: bool = False
) -> tuple[list[Text], list[Message]]:
    """The leading system text, and then turns that alternate between user and assistant.

    A later system message joins the user turn beside it: moving it to the top would change the prefix
    that the backend has cached. Each call is answered at the head of the next turn.

    Claude Code adds a system message after every tool result. A chat template takes a user message
    there for a new question, and forgets the reasoning so far; `notes_join_results` avoids making one.
    """
    system: list[Text] = []
    turns: list[Message] = []
    for message in messages:
        role, parts = message.role, message.parts
        if role != "user" and role != "assistant":
            role = "user"
            if not turns:
                system += (part for part in parts if type(part) is Text and part.text)
                parts = [part for part in parts if type(part) is not Text]
            elif notes_join_results and type(last := turns[-1].parts[-1]) is ToolResult:
                shown = [part for part in parts if isinstance(part, Text | Media)]
                turns[-1].parts[-1] = ToolResult(last.call_id, last.parts + shown, last.is_error, last.cache)
                continue
        if turns and turns[-1].role == role:
            turns[-1].parts.extend(parts)
        elif parts:
            turns.append(Message(role, parts.copy()))
    _answer_calls(turns)
    return system, turns


def _answer_calls(turns: list[Message]) -> None:
    calls: list[str] = []
    for turn in turns:
        parts = turn.parts
        if turn.role == "assistant":
            calls = []
            for part in parts:
                if type(part) is ToolCall:
                    calls.append(part.id)
        elif len(parts) > 1 or type(only := parts[0]) is not ToolResult or calls != [only.call_id]:
            turn.parts = _results_first(parts, calls)


def _results_first(parts: list[Part], calls: list[str]) -> list[Part]:
    """In the order of the calls: clients send them as they finish, and most templates show no ids."""
    results: dict[str, ToolResult | None] = dict.fromkeys(calls)
    rest: list[Part] = []
    for part in parts:
        if type(part) is not ToolResult:
            rest.append(part)
        elif part.call_id in results and results[part.call_id] is None:
            results[part.call_id] = part
        else:
            rest += part.parts  # its call was trimmed from the history
    return [
        result or ToolResult(call_id, [Text(_NO_RESULT)], True) for call_id, result in results.items()
    ] + rest


def joined(parts: Sequence[Part]) -> str:
    if len(parts) == 1 and type(parts[0]) is Text:
        return parts[0].text
    return "\n\n".join([part.text for part in parts if type(part) is Text and part.text])


def plain_thoughts(parts: Sequence[Part]) -> str:
    """Reasoning that any model may be shown."""
    thoughts = [
        part.text for part in parts if type(part) is Reasoning and part.text and part.signature is None
    ]
    return "\n\n".join(thoughts)


def mark_for_cache(request: Request, directive: Any, messages: Sequence[Message]) -> None:
    """A directive on a message, or on a whole request, stands for one on the last part that can take it."""
    request.has_cache_directives = True
    for part in (part for message in reversed(messages) for part in reversed(message.parts)):
        if not isinstance(part, Reasoning) and not (type(part) is Text and not part.text.strip()):
            part.cache = part.cache or directive
            return


def last_cache_directive(request: Request) -> Any:
    """None unless the client asked for caching, by a directive or by a cache key."""
    if not (request.has_cache_directives or request.cache_key):
        return None
    parts = (part for message in reversed(request.messages) for part in reversed(message.parts))
    marked = (it for part in parts for it in (part, *(part.parts if type(part) is ToolResult else ())))
    directives = (it.cache for it in chain(marked, request.tools) if not isinstance(it, Reasoning))
    return next(filter(None, directives), {"type": "ephemeral"})


def result_text(result: ToolResult) -> str:
    """For dialects that have no flag for a tool's failure."""
    text = joined(result.parts)
    return f"Error: {text}" if result.is_error and "error" not in text[:40].lower() else text


def lost_media(request: Request, inline: Collection[str], linked: Collection[str] | None = None) -> list[str]:
    """The capabilities that a dialect lacks if it takes only these kinds. `linked` defaults to `inline`."""
    linked = inline if linked is None else linked
    return [
        f"{media.kind}_input"
        for media in media_in(request)
        if media.kind not in (inline if media.data else linked if media.url else ())
    ]


def media_in(request: Request) -> Iterator[Media]:
    for message in request.messages:
        for part in message.parts:
            if type(part) is Media:
                yield part
            elif type(part) is ToolResult:
                for each in part.parts:
                    if type(each) is Media:
                        yield each
