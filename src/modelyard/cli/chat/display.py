"""Draws an answer while it arrives.

A terminal cannot redraw what has scrolled away. So each finished block is printed once, and only the end
of the block that is still being written is redrawn.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import ClassVar

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.live import Live
from rich.markdown import CodeBlock, Markdown, MarkdownElement
from rich.segment import Segment, SegmentLines
from rich.spinner import Spinner
from rich.syntax import Syntax
from rich.text import Text

from modelyard.cli.output import printable_lines
from modelyard.protocols.openai.chat.client import Piece

_SECONDS_PER_FRAME = 0.06
# Rich would drop HTML, and with it text such as List<String>.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """No margin and no padding, so that the code can be copied as it is."""
        code = Syntax("", self.lexer_name, theme="ansi_dark").highlight(str(self.text).rstrip())
        code.rstrip()
        yield code


class _Answer(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = {
        **Markdown.elements,
        "fence": _Code,
        "code_block": _Code,
    }

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = _PARSER.parse(text)
        for token in (child for block in self.parsed for child in block.children or ()):
            if token.type == "softbreak":  # a poem keeps its lines
                token.type = "hardbreak"

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """Without the blank lines that Rich puts around some kinds of block."""
        parts = super().__rich_console__(console, options)
        lines = list(Segment.split_lines(part for part in parts if isinstance(part, Segment)))
        written = [number for number, line in enumerate(lines) if any(it.text.strip() for it in line)]
        yield SegmentLines(lines[written[0] : written[-1] + 1] if written else [], new_lines=True)


class AnswerDisplay:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._kind = ""
        self._unfinished = ""
        self._waiting = Spinner("dots")
        self._drawing = threading.Lock()
        self._live = Live(console=console, get_renderable=self._end, auto_refresh=False, transient=True)

    def show(self, pieces: Iterable[Piece]) -> None:
        try:
            with self._redrawing():
                for piece in pieces:
                    with self._drawing:
                        self._add(piece)
        finally:
            self._print_unfinished()

    @contextmanager
    def _redrawing(self) -> Iterator[None]:
        """Rich's own timer can redraw in the middle of a print, which leaves stray lines."""
        has_ended = threading.Event()

        def redraw() -> None:
            while not has_ended.wait(_SECONDS_PER_FRAME):
                with self._drawing:
                    self._live.refresh()

        timer = threading.Thread(target=redraw, daemon=True)
        with self._live:
            timer.start()
            try:
                yield
            finally:
                has_ended.set()
                timer.join()

    def _add(self, piece: Piece) -> None:
        if piece.kind != self._kind:
            self._print_unfinished()
            self._kind = piece.kind
            if piece.kind == "thinking":
                self._console.print("Thinking", style="dim bold")
        self._unfinished += printable_lines(piece.text)
        if "\n" in piece.text:
            self._print_finished_blocks()

    def _print_finished_blocks(self) -> None:
        lines = self._unfinished.split("\n")
        # A part of a line can look like another kind of block than the whole line will.
        blocks = _PARSER.parse("\n".join(lines[:-1]))
        if last := max((block.map[0] for block in blocks if block.level == 0 and block.map), default=0):
            self._unfinished = "\n".join(lines[last:])
            self._print("\n".join(lines[:last]))

    def _print_unfinished(self) -> None:
        text, self._unfinished = self._unfinished, ""
        self._print(text)

    def _print(self, text: str) -> None:
        if text.strip():
            if self._live.is_started:
                self._live.refresh()  # or the old end would be drawn again below the text
            self._console.print(self._styled(text), "", sep="")

    def _styled(self, text: str) -> RenderableType:
        return Text(text.strip("\n") + "\n", "dim italic") if self._kind == "thinking" else _Answer(text)

    def _end(self) -> RenderableType:
        if not self._unfinished.strip():
            return self._waiting
        lines = self._console.render_lines(self._styled(self._unfinished), pad=False)
        return SegmentLines(lines[-max(self._console.height - 2, 1) :], new_lines=True)
