import ollama
import pytest

from tests.support.stand_ins import fake_model, install, write_kcpps

_SECTIONS = {"koboldcpp": "kobold", "llama-server": "llama", "sd-server": "sdcpp", "vllm": "vllm"}


class Machine:
    """Stand-in engines and a folder of configs."""

    def __init__(self, folder, serve):
        self.folder = folder
        self.engines = {program: install(program, folder / "bin") for program in _SECTIONS}
        self._serve = serve

    def add(self, name, key="model_param", behaviour=None, **values):
        file = fake_model(self.folder / "models" / f"{name}.gguf", **behaviour or {})
        write_kcpps(self.folder / "kcpps", name, **{key: file, **values})

    def serve(self, mode, **sections):
        binaries = {_SECTIONS[name]: {"binary_path": str(each.path)} for name, each in self.engines.items()}
        return self._serve({"backend": {"mode": mode}, **binaries, **sections})

    def requests(self, program, path=""):
        return [each for each in self.engines[program].requests if each["path"].startswith(path)]

    @property
    def starts(self):
        return [start["model"] for engine in self.engines.values() for start in engine.starts]


@pytest.fixture
def machine(tmp_path, serve):
    return Machine(tmp_path, serve)


@pytest.fixture
def ollama_client(cleanup):
    def connect(gateway, **options):
        client = ollama.AsyncClient(gateway.url, trust_env=False, verify=False, **options)
        cleanup.push_async_callback(client.close)
        return client

    return connect
