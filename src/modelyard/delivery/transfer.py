"""What one attempt has sent and received so far, and what that comes to in tokens and speed."""

from msgspec import Struct

from modelyard.delivery.http.reply import BackendReply
from modelyard.delivery.http.request import OutgoingRequest
from modelyard.delivery.replicas.speed import Speed
from modelyard.delivery.replies.stream import Stream
from modelyard.protocols.call import Call
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.neutral.estimate import estimate_usage
from modelyard.protocols.streams.folding import Folder
from modelyard.protocols.streams.text_meter import tokens_in_reply
from modelyard.protocols.trace import Trace


class Transfer(Struct, eq=False):
    exchange: Exchange
    request: OutgoingRequest
    reply: BackendReply | None = None  # once its headers are in
    stream: Stream | None = None  # if the client is sent events as they come
    folder: Folder | None = None  # if the backend streams, and the client is sent a whole reply
    was_served: bool = True  # the backend did the work, or may have

    @property
    def has_whole_answer(self) -> bool:
        """The backend has sent its closing event, although its reply may not have ended."""
        if self.stream is not None:
            return self.exchange.is_complete and not self.stream.is_client_behind
        return self.folder is not None and self.folder.is_complete

    def estimate_usage(self, call: Call, rest: bytes | None, *, was_cancelled: bool) -> None:
        """For a backend that reported no tokens, or (with no `rest`) a reply that did not reach its end."""
        usage = call.trace.usage
        is_whole = call.trace.was_answered = self.exchange.is_complete
        was_abandoned = was_cancelled and self.request.sent_at is not None
        meter = self.stream.sent if self.stream else None
        if rest is None and (folder := self.folder) is not None:
            meter = folder.received
            usage = self.exchange.dialect.read_usage(folder.usage) if folder.usage else None
        was_refused = self.exchange.error is not None and not self.exchange.has_output
        has_events = meter is not None and meter.size > 0 and not was_refused
        self.was_served = rest is not None or has_events or was_abandoned
        if self.was_served and not (is_whole and usage):
            is_text = call.dialect.task == "text"
            made = meter.tokens() if meter and has_events else tokens_in_reply(rest or b"") if is_text else 0
            call.trace.estimate = estimate_usage(call, usage, made + self.exchange.abandoned_tokens)

    def note_speed(self, trace: Trace, speed: Speed, now: float) -> None:
        trace.first_output_at = first = (self.stream and self.stream.first_output_at) or now
        tokens = trace.usage.output_tokens if trace.usage else 0
        speed.note(first - (self.request.sent_at or first), now - first, tokens)
