"""Writes a GGUF block by block."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from modelyard.base.files import replacing
from modelyard.base.progress import Progress
from modelyard.local.weights.convert.source import Floats, SourceModel, Unconvertible
from modelyard.local.weights.disk import require_space

QUANTS = ("Q8_0", "Q4_0", "F16", "BF16", "F32")

# llama.cpp adds these to activations, which it can do only with 32-bit floats.
_KEPT_EXACT = ("position_embd.weight", "token_types.weight")
_VOCABULARY_MATRICES = ("token_embd.weight", "output.weight")


@dataclass(frozen=True)
class PlannedTensor:
    name: str
    shape: tuple[int, ...]
    blocks: Iterable[Floats]


def start_gguf(source: SourceModel, architecture: gguf.MODEL_ARCH) -> gguf.GGUFWriter:
    """A writer with the sizes that every architecture has."""
    writer = gguf.GGUFWriter(None, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_block_count(source.config["num_hidden_layers"])
    writer.add_context_length(source.config["max_position_embeddings"])
    writer.add_embedding_length(source.config["hidden_size"])
    writer.add_feed_forward_length(source.config["intermediate_size"])
    writer.add_head_count(source.config["num_attention_heads"])
    return writer


def tensor_namer(source: SourceModel, architecture: gguf.MODEL_ARCH) -> Callable[[str], str]:
    names = gguf.get_tensor_name_map(architecture, source.config["num_hidden_layers"])

    def gguf_name(name: str) -> str:
        if renamed := names.get_name(name, try_suffixes=(".weight", ".bias")):
            return renamed
        raise Unconvertible(f"it has an unknown tensor, {name}")

    return gguf_name


def write_gguf(
    writer: gguf.GGUFWriter, tensors: list[PlannedTensor], quant: str, target: Path, progress: Progress
) -> None:
    writer.add_file_type(gguf.LlamaFileType["ALL_F32" if quant == "F32" else f"MOSTLY_{quant}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    kinds, total = [_storage(tensor, Type[quant]) for tensor in tensors], 0
    for tensor, kind in zip(tensors, kinds, strict=True):
        size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kind))
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), size, kind)
        total += size
    require_space(target.parent, total, target.name, "MODELYARD_HOME")
    with replacing(target) as partial:
        try:
            writer.write_header_to_file(partial)
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            assert writer.fout is not None
            file, done = writer.fout[0], 0
            for tensor, kind in zip(tensors, kinds, strict=True):
                writer.write_padding(file, file.tell())
                for block in tensor.blocks:
                    done += file.write(gguf.quantize(block, kind).tobytes())
                    progress(f"Converting to {quant}", done, total)
            writer.write_padding(file, file.tell())
        finally:
            writer.close()


def _storage(tensor: PlannedTensor, wanted: Type) -> Type:
    if len(tensor.shape) == 1 or tensor.name in _KEPT_EXACT:
        return Type.F32
    if tensor.shape[-1] % gguf.GGML_QUANT_SIZES[wanted][0]:
        return Type.F16
    return Type.Q8_0 if wanted == Type.Q4_0 and tensor.name in _VOCABULARY_MATRICES else wanted
