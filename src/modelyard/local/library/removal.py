"""Removes a local model: its `.kcpps`, and the downloads that only it used. Blocks."""

from dataclasses import dataclass
from pathlib import Path

from modelyard.base.problems import UserError
from modelyard.config.schema.document import Document
from modelyard.local.assets.unused import Unused, freed_by_removing
from modelyard.local.library.listing import LibraryEntry


@dataclass(frozen=True)
class Removal:
    config_file: Path
    downloads: tuple[Unused, ...] = ()
    note: str | None = None  # why its downloads stay

    @property
    def sizes(self) -> dict[Path, int]:
        return {file: size for each in self.downloads for file, size in each.sizes.items()}

    def carry_out(self) -> int:
        """Returns the bytes freed. The config goes first, so that a failure leaves no model half there."""
        self.config_file.unlink(missing_ok=True)
        return sum(sum(each.sizes.values()) for each in self.downloads if each.delete())


def plan_removal(document: Document, model: LibraryEntry, *, keeps_weights: bool = False) -> Removal:
    """Changes nothing."""
    if model.file is None:
        section = "providers.models" if model.kind == "hosted" else model.source
        raise UserError(f'"{model.id}" has no .kcpps. Remove it from {section} in the config.')
    if keeps_weights:
        return Removal(model.file)
    try:
        return Removal(model.file, tuple(freed_by_removing(model.file, document)))
    except UserError as error:
        return Removal(model.file, note=f"Its downloads stay until `modelyard prune --delete`. {error}")
