"""`stuck`: an agent whose tool calls keep failing, or that keeps making the same one.

It counts the longest run since the person last set a task, not the latest run. So one good step does not send
the task back to the model that was stuck, and nothing has to be remembered between requests.
"""

import asyncio
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import msgspec

from modelyard.config.schema.routing.signals import StuckRule
from modelyard.delivery.preparing.large_bodies import LARGEST_INLINE
from modelyard.protocols.neutral.request import Message, Text, ToolCall, ToolResult
from modelyard.routing.signals.facts import FactSignal
from modelyard.routing.signals.follow_ups import is_follow_up
from modelyard.routing.signals.signal import Reading
from modelyard.routing.signals.view import View, text_of
from modelyard.routing.signals.wrappers import is_result_in_text, written_by_person

_EDGE = 400  # characters at each end of a result, where agents report how a tool ended
# Only some dialects have a flag for a failed call. In the others the result says so.
_OPENS_WITH_ERROR = re.compile(
    r"""\s*(?:<untrusted_context>\s*)?(?:
        (?:\w*error|\w*exception|fatal)(?::|\ (?:executing|calling|invoking|while)\b) | \[error\]
      | <(?:tool_use_)?error> | traceback\ \(most\ recent | an\ error\ occurred | unsupported\ call
      | failed\ to\ | (?:the\ tool\ execution|command|\w+_\w+(?:\ verification)?)\ failed
      | \{\s*"error"\s*:\s*(?!null|false|""|\s)
    )""",
    re.IGNORECASE | re.VERBOSE,
).match
_EXIT_CODE = re.compile(
    r"""(?:^(?:(?:process|command)\ )?exit(?:ed\ with)?\ (?:code|status):?\ |
           "(?:exit_?|return)code":\ ?) (-?\d+)
      | "(?:is_?error":\ ?true|success":\ ?false|status":\ ?"(?:error|failed)")""",
    re.IGNORECASE | re.VERBOSE | re.MULTILINE,
).search
# Waiting for a long command means repeating these.
_POLLING = frozenset(
    ["write_stdin", "wait", "wait_agent", "BashOutput", "TaskOutput", "read_background_output"]
)
_THINKING_END = "</thinking>"


@dataclass
class _Step:
    """One turn of the assistant, and whether each of its calls failed."""

    calls: list[tuple[str, str]] = field(default_factory=list)
    failures: list[bool] = field(default_factory=list)
    is_complete: bool = False  # reading backwards, its calls have been reached


class Stuck(FactSignal[StuckRule]):
    async def read(self, view: View) -> Reading:
        messages = view.call.request.messages
        is_large = len(view.call.raw) > LARGEST_INLINE
        errors, repeats = await asyncio.to_thread(_runs, messages) if is_large else _runs(messages)
        return Reading(
            {it.name: 1.0 for it in self.rules if 0 < it.errors <= errors or 0 < it.repeats <= repeats},
            values={rule.name: max(errors, repeats) for rule in self.rules},
        )


def _runs(messages: Sequence[Message]) -> tuple[int, int]:
    """The most steps in a row that failed, and the most that made the same calls."""
    steps = _steps_of_task(messages)
    errors = _longest_run(all(step.failures) for step in steps)
    return errors, _longest_run(sorted(step.calls) for step in steps)


def _longest_run(values: Iterable[object]) -> int:
    return max((len(list(run)) for value, run in groupby(values) if value), default=0)


def _steps_of_task(messages: Sequence[Message]) -> list[_Step]:
    """Latest first."""
    steps: list[_Step] = []
    is_answer_in_text = False
    for message in reversed(messages):
        if message.role == "assistant" and steps:
            calls = [part for part in message.parts if type(part) is ToolCall and part.name not in _POLLING]
            steps[-1].calls += [(call.name, _canonical(call.arguments)) for call in calls]
            if is_answer_in_text and not calls:
                _, bracket, call = text_of(message).rpartition(_THINKING_END)[2].partition("<")
                steps[-1].calls += [("", call.strip())] if bracket else []
            steps[-1].is_complete, is_answer_in_text = True, False
        elif message.role == "user":
            text = text_of(message)
            if (written := written_by_person(text)) and not is_follow_up(written):
                break
            failures = [_has_failed(part) for part in message.parts if type(part) is ToolResult]
            if not failures and (header := is_result_in_text(text)):
                is_answer_in_text = True
                result = text[header.end() :].partition("<environment_details>")[0]
                failures = [text.startswith("[ERROR]") or _reports_failure(result)]
            if failures and (not steps or steps[-1].is_complete):
                steps.append(_Step())
            if failures:
                steps[-1].failures += failures
    return steps


def _canonical(arguments: str) -> str:
    try:
        return msgspec.json.encode(msgspec.json.decode(arguments), order="sorted").decode()
    except (ValueError, RecursionError):
        return arguments


def _has_failed(result: ToolResult) -> bool:
    return result.is_error or _reports_failure("\n".join(it.text for it in result.parts if type(it) is Text))


def _reports_failure(text: str) -> bool:
    if ended := _EXIT_CODE(text[:_EDGE]) or _EXIT_CODE(text[-_EDGE:]):
        return ended[1] != "0"
    return bool(_OPENS_WITH_ERROR(text[:_EDGE]))
