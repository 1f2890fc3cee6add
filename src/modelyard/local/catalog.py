"""A snapshot of the local models: the folder's configs and the config file's declared models, by name."""

import contextlib
import math
import re
import time
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property

from modelyard.base.folders import state_folder
from modelyard.base.problems import InvalidFile, Problem
from modelyard.base.task import Task
from modelyard.config.specs import Card, Config
from modelyard.kcpps.config import MODEL_KEYS, Kcpps
from modelyard.kcpps.discovery import Listing, read_folders
from modelyard.kcpps.unload_policy import Family
from modelyard.kcpps.values import BadValue
from modelyard.local.assets.needs import NeededAsset, with_paths
from modelyard.local.assets.sources import note_config_folder
from modelyard.local.declared import DeclaredSpec
from modelyard.local.engines.engine import Engine
from modelyard.local.engines.model_files import embedding_context
from modelyard.local.engines.table import engine_for
from modelyard.local.machine.memory import model_header
from modelyard.local.process_specs import KcppsSpec, ProcessSpec
from modelyard.local.scheduling.state import Footprint
from modelyard.local.weights.header import GgufHeader
from modelyard.protocols.errors import GatewayError

_TASKS_WITH_A_CONTEXT: tuple[Task, ...] = ("text", "embeddings")
# Lone surrogates, which Python uses for a file name's non-UTF-8 bytes. JSON replies cannot carry them.
_NOT_TEXT = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True, eq=False)
class Entry:
    id: str
    family: str
    specs: Mapping[Task, ProcessSpec]  # the main one first; tasks that share a process have the same spec
    card: Card
    config: Kcpps | None = None  # None for a declared model
    size: int = 0  # bytes of the main model's weights; 0 if unknown
    awaits_header: bool = False

    @property
    def tasks(self) -> frozenset[Task]:
        return self.config.tasks if self.config else frozenset(self.specs)

    @property
    def processes(self) -> list[ProcessSpec]:
        return list(dict.fromkeys(self.specs.values()))

    @property
    def needs(self) -> list[NeededAsset]:
        return [need for spec in self.processes for need in spec.needs]

    def owns(self, footprint: Footprint) -> bool:
        """Whether the process serves this model, even if another profile with the same process started it."""
        return any(spec.footprint.key == footprint.key for spec in self.specs.values())

    def is_described_like(self, other: "Entry | None") -> bool:
        ours = (self.config, self.card, self.tasks)
        return other is not None and ours == (other.config, other.card, other.tasks)

    def name_for(self, task: Task) -> str:
        return (self.config.image_id if self.config and task == "image" else None) or self.id

    def refusal(self, task: Task) -> GatewayError:
        """The error that explains why this model cannot serve the task."""
        if self.config is not None:
            try:
                engine_for(self.config, self.family, task)  # type: ignore[arg-type]
            except GatewayError as error:
                return error
        remedy = f"Choose one that does, or add it to models.declared.{self.id}.tasks."
        return GatewayError(
            400, "unsupported_capability", f'Model "{self.id}" does not serve {task}. {remedy}'
        )


@dataclass(frozen=True)
class Catalog:
    listing: Listing = field(default_factory=Listing)
    entries: Mapping[str, Entry] = field(default_factory=dict)  # by ID, sorted
    problems: tuple[Problem, ...] = ()

    @cached_property
    def names(self) -> Mapping[str, Entry]:
        """IDs, image IDs and vLLM's extra IDs."""
        images = {entry.name_for("image"): entry for entry in reversed(list(self.entries.values()))}
        extras = {
            name: self.entries[config.id]
            for name, config in self.listing.extra_ids.items()
            if config.id in self.entries
        }
        return {**images, **extras, **self.entries}

    @cached_property
    def footprints(self) -> list[Footprint]:
        return [spec.footprint for entry in self.entries.values() for spec in entry.processes]

    @cached_property
    def awaits_headers(self) -> bool:
        return any(entry.awaits_header for entry in self.entries.values())

    @property
    def invalid(self) -> Mapping[str, InvalidFile]:
        return self.listing.invalid


def read_catalog(
    config: Config,
    family: Family,
    previous: Catalog,
    *,
    is_new_config: bool,
    seconds: float = math.inf,
    arrived: Set[NeededAsset] = frozenset(),
) -> Catalog:
    """Returns `previous` if nothing changed. Headers not read within `seconds` are left for later. Blocks."""
    models = config.document.models
    listing = read_folders(models.folders, previous.listing)
    is_unchanged = listing.read == previous.listing.read and listing.problems == previous.listing.problems
    completed = {
        name for name, entry in previous.entries.items() if arrived and not arrived.isdisjoint(entry.needs)
    }
    if is_unchanged and not (is_new_config or completed or previous.awaits_headers):
        return previous
    if listing.configs and models.config_dir.is_dir():
        note_config_folder(state_folder(), models.config_dir)  # so that `rm` and `prune` spare its files
    files = {
        name: file for name, file in listing.configs.items() if not _NOT_TEXT.search(file.image_id or name)
    }
    for name in listing.invalid:  # a typo during an edit keeps the last valid version
        if (old := previous.entries.get(name)) and old.config:
            files[name] = old.config.as_saved
    deadline = time.monotonic() + seconds
    entries = {}
    for name, saved in files.items():
        file = with_paths(saved, config.document)
        old = None if is_new_config else previous.entries.get(name)
        has_time = time.monotonic() < deadline
        if old and old.config is file and name not in completed and not (old.awaits_header and has_time):
            entries[name] = old
        else:
            entries[name] = _entry(file, family, config, has_time)
    for name, declared in models.declared.items():
        spec = DeclaredSpec(name, declared, config.document)
        card = Card(stated_window=declared.context_size).under(config.local_cards.get(name))
        old = None if is_new_config else previous.entries.get(name)
        entries[name] = old or Entry(name, "declared", dict.fromkeys(declared.tasks, spec), card)
    unnamed = (
        Problem(
            "error",
            f"the name of {name!a}, or of its image model, is not UTF-8",
            "Rename it.",
            models.config_dir,
        )
        for name in listing.configs.keys() - files.keys()
    )
    problems = (*listing.problems, *unnamed, *_broken_references(config, files))
    return Catalog(listing, dict(sorted(entries.items())), problems)


def _entry(file: Kcpps, default: Family, config: Config, reads_header: bool) -> Entry:
    family = file.backend_mode or default
    engines: dict[Task, Engine] = {}
    for task in filter(file.tasks.__contains__, MODEL_KEYS):
        try:
            engines[task] = engine_for(file, family, task)
        except GatewayError:
            continue  # a request for the task gets this error
    specs = {
        engine: KcppsSpec(
            file, family, engine, frozenset(t for t in engines if engines[t] is engine), config.document
        )
        for engine in dict.fromkeys(engines.values())
    }
    for spec in specs.values():
        if reads_header or "embeddings" not in spec.tasks:  # the others need no header
            spec.read_files()
    header = context = None
    for task in _TASKS_WITH_A_CONTEXT:
        if task in engines:
            header = model_header(file, task) if reads_header else None
            with contextlib.suppress(BadValue):  # loading the model will report the error
                context = engines[task].context_size(file)
            if header and task == "embeddings":
                context = embedding_context(file.values, header)
            break
    return Entry(
        file.id,
        family,
        {task: specs[engine] for task, engine in engines.items()},
        _card(file, context, header).under(config.local_cards.get(file.id)),
        file,
        header.size if header else 0,
        awaits_header=not reads_header,
    )


def _card(file: Kcpps, context: int | None, header: GgufHeader | None) -> Card:
    capabilities = {"text", "structured_json"} if "text" in file.tasks else set()
    if capabilities and header and "tools" in header.chat_template:
        capabilities.add("tools")
    if "multimodal" in file.capabilities:
        capabilities |= {"image_input", "audio_input"}  # the engine says which its projector reads
    if "image" in file.tasks:
        capabilities.add("image_generation")
    trained = (header.trained_context or None) if header else None
    return Card(
        stated_window=context or trained,
        trained_window=trained,
        max_output_tokens=file.values.positive("genlimit"),
        capabilities=frozenset(capabilities),
        labels=frozenset(file.capabilities) - {"text"},
        billions_of_parameters=header.parameters / 1e9 if header else None,
        loras=tuple(file.vllm.adapters) if file.vllm else (),
    )


def _broken_references(config: Config, files: Mapping[str, Kcpps]) -> Iterator[Problem]:
    models = config.document.models
    mentions = {
        "startup_model": models.startup_models,
        "pinned": models.pinned,
        "overrides": models.overrides,
    }
    for key, names in mentions.items():
        for name in names:
            if name not in files and name not in models.declared:
                remedy = f"Correct the name, or add {name}.kcpps to {models.folder_for_new()}."
                yield Problem(
                    "warning", f'there is no model "{name}"', remedy, config.file, key=f"models.{key}"
                )
    for name in files.keys() & models.declared.keys():
        yield Problem(
            "warning", "is hidden by a declared model of the same name", "Rename one.", files[name].file
        )
