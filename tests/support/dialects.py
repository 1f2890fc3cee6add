"""One conversation and one answer, written out in each of the three dialects as their makers send them."""

import json

from modelyard.protocols.anthropic.dialect import MESSAGES
from modelyard.protocols.backend_dialects import target_for
from modelyard.protocols.body import decode_json
from modelyard.protocols.openai.chat.dialect import CHAT, COMPLETIONS
from modelyard.protocols.openai.responses.dialect import RESPONSES
from modelyard.protocols.quirks.target import Target
from tests.support.backend import chunk, completion, responds, sse, streams

DIALECTS = {dialect.name: dialect for dialect in (CHAT, RESPONSES, MESSAGES, COMPLETIONS)}
NAMES = ["chat", "responses", "messages"]
PAIRS = [(client, backend) for client in NAMES for backend in NAMES]
CROSS_PAIRS = [(client, backend) for client, backend in PAIRS if client != backend]
API_FORMATS = {"chat": "openai", "responses": "responses", "messages": "anthropic"}
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
QUESTIONS = {
    "chat": {"messages": [{"role": "user", "content": "Weather?"}]},
    "responses": {"input": "Weather?"},
    "messages": {"messages": [{"role": "user", "content": "Weather?"}], "max_tokens": 100},
}

THOUGHT = "Two cities."
TEXT = 'Asking about 北京🙂 and "Oslo".\n'
CALLS = [("call_a", "weather", {"city": "北京"}), ("call_b", "weather", {"city": "Oslo"})]


def speaking(dialect, backend, name="m", **fields):
    """An entry for `providers.models`."""
    provider = "anthropic-compatible" if dialect == "messages" else "vllm"
    refs = [{"provider": provider, "endpoint": backend.endpoint}]
    return {
        "name": name,
        "backend_refs": refs,
        "api_format": API_FORMATS[dialect],
        "provider_model_id": "served",
        **fields,
    }


def open_exchange(client, offered, body, model="served", headers=None):
    dialect = DIALECTS[client]
    call = dialect.read_call(
        "POST", "/", headers or {}, json.dumps({"model": "m", **body}, indent=1).encode()
    )
    if not isinstance(offered, Target):
        offered = target_for(model, [offered] if isinstance(offered, str) else offered)
    exchange = dialect.open_exchange(call, target_for(model, offered.dialects, offered.traits))
    exchange.headers = dict(exchange.dialect_headers)
    exchange.fit()
    return exchange


def sent(client, offered, body, **options):
    """What the backend would be sent."""
    return decode_json(open_exchange(client, offered, body, **options).body.encode())


def translate_stream(client, backend, pieces, **fields):
    """What the client would be sent, ending in an error event if the stream broke."""
    body = {**QUESTIONS[client], "stream": True, "stream_options": {"include_usage": True}, **fields}
    exchange = open_exchange(client, backend, body)
    written = b"".join(map(exchange.feed, pieces))
    written += b"" if exchange.error else exchange.finish()
    return written + (exchange.fail(exchange.error) if exchange.error else b"")


def translate_whole(client, backend, reply, **fields):
    exchange = open_exchange(client, backend, {**QUESTIONS[client], **fields})
    return exchange.whole_reply(b"application/json", json.dumps(reply).encode())[1]


def payloads(stream):
    return [json.loads(line[6:]) for line in stream.split(b"\n") if line.startswith(b"data: {")]


def event(kind, /, **members):
    return sse({"type": kind, **members}, kind)


def answers(dialect, **answer):
    """A behaviour for the scripted backend."""
    whole, stream = native_reply(dialect, **answer)
    return lambda served: (streams(*stream) if served.json.get("stream") else responds(whole))(served)


def native_reply(dialect, thought=THOUGHT, text=TEXT, calls=CALLS, is_cut=False, step=4):
    """The whole reply and its stream. Usage is 1000 in, 900 of them cached, and 50 out."""
    calls = [(call_id, name, json.dumps(arguments, ensure_ascii=False)) for call_id, name, arguments in calls]
    write = {"chat": _chat, "responses": _responses, "messages": _messages}[dialect]
    return write(thought, text, calls, is_cut, lambda s: [s[at : at + step] for at in range(0, len(s), step)])


def _chat(thought, text, calls, is_cut, cut):
    usage = {"prompt_tokens": 1000, "completion_tokens": 50, "total_tokens": 1050}
    usage["prompt_tokens_details"] = {"cached_tokens": 900}
    reason = "length" if is_cut else "tool_calls" if calls else "stop"
    whole = completion(text or None) | {"usage": usage}
    choice = whole["choices"][0]
    choice["finish_reason"], choice["message"]["reasoning_content"] = reason, thought
    stream = [chunk({"role": "assistant", "content": ""})]
    stream += [chunk({"reasoning_content": piece}) for piece in cut(thought)]
    stream += [chunk({"content": piece}) for piece in cut(text)]
    for index, (call_id, name, arguments) in enumerate(calls):
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        choice["message"].setdefault("tool_calls", []).append(call)
        stream.append(
            chunk({"tool_calls": [{**call, "index": index, "function": {"name": name, "arguments": ""}}]})
        )
        stream += [
            chunk({"tool_calls": [{"index": index, "function": {"arguments": p}}]}) for p in cut(arguments)
        ]
    last = sse({**whole, "object": "chat.completion.chunk", "choices": []})
    return whole, [*stream, chunk({}, reason), last, sse("[DONE]")]


def _messages(thought, text, calls, is_cut, cut):
    blocks = []  # each whole, as it starts, and its deltas
    if thought:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in cut(thought)]
        deltas.append({"type": "signature_delta", "signature": "SIGNED"})
        block = {"type": "thinking", "thinking": thought, "signature": "SIGNED"}
        blocks.append((block, {"thinking": "", "signature": ""}, deltas))
    if text:
        blocks.append(
            (
                {"type": "text", "text": text},
                {"text": ""},
                [{"type": "text_delta", "text": p} for p in cut(text)],
            )
        )
    for call_id, name, arguments in calls:
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in ["", *cut(arguments)]]
        blocks.append(
            (
                {"type": "tool_use", "id": call_id, "name": name, "input": json.loads(arguments)},
                {"input": {}},
                deltas,
            )
        )
    usage = {"input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": 50}
    ending = {
        "stop_reason": "max_tokens" if is_cut else "tool_use" if calls else "end_turn",
        "stop_sequence": None,
    }
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "served", "content": []}
    stream = [
        event("message_start", message={**message, "usage": {**usage, "output_tokens": 1}}),
        event("ping"),
    ]
    for index, (block, emptied, deltas) in enumerate(blocks):
        stream.append(event("content_block_start", index=index, content_block=block | emptied))
        stream += [event("content_block_delta", index=index, delta=delta) for delta in deltas]
        stream.append(event("content_block_stop", index=index))
    stream += [event("message_delta", delta=ending, usage=usage), event("message_stop")]
    return {**message, **ending, "content": [block for block, _, _ in blocks], "usage": usage}, stream


def _responses(thought, text, calls, is_cut, cut):
    items = []  # each whole, as it starts, and the events between
    if thought:
        part = {"type": "summary_text", "text": thought}
        between = [("reasoning_summary_part.added", {"summary_index": 0, "part": {**part, "text": ""}})]
        between += [("reasoning_summary_text.delta", {"summary_index": 0, "delta": p}) for p in cut(thought)]
        item = {"type": "reasoning", "id": "rs_1", "summary": [part], "encrypted_content": "ENCRYPTED"}
        items.append((item, {"summary": []}, between))
    if text:
        part = {"type": "output_text", "text": text, "annotations": []}
        between = [("content_part.added", {"content_index": 0, "part": {**part, "text": ""}})]
        between += [
            ("output_text.delta", {"content_index": 0, "delta": p, "logprobs": []}) for p in cut(text)
        ]
        item = {
            "type": "message",
            "id": "msg_1",
            "role": "assistant",
            "status": "completed",
            "content": [part],
        }
        items.append((item, {"content": []}, between))
    for call_id, name, arguments in calls:
        item = {
            "type": "function_call",
            "id": f"fc_{call_id}",
            "call_id": call_id,
            "name": name,
            "arguments": arguments,
        }
        between = [("function_call_arguments.delta", {"delta": piece}) for piece in cut(arguments)]
        items.append(
            (item, {"arguments": ""}, [*between, ("function_call_arguments.done", {"arguments": arguments})])
        )
    opened = {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": "served",
        "status": "in_progress",
    }
    opened |= {"output": [], "parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "error": None}
    usage = {"input_tokens": 1000, "output_tokens": 50, "total_tokens": 1050}
    usage["input_tokens_details"] = {"cached_tokens": 900, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    whole = opened | {"status": "completed", "output": [item for item, _, _ in items], "usage": usage}
    if is_cut:
        whole |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    events = [("created", {"response": opened})]
    for index, (item, emptied, between) in enumerate(items):
        events.append(("output_item.added", {"output_index": index, "item": item | emptied}))
        events += [
            (kind, {"output_index": index, "item_id": item["id"], **members}) for kind, members in between
        ]
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append((whole["status"], {"response": whole}))
    return whole, [
        event(f"response.{kind}", sequence_number=n, **members) for n, (kind, members) in enumerate(events)
    ]
