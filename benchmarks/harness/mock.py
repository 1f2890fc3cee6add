"""A fast backend that speaks Chat Completions, Responses and Messages.

A stream has as many text events as the request's output cap says. All open streams get one event
per tick, each in a write of its own, as they would from an engine that decodes in batches.
"""

import asyncio
import contextlib
import json
import re
import sys

import httptools
import uvloop

from benchmarks.harness.processes import LOAD_CORE, free_port, running

MODEL = "served-model"
ASKS_FOR_PARTS = "Answer in parts."  # a Chat stream then has its content as lists, as Mistral's may
_TEXT = "The capital of France is Paris."
_CAP = re.compile(rb'"max_(?:completion_|output_)?tokens": ?(\d+)')
_STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


@contextlib.contextmanager
def mock_backend(tick=0.01, port=None):
    port = port or free_port()
    with running([sys.executable, "-m", __name__, port, tick], port, core=LOAD_CORE) as server:
        yield server


def _json(document):
    return json.dumps(document, separators=(",", ":"))


def _whole(document):
    body = _json(document).encode()
    return b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (
        len(body),
        body,
    )


def _chunk(*events):
    text = "".join(
        f"data: {event}\n\n"
        if isinstance(event, str)
        else (f"event: {event['type']}\n" if "type" in event else "") + f"data: {_json(event)}\n\n"
        for event in events
    ).encode()
    return b"%x\r\n%b\r\n" % (len(text), text)


def _chat(content=" word"):
    base = {"id": "chatcmpl-8f2c1a7e5b3d4c6f9a0b1c2d", "created": 1790000000, "model": MODEL}
    usage = {"prompt_tokens": 14, "completion_tokens": 8, "total_tokens": 22}

    def piece(delta, reason=None):
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}
        return {**base, "object": "chat.completion.chunk", "choices": [choice]}

    choice = {"index": 0, "message": {"role": "assistant", "content": _TEXT}, "finish_reason": "stop"}
    return (
        _whole({**base, "object": "chat.completion", "choices": [choice], "usage": usage}),
        _chunk(piece({"role": "assistant", "content": ""})),
        _chunk(piece({"content": content})),
        _chunk(piece({}, "stop"), {**piece({}), "choices": [], "usage": usage}, "[DONE]"),
    )


def _responses():
    part = {"type": "output_text", "text": _TEXT, "annotations": []}
    item = {"id": "msg_1", "type": "message", "role": "assistant", "status": "completed", "content": [part]}
    usage = {
        "input_tokens": 14,
        "output_tokens": 8,
        "total_tokens": 22,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    response = {
        "id": "resp_1",
        "object": "response",
        "created_at": 1790000000,
        "model": MODEL,
        "status": "completed",
        "output": [item],
        "usage": usage,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}

    def event(kind, **fields):
        return {"type": f"response.{kind}", "sequence_number": 0, **fields}

    return (
        _whole(response),
        _chunk(
            event("created", response={**response, "status": "in_progress", "output": [], "usage": None}),
            event("output_item.added", output_index=0, item={**item, "status": "in_progress", "content": []}),
            event("content_part.added", **place, part={**part, "text": ""}),
        ),
        _chunk(event("output_text.delta", **place, delta=" word", logprobs=[])),
        _chunk(
            event("output_text.done", **place, text=_TEXT, logprobs=[]),
            event("content_part.done", **place, part=part),
            event("output_item.done", output_index=0, item=item),
            event("completed", response=response),
        ),
    )


def _messages():
    message = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": MODEL,
        "stop_sequence": None,
        "content": [{"type": "text", "text": _TEXT}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 14, "output_tokens": 8},
    }
    ending = {"stop_reason": "end_turn", "stop_sequence": None}
    return (
        _whole(message),
        _chunk(
            {"type": "message_start", "message": {**message, "content": [], "stop_reason": None}},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        ),
        _chunk({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": " word"}}),
        _chunk(
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 8}},
            {"type": "message_stop"},
        ),
    )


_ANSWERS = {b"completions": _chat(), b"responses": _responses(), b"messages": _messages()}
_EVENT_IN_PARTS = _chat([{"type": "text", "text": " word"}])[2]
_OTHER = _whole({"status": "ok", "object": "list", "data": [{"id": MODEL, "object": "model"}]})
_streams = {}


class _Mock(asyncio.Protocol):
    def __init__(self):
        self.pieces = []
        self.on_body = self.pieces.append
        self.data_received = httptools.HttpRequestParser(self).feed_data

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, exc):
        _streams.pop(self.transport, None)

    def on_url(self, url):
        self.answers = _ANSWERS.get(url.partition(b"?")[0].rpartition(b"/")[2])

    def on_message_complete(self):
        body = b"".join(self.pieces)
        self.pieces.clear()
        if self.answers is None:
            self.transport.write(_OTHER)
            return
        whole, opening, event, closing = self.answers
        if b'"stream":true' in body or b'"stream": true' in body:
            event = _EVENT_IN_PARTS if ASKS_FOR_PARTS.encode() in body else event
            cap = _CAP.search(body)
            self.transport.write(_STREAM_HEAD + opening)
            _streams[self.transport] = [int(cap[1]) if cap else 8, event, closing]
        else:
            self.transport.write(whole)


async def _serve(port, tick):
    await asyncio.get_running_loop().create_server(_Mock, "127.0.0.1", port, backlog=8192)
    while True:
        await asyncio.sleep(tick)
        for transport, stream in list(_streams.items()):
            if transport.is_closing() or transport.get_write_buffer_size():
                continue
            stream[0] -= 1
            if stream[0] >= 0:
                transport.write(stream[1])
            else:
                transport.write(stream[2] + b"0\r\n\r\n")
                del _streams[transport]


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1]), float(sys.argv[2])))
