"""`routing.modelCards`: what routing knows of a model."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, PositiveInt

from modelyard.config.schema.section import LowerCase, Name, NoEffect, Section

_SIZE = re.compile(r"[~≈]?\s*(?:(\d{1,3})\s*x\s*)?(\d{1,9}(?:\.\d{1,9})?)\s*([MBT]?)\b", re.IGNORECASE)
_BILLIONS_PER = {"M": 0.001, "B": 1, "": 1, "T": 1000}


def billions_of_parameters(size: str) -> float:
    match = _SIZE.match(size.strip())
    if match is None:
        raise ValueError(f'"{size}" is not a size. Write one such as 350M, 7B or 8x7B')
    return int(match[1] or 1) * float(match[2]) * _BILLIONS_PER[match[3].upper()]


def _is_a_size(size: str) -> str:
    billions_of_parameters(size)
    return size


class Lora(Section):
    name: Name
    """The adapter's name at the backend. A request or a decision's `lora_name` can ask for it, and goes to
    the base model's backends."""
    description: str = ""
    """A note for people who read the config."""


class Modalities(Section):
    input: tuple[Annotated[str, LowerCase], ...] | None = None
    """What the model accepts, from `text`, `image`, `audio`, `video` and `file`."""
    output: tuple[Annotated[str, LowerCase], ...] | None = None
    """What the model produces, from `text`, `image`, `audio`, `video` and `file`."""


class ModelCard(Section):
    """For a catalog model, each field that is set overrides the built-in card."""

    name: Name
    """The model that the card describes: a provider model's name, a `.kcpps` ID, or the catalog ID of a
    catalog model."""
    description: str = ""
    """What the model is good at. The `router_dc`, `hybrid` and `prompt` selectors read it."""
    context_window_size: PositiveInt | None = None
    """The context window in tokens. Routing drops the model for a request that does not fit. Default: the
    catalog's, or a local model's own."""
    max_output_tokens: PositiveInt | None = None
    """The longest answer in tokens. A request's larger cap is lowered to it."""
    capabilities: tuple[str, ...] | None = None
    """What the model can do. Once it lists a recognised name, it gets only the tasks listed: `image_input`
    (or `vision`), `audio_input`, `video_input`, `file_input`, their `_output` forms and `image_generation`.
    `text`, `tools`, `reasoning`, `streaming` and `structured_json` are recognised features; any other word is
    a label."""
    tags: tuple[str, ...] = ()
    """Labels, such as `coding`, that the `router_dc` selector reads with the description."""
    param_size: Annotated[str, AfterValidator(_is_a_size)] | None = None
    """The number of parameters, such as `350M`, `7B` or `8x7B`. It says which model is stronger when a
    conversation or the `confidence` looper escalates."""
    modality: Annotated[
        Annotated[Literal["text", "ar", "image", "diffusion", "omni"], LowerCase] | None,
        NoEffect("Use capabilities or modalities."),
    ] = None
    """Has no effect, and gives a warning. Use `capabilities` or `modalities`."""
    modalities: Modalities | None = None
    """The kinds of input and output. They declare the model's tasks when `capabilities` is unset."""
    loras: tuple[Lora, ...] = ()
    """The LoRA adapters that the model's backends serve."""
    truncate_inputs: bool = False
    """Embed the start of a text that is too long, instead of refusing it with 400."""

    display_name: str | None = None
    """A readable name for the model. For reference only."""
    publisher: str | None = None
    """Who made the model. For reference only."""
    presentation: Any = None
    """How other tools display the model. For reference only."""
    distribution: Any = None
    """How the model is distributed and licensed. For reference only."""
    family: str | None = None
    """The series that the model belongs to. For reference only."""
    revision: str | None = None
    """The model's version. For reference only."""
    released_at: str | None = None
    """The model's release date. For reference only."""
    knowledge_cutoff: str | None = None
    """The date at which the model's training data ends. For reference only."""
    lifecycle: str | None = None
    """Whether the model is current or retired. For reference only."""
