"""What people bring from LiteLLM, llama-swap and Ollama: it is carried over, or refused in words."""

import json
from pathlib import Path

import msgspec

from fuzz.files import KcppsFiles
from fuzz.mutation import words_in
from modelyard.base.problems import UserError
from modelyard.config.importing.conversion import check_result, convert_file
from modelyard.config.yaml.reading import read_yaml
from modelyard.local.catalog import Catalog, read_catalog
from modelyard.local.modelfile import modelfile_parameters, modelfile_values
from modelyard.local.variants import derive_config
from modelyard.protocols.body import encode_json
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.model_field import read_as
from modelyard.protocols.ollama.management import CreateRequest
from modelyard.server.routes import ROUTES

_SAMPLES = Path(__file__).parents[1] / "tests/config/importing"
_DEPLOYMENT = {"model": "openai/a", "api_key": "k", "rpm": 6, "tpm": 900, "timeout": 5, "num_retries": 2}
_DEPLOYMENT |= {"input_cost_per_token": 1e-6, "temperature": 0.5, "extra_headers": {"x-a": "b"}, "order": 1}
_LITELLM = {
    "include": ["other.yaml"],
    "model_list": [
        {"model_name": "a", "litellm_params": _DEPLOYMENT, "model_info": {"max_input_tokens": 9000}},
        {"model_name": "a", "litellm_params": {"model": "azure/b", "litellm_credential_name": "c"}},
        {"model_name": "b", "litellm_params": {"model": "bedrock/b", "aws_region_name": "us-east-1"}},
    ],
    "credential_list": [{"credential_name": "c", "credential_values": {"api_base": "http://127.0.0.1:1"}}],
    "router_settings": {"routing_strategy": "least-busy", "cooldown_time": 5, "fallbacks": [{"a": ["b"]}]},
    "litellm_settings": {"request_timeout": 9, "callbacks": ["otel"], "default_fallbacks": ["b"]},
    "environment_variables": {"A": "b"},
}
_COMMAND = {"cmd": "llama-server -m a.gguf -c 4096 --port ${PORT}", "env": ["A=b"], "checkEndpoint": "/up"}
_LLAMA_SWAP = {
    "models": {"a": _COMMAND | {"concurrencyLimit": 2}, "b": _COMMAND | {"proxy": "http://127.0.0.1:9"}},
    "matrix": {"vars": {"x": "a"}, "sets": {"one": "x & b", "two": "(x | b) & +one"}},
    "selectors": {"either": {"strategy": "pin", "targets": ["a", "b"]}},
}


class LiteLLMFiles:
    words = words_in("config/importing/litellm")
    seeds = (
        (_SAMPLES / "litellm_on_mocks.yaml").read_bytes().replace(b"MOCK", b"http://127.0.0.1:1"),
        json.dumps(_LITELLM, indent=1).encode(),
    )

    def __init__(self, folder, stack):
        self._file = folder / "theirs.yaml"
        (folder / "other.yaml").write_text("general_settings: {master_key: sk-a-key-for-fuzzing}")

    def check(self, data):
        self._file.write_bytes(data)
        try:
            converted = convert_file(self._file)
        except UserError as error:
            encode_json(str(error))
            return
        read_yaml(converted.text.encode(), None, [])  # whatever it lacks, it is YAML
        encode_json([*map(str, (*converted.losses, *check_result(converted.text, None)[1]))])


class LlamaSwapFiles(LiteLLMFiles):
    words = words_in("config/importing/llama_swap")
    seeds = ((_SAMPLES / "llama_swap.yaml").read_bytes(), json.dumps(_LLAMA_SWAP, indent=1).encode())


_PARAMETERS = {"num_ctx": 2048, "num_gpu": 0, "num_thread": 2, "num_predict": 9, "stop": ["x"], "seed": 1}
_PARAMETERS |= {"temperature": 0.5, "top_k": 4, "repeat_penalty": 1.1, "mirostat": 1}


class Modelfiles(KcppsFiles):
    """Ollama's client parses the file, and sends this. A model that is made from it can be served."""

    words = words_in("protocols/ollama")
    seeds = (json.dumps({"model": "b", "from": "a", "system": "Hi", "parameters": _PARAMETERS}).encode(),)

    def __init__(self, folder, stack):
        super().__init__(folder, stack)
        self._file.write_bytes(KcppsFiles.seeds[0])
        self._base, self._made = self._entries()["a"].config, folder / "b.kcpps"

    def check(self, data):
        dialect = ROUTES.find("/api/create")[0]["POST"].dialect
        try:
            request = read_as(CreateRequest, dialect.read_call("POST", "/api/create", {}, data))
            request.check()
            changes = modelfile_values(request.system, request.parameters)
        except (GatewayError, msgspec.ValidationError):
            return
        self._made.unlink(missing_ok=True)
        derive_config(self._base, "b", changes, None)
        made = self._entries()["b"]
        assert changes.items() <= made.config.raw.items()
        encode_json(modelfile_parameters(made.card.context_window, made.config.gendefaults))
        self._prepare(made)

    def _entries(self):
        return read_catalog(self._config, "llama_sdcpp", Catalog(), is_new_config=True).entries
