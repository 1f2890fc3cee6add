import pytest

from modelyard.base.problems import UserError
from modelyard.local.machine.hardware import Gpu, Hardware
from modelyard.local.weights.getting.pull import pull_model
from modelyard.local.weights.getting.search import search_hub

GB = 2**30
PUBLISHED = """
    stranger/Qwen3-8B-GGUF Qwen/Qwen3-8B-GGUF Qwen/Qwen3-Embedding-8B-GGUF Qwen/Qwen3-0.6B-GGUF
    unsloth/Qwen3-8B-GGUF unsloth/Qwen3-8B-128K-GGUF unsloth/Qwen3-VL-8B-Instruct-GGUF unsloth/Qwen3.5-8B-GGUF
    unsloth/Qwen3-30B-A3B-GGUF unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF bartowski/Qwen_Qwen3-14B-GGUF
    Qwen/Qwen2.5-Coder-7B-Instruct-GGUF ggml-org/Qwen2.5-Coder-7B-Q8_0-GGUF
    unsloth/DeepSeek-R1-0528-Qwen3-8B-GGUF
    unsloth/DeepSeek-R1-Distill-Qwen-1.5B-GGUF bartowski/Meta-Llama-3.1-8B-Instruct-GGUF
    bartowski/Meta-Llama-3.1-8B-Instruct-abliterated-GGUF unsloth/Llama-3.2-3B-Instruct-GGUF
    google/gemma-3-4b-it-qat-q4_0-gguf ggml-org/gemma-3-4b-it-GGUF unsloth/gemma-3n-E4B-it-GGUF
    ggml-org/gpt-oss-20b-GGUF microsoft/phi-4-gguf unsloth/Phi-4-mini-instruct-GGUF
    nomic-ai/nomic-embed-text-v1.5-GGUF bartowski/Mistral-7B-Instruct-v0.3-GGUF
""".split()  # noqa: SIM905


@pytest.fixture
def stocked(hub):
    for name in PUBLISHED:
        hub.repositories[name] = {"model-Q4_K_M.gguf": name.encode()}
    hub.repositories["unsloth/Qwen3-8B-GGUF"]["model-Q6_K.gguf"] = b"unsloth/Qwen3-8B-GGUF"
    hub.download_counts = {"stranger/Qwen3-8B-GGUF": 99, "unsloth/Qwen3-8B-GGUF": 9}
    return hub


@pytest.mark.parametrize(
    ("name", "repository"),
    [
        ("qwen3:8b", "Qwen/Qwen3-8B-GGUF"),
        ("qwen3", "Qwen/Qwen3-8B-GGUF"),
        ("qwen3:8b-q6_K", "unsloth/Qwen3-8B-GGUF"),
        ("qwen3:0.6b", "Qwen/Qwen3-0.6B-GGUF"),
        ("qwen3:14b", "bartowski/Qwen_Qwen3-14B-GGUF"),
        ("qwen3:30b", "unsloth/Qwen3-30B-A3B-GGUF"),
        ("qwen3-coder:30b", "unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF"),
        ("qwen2.5-coder:7b", "Qwen/Qwen2.5-Coder-7B-Instruct-GGUF"),
        ("deepseek-r1:8b", "unsloth/DeepSeek-R1-0528-Qwen3-8B-GGUF"),
        ("deepseek-r1:1.5b", "unsloth/DeepSeek-R1-Distill-Qwen-1.5B-GGUF"),
        ("llama3.1:8b-instruct-q4_K_M", "bartowski/Meta-Llama-3.1-8B-Instruct-GGUF"),
        ("llama3.2:latest", "unsloth/Llama-3.2-3B-Instruct-GGUF"),
        ("gemma3:4b", "ggml-org/gemma-3-4b-it-GGUF"),
        ("gemma3n:e4b", "unsloth/gemma-3n-E4B-it-GGUF"),
        ("gpt-oss:20b", "ggml-org/gpt-oss-20b-GGUF"),
        ("phi4", "microsoft/phi-4-gguf"),
        ("nomic-embed-text", "nomic-ai/nomic-embed-text-v1.5-GGUF"),
        ("mistral:7b", "bartowski/Mistral-7B-Instruct-v0.3-GGUF"),
    ],
)
def test_a_short_name_finds_the_makers_or_a_known_publishers_files(stocked, name, repository):
    files = pull_model(name)
    assert files.model.read_text() == repository
    assert f"Chose {repository}:Q" in files.notes[0]
    stocked.requests.clear()
    assert (pull_model(name), stocked.requests) == (files, [])


@pytest.mark.parametrize("name", ["qwen3:9b", "llama3:8b", "qwen", "unheard-of"])
def test_a_short_name_never_takes_another_model(stocked, name):
    with pytest.raises(UserError, match="modelyard search"):
        pull_model(name)


class Sized(bytes):
    """A file that is listed as large."""

    def __len__(self):
        return int(float(self) * GB)


@pytest.mark.parametrize(
    ("ram", "vram", "quant", "fits"),
    [
        (64, 48, "Q8_0", "gpu"),
        (64, 10, "Q6_K", "gpu"),
        (64, 4, "Q4_K_M", "split"),
        (64, 0, "Q4_K_M", "cpu"),
        (6, 0, "Q2_K", "cpu"),
        (2, 0, "Q2_K", None),
    ],
)
def test_search_gives_the_best_quant_that_fits(hub, ram, vram, quant, fits):
    sizes = {"F16": 16, "Q8_0": 8.5, "Q6_K": 6.5, "Q4_K_M": 5, "Q2_K": 3}
    hub.repositories = {
        "a/Thing-8B-GGUF": {f"thing-{name}.gguf": Sized(str(size).encode()) for name, size in sizes.items()},
        "b/Thing-8B-GGUF": {"one-Q4_0.gguf": b"1", "two-Q4_0.gguf": b"2"},
        "c/Thing-8B": {"model.safetensors": b""},
        "d/Other-GGUF": {"other-Q4_0.gguf": b""},
    }
    hub.download_counts = {"a/Thing-8B-GGUF": 7}
    gpus = (Gpu("nvidia", "card", vram * GB, vram * GB),) if vram else ()
    first, second = search_hub("thing 8b", hardware=Hardware(ram * GB, ram * GB, gpus))
    assert (first.reference, first.fits) == (f"a/Thing-8B-GGUF:{quant}", fits)
    assert (first.size, first.downloads) == (sizes[quant] * GB, 7)
    assert pull_model(second.reference).model.read_bytes() == b"1"
