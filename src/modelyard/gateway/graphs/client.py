"""The client's side of a graph: one reply in its dialect, whose usage adds up every call."""

import asyncio
from collections.abc import Iterable, Sequence
from copy import copy
from typing import cast

from msgspec.structs import replace

from modelyard.accounting.prices import cost_of
from modelyard.delivery.model import Model, header_value
from modelyard.delivery.plan import Plan
from modelyard.delivery.replies.client import STREAM_HEADERS, cost_headers
from modelyard.delivery.replies.keep_alive import KeepAlives
from modelyard.delivery.replies.sink import Sink
from modelyard.gateway.graphs.flow import Result, joined
from modelyard.protocols.call import Call
from modelyard.protocols.conversation import Conversation
from modelyard.protocols.errors import GatewayError, Headers
from modelyard.protocols.neutral.answer import Answer
from modelyard.protocols.neutral.events import (
    Event,
    Failed,
    Finished,
    ReasoningDelta,
    ReasoningSigned,
    StillWorking,
    TextDelta,
    ToolArgumentsDelta,
    ToolCallStarted,
    Usage,
)
from modelyard.protocols.neutral.request import Reasoning, Text
from modelyard.protocols.openai.chat.dialect import Chat
from modelyard.protocols.openai.chat.write_reply import as_choice, merge_choices
from modelyard.protocols.trace import Share

_SELECTED = b"x-vsr-selected-model"


class Client:
    """Writes the graph's reply. It is also the sink of the call whose answer streams."""

    def __init__(self, call: Call, plan: Plan, sink: Sink, deadline: asyncio.Timeout) -> None:
        self.has_started = self.is_answered = False
        self.asides: list[str] = []  # earlier steps' work, which the client gets as reasoning
        self.tool_call_ids: list[str] = []
        self.calls = 0
        self._call = call
        self._dialect = cast("Conversation", call.dialect)
        self._plan = plan
        self._sink = sink
        self._deadline = deadline
        self._is_flowing = False
        self._keep_alives: KeepAlives | None = None
        if call.stream:
            self._writer = self._dialect.open_writer(call)
            self._unopened = copy(self._writer)
            self._keep_alives = KeepAlives(self._keep_alive, is_last_attempt=True)

    def account(self, model: Model, usage: Usage) -> None:
        trace = self._call.trace
        trace.shares += (Share(model.name, usage),)
        trace.usage = self._total(usage)

    def _lift_deadline(self) -> None:
        if not self._deadline.expired():
            self._deadline.reschedule(None)

    async def fall_silent(self) -> None:
        if self._keep_alives is not None:
            await self._keep_alives.stop()
            self._keep_alives = None

    def encode(self, events: Iterable[Event]) -> bytes:
        """The client's bytes for the events of the answer. Until output starts, fallback is possible."""
        passed: list[Event] = []
        for event in events:
            if not self._is_flowing:
                if type(event) is StillWorking:
                    continue
                self._is_flowing = True
                self._lift_deadline()
                passed += map(ReasoningDelta, self.asides)
            if type(event) is Finished:
                event = replace(event, usage=self._total(event.usage))
            elif type(event) is ToolCallStarted:
                self.tool_call_ids.append(event.id)
            passed.append(event)
        return self._writer.write(passed)

    async def reply(self, results: Sequence[Result]) -> None:
        """Answer with what is already whole. Several results are several choices."""
        self._lift_deadline()
        call, answers = self._call, [each.answer for each in results]
        call.trace.model = results[0].model
        selected = [(_SELECTED, header_value(results[0].model))]
        call.trace.first_output_at = asyncio.get_running_loop().time()
        if len(answers) > 1 and not isinstance(self._dialect, Chat):
            text = "\n\n".join(f"## {each.model}\n\n{each.answer.text}" for each in results)
            answers = [joined(results, text, call.request)]
        if call.stream:
            await self.fall_silent()
            others = [self._other_choice(index, each) for index, each in enumerate(answers) if index]
            if others:
                # The first choice ends the stream, but OpenAI's SDK needs it to open first too.
                others.insert(0, self._writer.write([StillWorking()]))
            await self.send(200, selected, b"".join([*others, self.encode(_events(answers[0]))]))
            return
        first, self.is_answered = answers[0], True
        self.tool_call_ids += [each.id for each in first.tool_calls]
        parts = [Reasoning("".join(self.asides)), *first.parts] if self.asides else first.parts
        body = self._dialect.write_reply(call, replace(first, parts=parts, usage=call.trace.usage))
        if len(answers) > 1:
            replies = [body, *(self._dialect.write_reply(call, each) for each in answers[1:])]
            body = merge_choices(replies, [each.model for each in results])
        headers = self._headers(b"application/json", selected)
        await self._sink.send(200, [*headers, *cost_headers(cost_of(call.trace))], body)

    async def fail(self, error: GatewayError) -> None:
        await self.fall_silent()
        if not self.has_started:
            raise error
        self._call.trace.error = error
        await self.end(self._writer.write([Failed(error)]))

    async def send(self, status: int, headers: Headers, body: bytes) -> None:
        await self.start(status, headers)
        await self.end(body)

    async def start(self, status: int, headers: Headers) -> None:
        if not self.has_started:
            self.has_started = True
            own = self._headers(self._dialect.stream_media_type, headers)
            await self._sink.start(status, [*own, *STREAM_HEADERS])

    def write(self, data: bytes) -> bool:
        return self._sink.write(data)

    async def drained(self) -> None:
        await self._sink.drained()

    async def end(self, data: bytes) -> None:
        self.is_answered = True
        await self.fall_silent()
        await self._sink.end(data)

    async def _keep_alive(self) -> None:
        if not self._is_flowing:
            await self.start(200, [])
            self._sink.write(self._writer.write([StillWorking()]))

    def _total(self, latest: Usage | None) -> Usage:
        before = self._call.trace.usage or Usage()
        return before.plus(latest) if latest else before

    def _headers(self, media_type: bytes, of_the_call: Headers) -> Headers:
        trace = self._call.trace
        model = dict(of_the_call).get(_SELECTED)  # unknown when a keep-alive starts the reply
        headers = [(b"content-type", media_type), *self._plan.headers, (b"x-vsr-response-path", b"looper")]
        if model:
            headers.append((_SELECTED, model))
        if model and self._call.headers.get(b"x-vsr-debug", b"").lower() == b"true":
            used = dict.fromkeys([*(header_value(share.model) for share in trace.shares), model])
            headers += [
                (b"x-vsr-looper-model", model),
                (b"x-vsr-looper-models-used", b",".join(used)),
                (b"x-vsr-looper-iterations", b"%d" % self.calls),
            ]
        return headers

    def _other_choice(self, index: int, answer: Answer) -> bytes:
        return as_choice(index, copy(self._unopened).write(_events(answer)))


def _events(answer: Answer) -> list[Event]:
    """The event without its usage, which has been counted."""
    events: list[Event] = []
    for part, _, citations in answer.cited_parts():
        if isinstance(part, Text):
            events += [TextDelta(part.text)] if part.text else []
            events += citations
        elif isinstance(part, Reasoning):
            events += [ReasoningDelta(part.text)] if part.text else []
            events += [ReasoningSigned(part.signature)] if part.signature else []
        else:
            events += [ToolCallStarted(part.id, part.name), ToolArgumentsDelta(part.arguments)]
    return [*events, Finished(answer.reason, None, answer.stop_sequence)]
