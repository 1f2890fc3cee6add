"""A conversation with one model, and each answer as it arrives."""

import time
from collections.abc import Generator, Sequence
from http.client import HTTPException, HTTPResponse

from modelyard.base.problems import UserError
from modelyard.cli.connect.client import GatewayClient, Refusal
from modelyard.cli.connect.models import with_model
from modelyard.cli.output import remark
from modelyard.protocols.openai.chat import client as chat
from modelyard.protocols.openai.chat.client import Piece


class ChatSession:
    def __init__(self, client: GatewayClient, model: str, system: str | None = None) -> None:
        self.client, self.model, self.system = client, model, system
        self.turns: list[tuple[chat.ChatMessage, chat.ChatMessage]] = []
        self.speed = ""  # of the last answer
        self.is_cut_short = False

    def ask(self, text: str, image_urls: Sequence[str] = ()) -> Generator[Piece, None, None]:
        """Closing the iterator stops the answer. What has arrived by then is kept."""
        question, reader, written = chat.message("user", text, image_urls), chat.AnswerReader(), []
        self.model, (response, began) = with_model(
            self.client, self.model, lambda it: self._send(it, question)
        )
        first = None
        try:
            with response:
                for piece in reader.pieces(response):
                    first = first or time.perf_counter()
                    if piece.kind == "text":
                        written.append(piece.text)
                    yield piece
        except (chat.BrokenAnswer, HTTPException, OSError, ValueError) as error:
            raise UserError(f"The answer broke off: {error}") from None
        finally:
            if answer := "".join(written).strip():
                self.turns.append((question, chat.message("assistant", answer)))
        self.is_cut_short = reader.is_cut_short
        answered_by = response.headers.get("x-vsr-selected-model") or self.model
        self.speed = f"{answered_by}: {_speed(reader, began, first or began)}"

    def _send(self, model: str, question: chat.ChatMessage) -> tuple[HTTPResponse, float]:
        """Leaves out the oldest turns if they do not fit."""
        system = [chat.message("system", self.system)] if self.system else []
        kept = self.turns
        while True:
            messages = [*system, *(message for turn in kept for message in turn), question]
            began = time.perf_counter()
            try:
                response = self.client.open(chat.PATH, chat.streamed_request(model, messages))
            except Refusal as refusal:
                if refusal.code != chat.OVERFLOW or not kept:
                    raise
                kept = kept[len(kept) // 3 + 1 :]
                continue
            if forgotten := len(self.turns) - len(kept):
                remark(f"The context is full, so the model forgets the oldest turns ({forgotten}).")
            self.turns = kept
            return response, began


def _speed(reader: chat.AnswerReader, began: float, first: float) -> str:
    seconds, figures = time.perf_counter() - first, [f"first token after {first - began:.2f} s"]
    if reader.output_tokens:
        figures.append(f"{reader.input_tokens} tokens in, {reader.output_tokens} out")
        if reader.output_tokens > 1 and seconds:
            figures.append(f"{(reader.output_tokens - 1) / seconds:.1f} tokens/s")
    return ", ".join(figures)
