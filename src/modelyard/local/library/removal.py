"""Removes a local model: its `.kcpps`, and the downloads that only it used. Blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from modelyard.base.problems import UserError
from modelyard.config.schema.document import Document
from modelyard.config.specs import Config
from modelyard.local.assets.unused import Unused, freed_by_removing
from modelyard.local.library.listing import LibraryEntry

# For each download, another machine that needs it. Raises UserError if that cannot be known.
NeededElsewhere = Callable[[Document, Sequence[Unused]], Sequence[str | None]]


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


def check_not_needed(config: Config, local_id: str) -> None:
    """A config that names a missing model is refused, so the gateway would not start again."""
    if config.document.cluster.role == "master":  # where any name may be a node's
        return
    backends = (each for model in config.models.values() for each in model.backends)
    if (
        (local_id in config.named_models and local_id not in config.models)
        or local_id in config.local_cards
        or any(not each.origin and each.model == local_id for each in backends)
    ):
        raise UserError(
            f'The config names "{local_id}", and could not be loaded without it. '
            "Take it out of the config first."
        )


def plan_removal(
    config: Config, model: LibraryEntry, needed_elsewhere: NeededElsewhere, *, keeps_weights: bool = False
) -> Removal:
    """Changes nothing."""
    if model.file is None:
        section = "providers.models" if model.kind == "hosted" else model.source
        raise UserError(f'"{model.id}" has no .kcpps. Remove it from {section} in the config.')
    check_not_needed(config, model.id)
    if keeps_weights:
        return Removal(model.file)
    try:
        downloads = freed_by_removing(model.file, config.document)
        node = next(filter(None, needed_elsewhere(config.document, downloads)), None)
    except UserError as error:
        return Removal(model.file, note=f"Its downloads stay until `modelyard prune --delete`. {error}")
    if node:
        return Removal(model.file, note=f'Its downloads stay, since the node "{node}" has yet to fetch them.')
    return Removal(model.file, tuple(downloads))
