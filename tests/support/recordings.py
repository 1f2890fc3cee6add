"""What each recorded reply says, worked out from its events without the product's code."""

import json
from typing import NamedTuple

from tests.support.backend import sse

_CLIENT_CALLS = ("custom_tool_call", "apply_patch_call", "local_shell_call", "shell_call", "tool_search_call")


class Said(NamedTuple):
    text: str
    calls: list  # name and arguments
    citations: list  # addresses
    usage: tuple  # input and output
    ending: str  # end, calls, length or filtered


def replies_in(file):
    """The dialect, and the events of each reply. None for an API that no backend speaks."""
    lines = [line for line in file.read_text(encoding="utf-8").splitlines() if line.strip()]
    if file.name == "parallel-tool-call-wrapper.1.jsonl":
        lines = [line + "}" * (line.count("{") - line.count("}")) for line in lines]  # two lack their last
    events = list(map(json.loads, lines))
    if events and "choices" in events[0]:
        return "chat", [events]
    dialect = {"message_start": "messages", "response.created": "responses"}.get(
        (events and events[0].get("type")) or ""
    )
    replies = [[]]
    for event in events if dialect else ():
        replies[-1].append(event)
        if event["type"] in ("message_stop", "response.completed"):
            replies.append([])
    return dialect, [reply for reply in replies if reply]


def as_stream(dialect, events):
    return b"".join(sse(each, each.get("type")) for each in events) + (
        sse("[DONE]") if dialect == "chat" else b""
    )


def said_in(dialect, events):
    """None for a reply that fails."""
    return {"chat": _chat, "messages": _messages, "responses": _responses}[dialect](events)


def calls_in(output):
    """A Responses output's function calls, and its last item if that waits for the client."""
    calls = [
        (each["name"], json.loads(each["arguments"])) for each in output if each["type"] == "function_call"
    ]
    last = output[-1]
    if last["type"] == "custom_tool_call":
        calls.append((last["name"], {"input": last["input"]}))
    elif last["type"] in _CLIENT_CALLS:
        calls.append((last["type"][:-5], last.get("action") or last.get("operation") or last["arguments"]))
    elif last["type"] == "mcp_approval_request":
        calls.append((last["type"], {key: last[key] for key in ("server_label", "name", "arguments")}))
    return calls


def _chat(events):
    text, calls, reason = "", [], None
    for choice in (choice for event in events for choice in event["choices"]):
        delta = choice.get("delta") or {"content": choice.get("text")}
        content = delta.get("content") or ""
        text += content if type(content) is str else "".join(part.get("text", "") for part in content)
        for function in (call["function"] for call in delta.get("tool_calls") or ()):
            if function.get("name"):
                calls.append([function["name"], ""])
            calls[-1][1] += function.get("arguments", "")
        reason = choice.get("finish_reason") or reason
    usage = [event["usage"] for event in events if event.get("usage")][-1]
    # xAI counts reasoning in the total alone.
    counts = usage["prompt_tokens"], usage["total_tokens"] - usage["prompt_tokens"]
    ending = {"stop": "end", "tool_calls": "calls", "length": "length"}[reason]
    calls = [(name, json.loads(arguments)) for name, arguments in calls]
    return Said(text, calls, events[-1].get("citations", []), counts, ending)


def _messages(events):
    messages = [event["message"] for event in events if event["type"] == "message_start"]
    if len({each["id"] for each in messages}) > 1:
        return None
    message = messages[0]
    blocks, usage, reason = list(message["content"]), message["usage"], message["stop_reason"]
    text, citations = "", []
    for event in events:
        delta = event.get("delta", {})
        if "content_block" in event:
            blocks.append(dict(event["content_block"]))
        elif event["type"] == "message_delta":
            usage, reason = usage | event["usage"], delta["stop_reason"]
        elif "partial_json" in delta:
            blocks[-1]["json"] = blocks[-1].get("json", "") + delta["partial_json"]
        elif "citation" in delta:
            citations.append(delta["citation"]["url"])
        text += delta.get("text", "")
    uses = [block for block in blocks if block["type"] == "tool_use"]
    calls = [(each["name"], json.loads(each["json"]) if each.get("json") else each["input"]) for each in uses]
    given = sum(usage.get(f"{kind}input_tokens", 0) for kind in ("", "cache_read_", "cache_creation_"))
    ending = {"end_turn": "end", "tool_use": "calls", "refusal": "filtered"}[reason]
    return Said(text, calls, citations, (given, usage["output_tokens"]), ending)


def _responses(events):
    if events[-1]["type"] != "response.completed":
        return None
    output = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    parts = [part for item in output if item["type"] == "message" for part in item["content"]]
    citations = [each.get("url") or each["file_id"] for part in parts for each in part["annotations"]]
    usage, calls = events[-1]["response"]["usage"], calls_in(output)
    counts = usage["input_tokens"], usage["total_tokens"] - usage["input_tokens"]
    return Said(
        "".join(part["text"] for part in parts), calls, citations, counts, "calls" if calls else "end"
    )
