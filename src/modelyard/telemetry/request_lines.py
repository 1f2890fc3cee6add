"""Formats the log line of each request. Doing it in batches costs a tenth of a `logging` call."""

import time
from collections.abc import Sequence

import msgspec

from modelyard.telemetry.record import RequestRecord

json_lines = msgspec.json.Encoder().encode_lines

_PRINTABLE = bytes(range(32, 127))


def readable_lines(records: Sequence[RequestRecord]) -> bytes:
    """The request ID comes last, so that a client-supplied ID cannot forge other fields."""
    lines = []
    clock, clock_ends = "", 0.0
    for each in records:
        if each.at >= clock_ends:
            clock, clock_ends = time.strftime("%H:%M:%S", time.localtime(each.at)), each.at // 1 + 1
        is_plain = (
            each.requested_model == each.model
            and each.first_token_ms is not None
            and not (each.stream or each.cost or each.wait_ms or each.failed_attempts or each.is_estimated)
        )
        lines.append(
            f"{clock} {each.status} {each.method} {each.path} {each.model or '-'} {each.duration_ms}ms"
            f" in={each.input_tokens} out={each.output_tokens} key={each.key or '-'}"
            f"{'' if is_plain else _remarks(each)} id={each.id}\n"
        )
    data = "".join(lines).encode(errors="backslashreplace")
    if len(data.translate(None, _PRINTABLE)) == len(lines):
        return data
    return "".join(f"{escaped(line[:-1])}\n" for line in lines).encode()


def escaped(text: str) -> str:
    """Escapes newlines and control characters, which could forge log lines or control a terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _remarks(record: RequestRecord) -> str:
    text = ""
    if record.requested_model and record.requested_model != record.model:
        text += f" asked={record.requested_model!r}"
    if record.decision:
        text += f" decision={record.decision}"
    if record.stream and record.first_token_ms is not None:
        text += f" first={record.first_token_ms}ms"
    if record.wait_ms:
        text += f" waited={record.wait_ms}ms"
    if record.cost:
        text += " cost=" + "+".join([f"{amount:.6f}{currency}" for currency, amount in record.cost.items()])
    if record.failed_attempts:
        text += f" failed_attempts={len(record.failed_attempts)}"
    if record.is_estimated:
        text += " estimated"
    if record.is_cache_hit:
        text += " cache_hit"
    if record.error:
        text += f" error={record.error!r}"
    if record.message:
        text += f" message={record.message!r}"
    return text
