"""The YAML document and `.kcpps` files: each is taken, or refused in words that can be shown."""

import contextlib
import json
import re
import tempfile
from pathlib import Path

from fuzz.mutation import words_in
from modelyard.base.problems import InvalidFile
from modelyard.config.load import load_config_text
from modelyard.local.catalog import Catalog, read_catalog
from modelyard.protocols.body import encode_json
from modelyard.protocols.errors import GatewayError
from tests.support.local import Machine
from tests.support.model_files import write_model

_ROOT = Path(__file__).parents[1]


class Documents:
    words = words_in("config")
    seeds = (
        *(file.read_bytes() for file in sorted(_ROOT.glob("examples/*.yaml"))),
        *(
            block
            for page in sorted(_ROOT.glob("docs/**/*.md"))
            for block in re.findall(rb"(?s)```yaml\n(.*?)```", page.read_bytes())
        ),
    )

    def __init__(self, folder, stack):
        self._file = folder / "config.yaml"

    def check(self, data):
        try:
            problems = load_config_text(data, self._file).warnings
        except InvalidFile as invalid:
            problems = invalid.problems
        encode_json([str(problem) for problem in problems])


_KCPPS = [
    {"model_param": "a.gguf", "contextsize": 4096, "gpulayers": -1, "usecuda": ["normal", "0", "mmq"]}
    | {"lora": ["l.gguf"], "tensor_split": [1, 2], "ropeconfig": [0.0, 10000.0], "quantkv": 1, "threads": 4},
    {"model": ["a.gguf"], "mmproj": "p.gguf", "jinja_kwargs": '{"enable_thinking": false}', "genlimit": 9}
    | {"gendefaults": {"temperature": 0.5}, "router_unload_policy": ["text", "config:b"]},
    {"sdmodel": "s.safetensors", "sdvae": "v.safetensors", "sdlora": ["l.safetensors"], "sdquant": 1},
    {"whispermodel": "w.bin", "ttsmodel": "t.gguf", "embeddingsmodel": "e.gguf", "embeddingsmaxctx": 512}
    | {"router_run_separate": True, "router_idle_unload_seconds": 60},
    {"model_param_hash": "ab" * 32, "model_param_filename": "a.gguf", "backend_mode": "llama_sdcpp"},
    {"backend_mode": "vllm", "vllm": {"snapshot": {"path": "m"}, "settings": {"max_model_len": 4096}}},
]


class KcppsFiles:
    words = words_in("kcpps", "local/engines")
    seeds = tuple(json.dumps(each, indent=1).encode() for each in _KCPPS)

    def __init__(self, folder, stack):
        self._config = load_config_text(json.dumps(Machine(folder).document()), models_dir=folder)
        for name in set(re.findall(r"\w+\.(?:gguf|safetensors|bin)", str(_KCPPS))):
            write_model(folder / name)
        self._file = folder / "a.kcpps"

    def check(self, data):
        self._file.write_bytes(data)
        for family in ("kobold", "llama_sdcpp"):
            catalog = read_catalog(self._config, family, Catalog(), is_new_config=True)
            assert "a" in catalog.entries or catalog.problems
            encode_json([*catalog.names, *map(str, catalog.problems)])
            encode_json([entry.card.context_window for entry in catalog.entries.values()])
            for entry in catalog.entries.values():
                self._prepare(entry)

    def _prepare(self, entry):
        for part in entry.processes:
            with contextlib.suppress(GatewayError), tempfile.TemporaryDirectory() as scratch:
                part.estimate()
                part.prepare(1, Path(scratch), None)  # builds the command, and does not run it
