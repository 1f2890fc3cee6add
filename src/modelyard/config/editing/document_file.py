"""A document on disk: reading it, proposing a change, and writing that. Everything here blocks."""

import contextlib
import hashlib
import hmac
import os
import secrets
import shutil
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import reduce
from pathlib import Path
from typing import Any

from filelock import FileLock

from modelyard.base.files import replacing, write_atomically
from modelyard.base.folders import saved_document, state_folder
from modelyard.base.problems import InvalidFile, Problem, UserError
from modelyard.config.compat.wrappers import config_map_entries, inside_helm_values
from modelyard.config.editing.hiding import hide_text, scrub
from modelyard.config.editing.history import History
from modelyard.config.editing.spans import Unreadable, parse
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
    def tree(self) -> dict[str, Any]:
        trees = [root.value for root in parse(self.text)] or [{}]
        tree = trees[0]
        if config_map_entries(trees) or (isinstance(tree, dict) and inside_helm_values(tree) is not tree):
            raise UserError("The file is a ConfigMap or Helm values, so Kubernetes owns it. Change it there.")
        if len(trees) > 1 or not isinstance(tree, dict):
            raise UserError("The file is not one YAML mapping. `modelyard config validate` says more.")
        return tree

    def shown(self) -> str:
        """The text with secrets hidden. Refuses a wrapped document, whose secrets would be missed."""
        _ = self.tree
        return hide_text(self.text)


@dataclass(frozen=True)
class Proposal:
    summary: str
    before: DocumentText
    text: str
    new_keys: dict[str, ProviderKey] = field(default_factory=dict)

    def diff(self) -> str:
        """A unified diff. It compares the real lines, and shows them with secrets hidden."""
        old, new = (text.split("\n") for text in (self.before.text, self.text))
        shown_new, texts = hide_text(self.text).split("\n"), [self.text]
        try:
            shown_old = hide_text(self.before.text).split("\n")
            texts.append(self.before.text)
        except Unreadable:  # a broken file can be rolled back, but its secrets cannot be found
            shown_old = ["(not shown: the file is not valid YAML)"] * len(old)
        lines = []
        for group in SequenceMatcher(None, old, new).get_grouped_opcodes():
            (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
            lines.append(
                f"@@ -{old_start + 1},{old_end - old_start} +{new_start + 1},{new_end - new_start} @@"
            )
            for kind, old_start, old_end, new_start, new_end in group:
                lines += ["-" + line for line in shown_old[old_start:old_end] if kind != "equal"]
                lines += [(" " if kind == "equal" else "+") + line for line in shown_new[new_start:new_end]]
        return reduce(scrub, texts, "\n".join(line.rstrip("\r") for line in lines))


class DocumentFile:
    def __init__(self, file: Path, models_dir: Path | None = None) -> None:
        self.file = file
        self.history = History(file)
        self._models_dir = models_dir

    def read(self) -> DocumentText:
        is_unsaved = self.file == saved_document() and not self.file.exists()
        return DocumentText(_FIRST_TEXT.encode() if is_unsaved else read_file(self.file))

    @property
    def is_writable(self) -> bool:
        target = self.file.resolve()
        if not target.exists():
            return self.file == saved_document()
        # Root may write to anything, but a file marked read-only was meant to stay as it is.
        is_marked_writable = target.stat().st_mode & 0o222
        return bool(is_marked_writable) and os.access(target, os.W_OK) and os.access(target.parent, os.W_OK)

    def problems(self, proposal: Proposal) -> list[Problem]:
        try:
            problems = load_config_text(proposal.text, self.file, models_dir=self._models_dir).warnings
        except InvalidFile as invalid:
            problems = invalid.problems
        not_stored_yet = tuple(f'the key "{name}" is not stored' for name in proposal.new_keys)
        return [
            replace(each, message=scrub(each.message, proposal.text), file=None)
            for each in problems
            if not each.message.startswith(not_stored_yet)
        ]

    def save(self, proposal: Proposal) -> None:
        before = proposal.before
        with FileLock(state_folder() / "editing.lock"):  # another gateway may have the same home
            stored = read_keys() if proposal.new_keys else {}
            is_name_taken = any(stored.get(name, key) != key for name, key in proposal.new_keys.items())
            if is_name_taken or self.read() != before:
                raise ChangedMeanwhile
            if proposal.new_keys:
                write_keys(stored | proposal.new_keys)
            bom = _BOM if before.content.startswith(_BOM.encode()) else ""
            with self.history.keeping(before.text, proposal.summary):
                self._write((bom + proposal.text).encode())

    def undo(self, proposal: Proposal) -> None:
        """Does nothing if the file has changed since the proposal was applied."""
        if self.read().text == proposal.text:
            self._write(proposal.before.content)

    def _write(self, content: bytes) -> None:
        target = self.file.resolve()
        with replacing(target) as partial:
            write_atomically(partial, content, private=True)
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, partial)
                # Only root may change a file's owner, and Windows has no chown.
                with contextlib.suppress(PermissionError, AttributeError, LookupError):
                    shutil.chown(partial, target.stat().st_uid, target.stat().st_gid)
