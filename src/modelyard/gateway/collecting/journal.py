"""An outcomes file while it is being collected.

Each result is appended as it comes, so nothing that was paid for is lost. Closing leaves one line a prompt.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from modelyard.base.files import write_atomically
from modelyard.base.problems import UserError
from modelyard.gateway.collecting.prompts import PromptToCollect
from modelyard.routing.learning.outcomes import GradedPrompt, read_json_lines

_SHAPE = "This is not an outcomes file. Name another with --output."


class OutcomeJournal:
    def __init__(self, file: Path) -> None:
        self.file = file
        self._lines: dict[str, dict[str, Any]] = {}  # by prompt, with the members that we do not know
        self._is_changed = False
        if file.exists():
            _drop_torn_line(file)
            for line in read_json_lines(file, _read_line, _SHAPE):
                self._merge(line)

    def outcome(self, prompt: PromptToCollect, model: str) -> dict[str, Any]:
        """Empty if the model was not asked, and without a score if its answer is not graded yet."""
        return self._lines.get(prompt.text, {}).get("outcomes", {}).get(model) or {}

    def graded(self, model: str) -> list[dict[str, Any]]:
        outcomes = (line["outcomes"].get(model) for line in self._lines.values())
        return [each for each in outcomes if each and each.get("score") is not None]

    def is_private(self, prompt: PromptToCollect) -> bool:
        return bool(self._lines.get(prompt.text, {}).get("private"))

    def add(self, prompt: PromptToCollect, model: str, outcome: dict[str, Any]) -> None:
        if not self._is_changed:
            self._rewrite()  # so that the file is its owner's alone, and ends in a newline
            self._is_changed = True
        line = {name: it for name, it in msgspec.to_builtins(prompt).items() if it not in (None, "")}
        line["outcomes"] = {model: outcome}
        if not prompt.is_private:
            del line["private"]
        with self.file.open("ab") as stream:
            stream.write(msgspec.json.encode(line) + b"\n")
        self._merge(line)

    def close(self) -> None:
        if self._is_changed:
            self._rewrite()

    def _merge(self, line: dict[str, Any]) -> None:
        known = self._lines.get(line["prompt"], {"outcomes": {}})
        outcomes = known["outcomes"] | (line["outcomes"] or {})
        self._lines[line["prompt"]] = {"prompt": line["prompt"], **known, **line, "outcomes": outcomes}

    def _rewrite(self) -> None:
        content = msgspec.json.Encoder().encode_lines(list(self._lines.values()))
        write_atomically(self.file, content, private=True)


@contextmanager
def opened_journal(file: Path) -> Iterator[OutcomeJournal]:
    if file.suffix == ".gz":
        raise UserError(f"Results cannot be added to the packed file {file}. Leave .gz out of --output.")
    file = file.resolve()
    try:
        held = FileLock(file.with_name(f".{file.name}.lock")).acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another run is collecting into {file}. Wait, or name another --output.") from None
    with held:
        journal = OutcomeJournal(file)
        try:
            yield journal
        finally:
            journal.close()


def _read_line(text: str) -> dict[str, Any]:
    line = msgspec.json.decode(text, type=dict[str, Any])
    msgspec.convert(line, GradedPrompt)
    if "outcomes" not in line:
        raise msgspec.ValidationError('this line has no "outcomes"')
    return line


def _drop_torn_line(file: Path) -> None:
    """A run that was killed, or filled the disk, may have written part of its last line."""
    content = file.read_bytes()
    last = content.rpartition(b"\n")[2]
    is_ours = b'"outcomes":' in content.partition(b"\n")[0]
    if is_ours and last and b'{"prompt":"'.startswith(last[:11]):
        try:
            msgspec.json.decode(last)
        except (msgspec.DecodeError, UnicodeDecodeError):
            with file.open("r+b") as stream:
                stream.truncate(len(content) - len(last))
