"""The two embedding models that the built-in classifiers were fitted for."""

from dataclasses import dataclass

from modelyard.classifiers.calibration import BUILT_IN, MULTILINGUAL_SCALE, Scale
from modelyard.config.schema.services.model_catalog import ModelChoice


@dataclass(frozen=True)
class BuiltInModel:
    source: ModelChoice
    scale: Scale
    languages: frozenset[str]
    head_suffix: str = ""  # in the names of its heads' files
    weights: tuple[str, ...] = ("onnx/model_quantized.onnx",)


ENGLISH = BuiltInModel(
    ModelChoice("Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"),
    BUILT_IN,
    frozenset(["en"]),
)
MULTILINGUAL = BuiltInModel(
    ModelChoice(
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    ),
    MULTILINGUAL_SCALE,
    # The languages that its model card lists.
    frozenset(
        """ar bg ca cs da de el en es et fa fi fr gl gu he hi hr hu hy id it ja ka ko ku lt lv mk mn mr ms my
        nl no pl pt ro ru sk sl sq sr sv th tr uk ur vi zh""".split()  # noqa: SIM905
    ),
    ".multilingual",
    ("model.safetensors",),
)
