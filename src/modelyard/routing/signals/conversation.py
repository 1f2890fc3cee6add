"""The `conversation` signal: counts of messages, tools and tool calls, regardless of their text."""

from collections import Counter

from modelyard.config.schema.routing.signals import ConversationRule
from modelyard.protocols.neutral.request import Message, ToolCall, ToolResult
from modelyard.routing.signals.facts import FactSignal, judge_value
from modelyard.routing.signals.signal import Reading
from modelyard.routing.signals.view import View

# Starts the ID of a tool call that a workflow has handed to the client.
FLOW_CALL_PREFIX = "flowtool_"


class ConversationSignal(FactSignal[ConversationRule]):
    async def read(self, view: View) -> Reading:
        counts, reading = _counts(view), Reading()
        for rule in self.rules:
            source = rule.feature.source
            count = counts[source.role or source.type] if source.type == "message" else counts[source.type]
            if rule.feature.type == "exists":
                judge_value(reading, rule.name, min(count, 1), None)
            else:
                judge_value(reading, rule.name, count, rule.predicate)
        return reading


def _counts(view: View) -> Counter[str]:
    """Counts by role and by source type. A tool result counts as a message, as in Chat Completions."""
    request, parts = view.call.request, view.parts_by_kind
    messages, choice = request.messages, request.tool_choice and request.tool_choice.mode
    counts: Counter[str] = Counter(each.role for each in messages if not _is_only_results(each))
    counts["tool"] = parts["tool_result"]
    counts["message"] = counts.total()
    last_answer = next((each for each in reversed(messages) if each.role == "assistant"), None)
    last_results = [part for each in messages[-1:] for part in each.parts if isinstance(part, ToolResult)]
    is_calling = last_answer is not None and any(isinstance(part, ToolCall) for part in last_answer.parts)
    counts.update(
        non_user=counts["message"] - counts["user"],
        tool_definition=len(request.tools),
        assistant_tool_call=parts["tool_call"],
        assistant_tool_cycle=parts["tool_result"],
        image_content=parts["image"],
        tool_choice_required=int(choice == "required"),
        tool_choice_none=int(choice == "none"),
        active_tool_loop=int(is_calling or bool(last_results)),
        flow_tool_state=int(any(part.call_id.startswith(FLOW_CALL_PREFIX) for part in last_results)),
    )
    return counts


def _is_only_results(message: Message) -> bool:
    return bool(message.parts) and isinstance(message.parts[-1], ToolResult)
