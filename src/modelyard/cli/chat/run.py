"""What `modelyard run` does. Only a chat imports the terminal's libraries."""

import io
import sys
from collections.abc import Sequence
from contextlib import closing

from modelyard.base.problems import UserError
from modelyard.cli.chat.conversation import ChatSession
from modelyard.cli.chat.images import attach_images
from modelyard.cli.connect.address import read_address
from modelyard.cli.connect.client import GatewayClient
from modelyard.cli.connect.models import served_name
from modelyard.cli.output import printable_lines, remark


def run(
    model: str, words: Sequence[str], url: str | None = None, system: str | None = None, speed: bool = False
) -> None:
    conversation = ChatSession(GatewayClient(read_address(url)), model, system)
    is_piped = sys.stdin is None or not sys.stdin.isatty()
    if not words and not is_piped:
        from modelyard.cli.chat.terminal import TerminalChat

        TerminalChat(conversation, shows_speed=speed).run()
        return
    prompt, piped = " ".join(words), _read_piped() if is_piped else ""
    text = "\n\n".join(part for part in (piped.strip("\n"), prompt) if part.strip())
    if not text:
        raise UserError(
            'The prompt is empty. Write one, as in `modelyard run MODEL "Hello"`, or pipe text in.'
        )
    image_urls = attach_images(prompt)  # piped text may be anyone's, so it cannot attach this user's files
    conversation.model = served_name(conversation.client, model)
    _print_answer(conversation, text, image_urls)
    if conversation.is_cut_short:
        remark("The answer was cut short by the model's context size or output limit.")
    if speed:
        remark(conversation.speed)


def _read_piped() -> str:
    try:
        return io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig").read() if sys.stdin else ""
    except UnicodeDecodeError:
        raise UserError(
            "The piped input is not UTF-8 text. Save it as UTF-8, or name an image by its path in the prompt."
        ) from None


def _print_answer(conversation: ChatSession, text: str, image_urls: list[str]) -> None:
    is_terminal, last = sys.stdout.isatty(), ""
    if isinstance(sys.stdout, io.TextIOWrapper) and not is_terminal:
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with closing(conversation.ask(text, image_urls)) as pieces:
            for piece in pieces:
                if piece.kind == "text":
                    last = piece.text if last else piece.text.lstrip("\n")
                    print(printable_lines(last) if is_terminal else last, end="", flush=True)
    finally:
        if last and not last.endswith("\n"):
            print(flush=True)
