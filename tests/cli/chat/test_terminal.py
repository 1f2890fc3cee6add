"""The chat, with real keys in a real terminal."""

import os
import shutil
import subprocess
import tempfile

import pytest

from tests.support.backend import chunk, responds, says, sse, streams
from tests.support.commands import MODELYARD
from tests.support.gateway import document, eventually, provider_model
from tests.support.needs import unavailable


class Terminal:
    def __init__(self, socket):
        self._socket = socket

    def tmux(self, *words):
        command = ["tmux", "-u", "-S", self._socket, "-f", "/dev/null", *words]
        # Importing readline exports the size of the terminal that runs the tests.
        variables = {name: it for name, it in os.environ.items() if name not in ("LINES", "COLUMNS")}
        return subprocess.run(command, capture_output=True, text=True, env=variables).stdout

    @property
    def text(self):
        return self.tmux("capture-pane", "-p", "-S", "-").strip()

    async def shows(self, words):
        try:
            await eventually(lambda: words in self.text, timeout=60)
        except Exception:
            pytest.fail(f"{words!r} is not in:\n{self.text}")

    async def type(self, *keys, until):
        """Waits for the next prompt too."""
        self.tmux("send-keys", *keys)
        await self.shows(until)
        await eventually(lambda: self.text.endswith(">>>"), timeout=60)


@pytest.fixture
async def terminal(serve, backend):
    if not shutil.which("tmux"):
        unavailable("needs tmux")
    gateway = await serve(document(provider_model("m", backend), provider_model("other", backend)))
    with tempfile.TemporaryDirectory() as folder:
        terminal = Terminal(f"{folder}/tmux")
        terminal.tmux(
            "new-session", "-d", "-x", "70", "-y", "12", *MODELYARD, "run", "m", "--url", gateway.url
        )
        try:
            await terminal.shows(">>>")
            yield terminal
        finally:
            terminal.tmux("kill-session")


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
    terminal.tmux("send-keys", "story", "C-a", "A ", "Enter")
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
    terminal.tmux("send-keys", "C-d")
    await eventually(lambda: not terminal.text)


async def test_a_full_context_or_a_failure_does_not_end_the_chat(terminal, backend):
    full = responds({"error": {"message": "Too long", "code": "context_length_exceeded"}}, 400)
    backend.script(full, says("First."), says("Second."), full, says("Third."))
    await terminal.type("0", "Enter", until="Too long")
    for prompt, answer in (("1", "First."), ("2", "Second."), ("3", "Third.")):
        await terminal.type(prompt, "Enter", until=answer)
    assert sent(backend) == ["2", "Second.", "3"] and "forgets the oldest" in terminal.text
