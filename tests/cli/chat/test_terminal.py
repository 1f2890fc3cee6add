"""The chat, with real keys on a pseudo-terminal, whose screen pyte draws."""

import asyncio
import contextlib
import os
import pty
import termios

import pyte
import pytest

from tests.support.backend import chunk, responds, says, sse, streams
from tests.support.commands import MODELYARD
from tests.support.gateway import document, eventually, provider_model

ROWS, COLUMNS = 12, 70
KEYS = {
    "Enter": "\r",
    "M-Enter": "\x1b\r",
    "Up": "\x1b[A",
    "C-a": "\1",
    "C-c": "\3",
    "C-d": "\4",
    "C-e": "\5",
}


class Terminal:
    def __init__(self, descriptor, process):
        self._descriptor, self.process = descriptor, process
        self._screen = pyte.HistoryScreen(COLUMNS, ROWS, history=1000)
        self._screen.write_process_input = self.press
        self._stream = pyte.ByteStream(self._screen)

    def read(self):
        with contextlib.suppress(OSError):
            self._stream.feed(os.read(self._descriptor, 65536))

    def press(self, *keys):
        os.write(self._descriptor, "".join(KEYS.get(key, key) for key in keys).encode())

    @property
    def text(self):
        gone = ("".join(row[at].data for at in range(COLUMNS)) for row in self._screen.history.top)
        return "\n".join(line.rstrip() for line in (*gone, *self._screen.display)).strip()

    async def shows(self, words, ending=""):
        try:
            await eventually(lambda: words in (text := self.text) and text.endswith(ending), timeout=60)
        except TimeoutError:
            pytest.fail(f"{words!r} is not in:\n{self.text}")

    async def type(self, *keys, until):
        """Waits for the next prompt too."""
        self.press(*keys)
        await self.shows(until, ">>>")


@pytest.fixture
async def terminal(serve, backend):
    gateway = await serve(document(provider_model("m", backend), provider_model("other", backend)))
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (ROWS, COLUMNS))
    process = await asyncio.create_subprocess_exec(
        *("setsid", "--ctty", "env", "--default-signal=INT", *MODELYARD, "run", "m"),
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        env={"MODELYARD_HOME": os.environ["MODELYARD_HOME"], "MODELYARD_URL": gateway.url, "TERM": "xterm"},
    )
    terminal, loop = Terminal(ours, process), asyncio.get_running_loop()
    loop.add_reader(ours, terminal.read)
    try:
        await terminal.shows(">>>")
        yield terminal
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
        loop.remove_reader(ours)
        os.close(ours)
        os.close(theirs)


def sent(backend):
    return [message["content"] for message in backend.requests[-1].json["messages"]]


async def test_markdown_taller_than_the_screen_is_drawn_once_below_the_thinking(terminal, backend):
    code = [f"    line_{number} = {number}" for number in range(30)]
    text = "A **bold** List<String>\x1b]0;title\x07\nnext line\n\n- one\n- two\n\n```python\nif a:\n"
    text += "\n".join(code) + "\n```\nThe end."
    pieces = [
        {"reasoning_content": "Let me see."},
        *({"content": text[at : at + 7]} for at in range(0, 999, 7)),
    ]
    backend.script(streams(*map(chunk, pieces), chunk({}, "stop"), sse("[DONE]"), gap=0.01))
    await terminal.type("Hi", "Enter", until="The end.")
    assert terminal.text.partition(">>> Hi\n")[2].splitlines() == [
        *("Thinking", "Let me see.", "", "A bold List<String>]0;title", "next line", ""),
        *(" • one", " • two", "", "if a:", *code, "", "The end.", "", ">>>"),
    ]


async def test_editing_history_and_stopping_an_answer(terminal, backend):
    backend.script(streams(chunk({"content": "Once upon"}), then="stall"), says("Second."), says("Third."))
    terminal.press("story", "C-a", "A ", "Enter")
    await terminal.shows("Once upon")
    await terminal.type("C-c", until="Stopped.")
    await terminal.type("/speed", "Enter", until="Speed is shown")
    await terminal.type("Up", "Up", "C-e", "M-Enter", "more", "Enter", until="5 tokens in, 2 out")
    assert sent(backend) == ["A story", "Once upon", "A story\nmore"]

    await terminal.type("/clear", "Enter", until="forgotten")
    await terminal.type("/system Be brief", "Enter", until="is set")
    await terminal.type("/model other", "Enter", until="Chatting with other")
    await terminal.type('"""a', "Enter", 'b"""', "Enter", until="other: first token")
    assert sent(backend) == ["Be brief", "a\nb"]
    terminal.press("C-d")
    assert await terminal.process.wait() == 0


async def test_a_full_context_or_a_failure_does_not_end_the_chat(terminal, backend):
    full = responds({"error": {"message": "Too long", "code": "context_length_exceeded"}}, 400)
    backend.script(full, says("First."), says("Second."), full, says("Third."))
    await terminal.type("0", "Enter", until="Too long")
    for prompt, answer in (("1", "First."), ("2", "Second."), ("3", "Third.")):
        await terminal.type(prompt, "Enter", until=answer)
    assert sent(backend) == ["2", "Second.", "3"] and "forgets the oldest" in terminal.text
