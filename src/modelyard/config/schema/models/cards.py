"""`routing.modelCards`: what routing knows of a model."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PositiveInt

from modelyard.config.schema.section import LowerCase, Name, Section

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
    description: str = ""


class Modalities(Section):
    input: tuple[Annotated[str, LowerCase], ...] | None = None
    output: tuple[Annotated[str, LowerCase], ...] | None = None


class ModelCard(Section):
    """For a catalog model, each field that is set overrides the built-in card."""

    name: Name
    description: str = ""
    context_window_size: PositiveInt | None = None
    max_output_tokens: PositiveInt | None = None
    capabilities: tuple[str, ...] | None = None
    tags: tuple[str, ...] = ()
    param_size: Annotated[str, AfterValidator(_is_a_size)] | None = None
    modality: Annotated[Literal["text", "ar", "image", "diffusion", "omni"], LowerCase] | None = None
    modalities: Modalities | None = None
    loras: tuple[Lora, ...] = ()
    truncate_inputs: bool = Field(
        default=False, description="Embed the start of a text that is too long, instead of refusing it."
    )

    # For people to read; routing does not use them.
    display_name: str | None = None
    publisher: str | None = None
    presentation: Any = None
    distribution: Any = None
    family: str | None = None
    revision: str | None = None
    released_at: str | None = None
    knowledge_cutoff: str | None = None
    lifecycle: str | None = None
