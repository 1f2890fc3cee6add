"""One `.kcpps` file, read and checked."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from modelyard.base.problems import Problem
from modelyard.base.task import Task
from modelyard.kcpps.assets import Asset, without_url_secrets
from modelyard.kcpps.legacy import RENAMED
from modelyard.kcpps.portable import Bundle
from modelyard.kcpps.unload_policy import LANES, Family, Lane, UnloadPolicy
from modelyard.kcpps.values import Values, is_unset
from modelyard.kcpps.vllm import VllmBlock

SYSTEM_PROMPT_KEY = "router_system_prompt"
Capability = Literal["text", "multimodal", "embeddings", "image", "voice", "music"]

# The keys that give a config each task. The first one that is set names the task's model.
MODEL_KEYS: dict[Task, tuple[str, ...]] = {
    "text": ("model_param", "model"),
    "embeddings": ("embeddingsmodel",),
    "image": ("sdmodel", "sddiffusionmodel"),
    "transcription": ("whispermodel", "transcribemodel"),
    "speech": ("ttsmodel", "talkermodel"),
    "music": ("musicdiffusion", "musicllm", "musicembeddings", "musicvae"),
}
LANE_OF: dict[Task, Lane] = {
    "text": "text",
    "embeddings": "embeddings",
    "image": "image",
    "transcription": "voice",
    "speech": "voice",
    "music": "music",
}

# How the asset keys of each task begin.
ASSET_PREFIXES: dict[Task, tuple[str, ...]] = {
    "text": ("model", "mmproj", "draftmodel", "lora", "jinjatemplate"),
    "embeddings": ("embeddings",),
    "image": ("sd",),
    "transcription": ("whisper", "transcribe"),
    "speech": ("tts", "talker", "code2wav"),
    "music": ("music",),
}

DERIVED_KEY = "router_derived_from"  # marks a copy that a client made

# These are applied to each request, and not to the engine.
_REQUEST_KEYS = (
    "jinja_kwargs",
    "jinjathink",
    "router_jinja_kwargs_precedence",
    SYSTEM_PROMPT_KEY,
    DERIVED_KEY,
)
_SECRET_KEY = re.compile(r"passw|secret|(key|_token)$|^(hordeconfig|mcp_servers|onready|serve_args)$", re.I)


@dataclass(frozen=True, eq=False)
class Kcpps:
    """Compared by identity: an edited file is a new object."""

    id: str
    file: Path
    mtime: float
    raw: Mapping[str, Any] = field(repr=False)  # as saved, secrets included: list `public_values` instead
    values: Values = field(repr=False)  # the same, under today's key names
    assets: Mapping[str, tuple[Asset, ...]] = field(repr=False)  # only the keys that are set
    backend_mode: Family | None
    unload_policy: UnloadPolicy
    run_separate: bool  # `router_run_separate`
    run_embed_separate: bool
    idle_unload_seconds: int | None  # None if the file does not say; 0 is never
    jinja_kwargs: Mapping[str, Any] = field(repr=False)  # with `jinjathink`, and without nulls
    jinja_precedence: Literal["config", "client"]
    gendefaults: Mapping[str, Any] = field(repr=False)
    vllm: VllmBlock | None
    system_prompt: str = field(default="", repr=False)  # for a chat that has none
    warnings: tuple[Problem, ...] = ()
    bundles: tuple[Bundle, ...] = field(default=(), repr=False)  # the assets that it names by hash
    # The portable original, if hashes were replaced by paths.
    portable: "Kcpps | None" = field(default=None, repr=False)

    @property
    def as_saved(self) -> "Kcpps":
        return self.portable or self

    def asset(self, *keys: str) -> Asset | None:
        """The first file under the first of these keys that is set."""
        return next((self.assets[key][0] for key in keys if key in self.assets), None)

    @cached_property
    def used_assets(self) -> Mapping[str, tuple[Asset, ...]]:
        """`assets`, without a legacy key whose replacement is also set."""
        return {key: found for key, found in self.assets.items() if RENAMED.get(key) not in self.assets}

    @property
    def used_bundles(self) -> list[Bundle]:
        return [each for each in self.bundles if each.folder or each.key in self.used_assets]

    def model_for(self, task: Task) -> Asset | None:
        """The task's model file. None for a vLLM config, whose model is `vllm.snapshot`."""
        return None if self.vllm else self.asset(*MODEL_KEYS[task])

    @cached_property
    def tasks(self) -> frozenset[Task]:
        if self.vllm:
            return frozenset({self.vllm.purpose})
        return frozenset(task for task in MODEL_KEYS if self.model_for(task))

    @cached_property
    def lanes(self) -> frozenset[Lane]:
        return frozenset(LANE_OF[task] for task in self.tasks)

    @cached_property
    def capabilities(self) -> tuple[Capability, ...]:
        sees = self.vllm.task == "multimodal" if self.vllm else "mmproj" in self.assets
        lanes = tuple(lane for lane in LANES if lane in self.lanes)
        return (*lanes, "multimodal") if sees and "text" in lanes else lanes

    @cached_property
    def image_id(self) -> str | None:
        model = self.model_for("image")
        return None if model is None else f"{self.id}-{model.name.rpartition('.')[0] or model.name}"

    @property
    def extra_ids(self) -> tuple[str, ...]:
        """vLLM's served names and adapters. `Listing.extra_ids` has those that no other config claims."""
        return (*self.vllm.served_names, *self.vllm.adapters) if self.vllm else ()

    @property
    def is_listed_as_text(self) -> bool:
        """Whether `/v1/models` lists it."""
        return "text" in self.tasks or self.vllm is not None

    def is_listed_as_image(self, family: Family, *, is_loaded: bool) -> bool:
        """KoboldCpp cannot load only the image model of a combined config, so that is listed only while
        loaded.
        """
        return self.image_id is not None and (is_loaded or family != "kobold" or "text" not in self.tasks)

    @cached_property
    def context_size(self) -> int | None:
        """The configured context size. None leaves it to the engine or the model's header."""
        return (
            self.vllm.settings.get("max_model_length") if self.vllm else self.values.positive("contextsize")
        )

    @property
    def flash_attention(self) -> bool | None:
        is_off = self.values.flag("noflashattention")
        return None if is_off is None else not is_off

    @cached_property
    def runtime_key(self) -> str:
        """Equal for configs that can share a process, as only Jinja values or system prompts differ."""
        settings = {key: value for key, value in self.raw.items() if key not in _REQUEST_KEYS}
        identity = [str(self.file.parent), settings, sorted(self.jinja_kwargs)]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()

    def public_values(self) -> dict[str, Any]:
        """The file's values, safe to show."""
        return {key: _public(key, value) for key, value in self.as_saved.raw.items()}


def _public(key: str, value: Any) -> Any:
    if _SECRET_KEY.search(key) and not is_unset(value):
        return "<hidden>"
    if isinstance(value, dict):
        return {name: _public(name, member) for name, member in value.items()}
    if isinstance(value, list):
        return [_public(key, item) for item in value]
    return without_url_secrets(value) if isinstance(value, str) else value
