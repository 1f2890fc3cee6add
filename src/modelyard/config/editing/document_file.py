"""A document on disk: reading it, proposing a change, and writing that. Everything here blocks."""

import contextlib
import hashlib
import hmac
import os
import secrets
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from filelock import FileLock

from modelyard.base.files import replacing, write_atomically
from modelyard.base.folders import saved_document, state_folder
from modelyard.base.problems import InvalidFile, Problem, UserError
from modelyard.config.compat.wrappers import config_map_entries, inside_helm_values
from modelyard.config.editing.hiding import hide_text, scrub, secrets_in
from modelyard.config.editing.history import History
from modelyard.config.editing.spans import Unreadable, parse
from modelyard.config.editing.whole_text import WholeText
from modelyard.config.load import load_config_text, read_file
from modelyard.config.stored_keys import ProviderKey, read_keys, write_keys

_BOM = "\ufeff"
_FIRST_TEXT = """\
# Written by modelyard, and read whenever no --config is given.
# Relative paths start at the folder that modelyard is run in.
version: v0.3
"""
# A plain digest would let a weak key in the file be guessed from the revision and the rest of the text.
_SALT = secrets.token_bytes(16)


class ChangedMeanwhile(UserError):
    def __init__(self) -> None:
        super().__init__("The config file has changed since this edit began. Review the edit again.")


@dataclass(frozen=True)
class DocumentText:
    content: bytes

    @property
    def revision(self) -> str:
        return hmac.new(_SALT, self.content, hashlib.sha256).hexdigest()[:24]

    @property
    def text(self) -> str:
        try:
            return self.content.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise UserError("The file is not UTF-8. Save it as UTF-8 to edit it here.") from None

    @property
    def legible(self) -> str:
        """As `text`, with an escape for each byte that is not UTF-8."""
        return self.content.decode("utf-8-sig", "backslashreplace")

    @property
    def tree(self) -> dict[str, Any]:
        tree, *others = _unwrapped_trees(self.text)
        if others or not isinstance(tree, dict):
            raise UserError("The file is not one YAML mapping. `modelyard config validate` says more.")
        return tree

    def editable(self, served: "DocumentText", salt: bytes | None) -> WholeText:
        """Refuses a wrapped document, whose secrets would be missed.

        A slip may have parted a secret from its name, so those of the text that is served are hidden too.
        """
        with contextlib.suppress(Unreadable):
            _unwrapped_trees(self.legible)
        return WholeText(self.legible, salt or _SALT, secrets_in(served.legible))


UNSAVED = DocumentText(_FIRST_TEXT.encode())


@dataclass(frozen=True)
class Proposal:
    summary: str
    before: DocumentText
    text: str
    new_keys: dict[str, ProviderKey] = field(default_factory=dict)

    def diff(self, other_secrets: frozenset[str] = frozenset()) -> str:
        """A unified diff. It compares the real lines, and shows them with secrets hidden."""
        texts = self.before.legible, self.text
        hidden = other_secrets.union(*map(secrets_in, texts))
        old, new = (text.split("\n") for text in texts)
        shown_old, shown_new = (hide_text(text, hidden).split("\n") for text in texts)
        lines = []
        for group in SequenceMatcher(None, old, new).get_grouped_opcodes():
            (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
            lines.append(
                f"@@ -{old_start + 1},{old_end - old_start} +{new_start + 1},{new_end - new_start} @@"
            )
            for kind, old_start, old_end, new_start, new_end in group:
                lines += ["-" + line for line in shown_old[old_start:old_end] if kind != "equal"]
                lines += [(" " if kind == "equal" else "+") + line for line in shown_new[new_start:new_end]]
        return "\n".join(line.rstrip("\r") for line in lines)


class DocumentFile:
    def __init__(self, file: Path, *, may_be_missing: bool = False) -> None:
        self.file = file
        self.history = History(file)
        self._may_be_missing = may_be_missing or file == saved_document()

    def read(self) -> DocumentText:
        if self._may_be_missing and not self.file.exists():
            return UNSAVED if self.file == saved_document() else DocumentText(b"")
        return DocumentText(read_file(self.file))

    @property
    def is_writable(self) -> bool:
        target = self.file.resolve()
        if not target.exists():
            return self._may_be_missing
        # Root may write to anything, but a file marked read-only was meant to stay as it is.
        is_marked_writable = target.stat().st_mode & 0o222
        return bool(is_marked_writable) and os.access(target, os.W_OK) and os.access(target.parent, os.W_OK)

    def problems(self, proposal: Proposal) -> list[Problem]:
        """For a command, which has no running gateway to try the text on."""
        try:
            problems = load_config_text(proposal.text, self.file, new_keys=proposal.new_keys).warnings
        except InvalidFile as invalid:
            problems = invalid.problems
        return [replace(each, message=scrub(each.message, proposal.text), file=None) for each in problems]

    def save(self, proposal: Proposal) -> Callable[[], None]:
        """Writes the keys, the history and the text, or none of them. Returns what takes all three back."""
        before = proposal.before
        with _lock(), contextlib.ExitStack() as undoing:
            stored = read_keys() if proposal.new_keys else {}
            is_name_taken = any(stored.get(name, key) != key for name, key in proposal.new_keys.items())
            if is_name_taken or self.read() != before:
                raise ChangedMeanwhile
            if added := proposal.new_keys.keys() - stored.keys():
                write_keys(stored | proposal.new_keys)
                undoing.callback(lambda: write_keys({k: v for k, v in read_keys().items() if k not in added}))
            bom = _BOM if before.content.startswith(_BOM.encode()) else ""
            if (content := (bom + proposal.text).encode()) != before.content:
                undoing.callback(self.history.drop, self.history.keep(before.legible, proposal.summary))
                old = before.content if self.file.exists() else None
                self._write(content)
                undoing.callback(self._put_back, old, content)
            steps = undoing.pop_all()

        def undo() -> None:
            with _lock():
                steps.close()

        return undo

    def _put_back(self, old: bytes | None, written: bytes) -> None:
        if self.read().content != written:
            return  # someone has changed it since
        if old is None:
            self.file.unlink()
        else:
            self._write(old)

    def _write(self, content: bytes) -> None:
        target = self.file.resolve()
        with replacing(target) as partial:
            write_atomically(partial, content, private=True)
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, partial)
                # Only root may change a file's owner, and Windows has no chown.
                with contextlib.suppress(PermissionError, AttributeError, LookupError):
                    shutil.chown(partial, target.stat().st_uid, target.stat().st_gid)


def _unwrapped_trees(text: str) -> list[Any]:
    trees = [root.value for root in parse(text)] or [{}]
    if config_map_entries(trees) or (
        isinstance(trees[0], dict) and inside_helm_values(trees[0]) is not trees[0]
    ):
        raise UserError("The file is a ConfigMap or Helm values, so Kubernetes owns it. Change it there.")
    return trees


def _lock() -> FileLock:
    """Another gateway may have the same home."""
    return FileLock(state_folder() / "editing.lock")
