"""The `vllm` object of a config whose `backend_mode` is `vllm`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from modelyard.base.problems import did_you_mean
from modelyard.kcpps.assets import local_path
from modelyard.kcpps.values import BadValue, Values

Purpose = Literal["text", "embeddings", "transcription"]

_TASKS: dict[str, Purpose] = {
    **dict.fromkeys(("generate", "generation", "text", "chat", "generative_scoring", "multimodal"), "text"),
    **dict.fromkeys(("embed", "embedding", "embeddings", "classify", "classification"), "embeddings"),
    **dict.fromkeys(("score", "scoring", "reward", "rerank", "pooling"), "embeddings"),
    **dict.fromkeys(("speech", "transcription", "translation", "realtime"), "transcription"),
}
_KEYS = (
    *("snapshot", "runner", "task", "served_names", "static_adapters", "settings", "serve_args"),
    *("trust_remote_code", "external_tool_servers"),
)
_SETTINGS = {
    "dtype": Values.text,
    "max_model_length": Values.positive,
    "gpu_memory_utilization": Values.number,
    "tensor_parallel_size": Values.positive,
    "pipeline_parallel_size": Values.positive,
    "data_parallel_size": Values.positive,
    "max_number_sequences": Values.positive,
    "enable_chunked_prefill": Values.flag,
}


@dataclass(frozen=True)
class VllmBlock:
    snapshot: Path
    task: str
    served_names: tuple[str, ...]
    adapters: Mapping[str, Path]
    digests: Mapping[Path, str]  # of the folders that have a `tree_digest`
    settings: Mapping[str, Any]  # only those that are set
    serve_args: tuple[str, ...] = field(repr=False)
    trust_remote_code: bool
    tool_servers: tuple[str, ...]

    @property
    def purpose(self) -> Purpose:
        return _TASKS[self.task]


def read_vllm_block(values: Values, folder: Path) -> VllmBlock:
    block = _with_known_keys(values.mapping("vllm"), _KEYS)
    snapshot = Values(block.mapping("snapshot")).text("path")
    if snapshot is None:
        raise BadValue("vllm", 'needs the model\'s folder, as in "vllm": {"snapshot": {"path": "FOLDER"}}')
    chosen = (
        block.choice("task", ("auto", *_TASKS)),
        block.choice("runner", ("auto", "generate", "pooling", "transcription")),
    )
    return VllmBlock(
        snapshot=local_path(snapshot, folder),
        task=next((name for name in chosen if name in _TASKS), "generate"),
        served_names=tuple(block.texts("served_names")),
        adapters=dict(_adapter(entry, folder) for entry in block.items_of("static_adapters")),
        digests={
            local_path(tree.text("path") or "", folder): digest.lower().removeprefix("sha256:")
            for tree in map(Values, (block.mapping("snapshot"), *block.items_of("static_adapters")))
            if (digest := tree.text("tree_digest"))
        },
        settings=_settings(_with_known_keys(block.mapping("settings"), tuple(_SETTINGS))),
        serve_args=tuple(block.texts("serve_args")),
        trust_remote_code=bool(block.flag("trust_remote_code")),
        tool_servers=tuple(block.texts("external_tool_servers")),
    )


def _with_known_keys(members: dict[str, Any], known: tuple[str, ...]) -> Values:
    for key in members:
        if key not in known:
            hint = did_you_mean(key, known, f"Its keys are {', '.join(known)}")
            raise BadValue(key, f"is not a key of this vllm object. {hint}")
    return Values(members)


def _settings(values: Values) -> dict[str, Any]:
    settings = {key: value for key, read in _SETTINGS.items() if (value := read(values, key)) is not None}
    share = values.number("gpu_memory_utilization")
    if share is not None and not 0 <= share <= 1:
        raise BadValue("gpu_memory_utilization", "must be between 0 and 1")
    if share == 0:
        del settings["gpu_memory_utilization"]
    return settings


def _adapter(entry: object, folder: Path) -> tuple[str, Path]:
    adapter = Values(entry if isinstance(entry, dict) else {})
    name, path = adapter.text("name"), adapter.text("path")
    if name is None or path is None:
        raise BadValue("static_adapters", 'must be a list of objects with a "name" and a "path"')
    return name, local_path(path, folder)
