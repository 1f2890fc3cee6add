import hashlib
import os
import sys
from pathlib import Path

import pytest

from modelyard.config.schema.local import VllmSettings
from modelyard.local.engines.engine import CannotLaunch
from tests.support.needs import unavailable
from tests.support.real import CHAT_REPOSITORY
from tests.support.stand_ins import fake_model, install, write_kcpps


@pytest.fixture
def vllm(tmp_path):
    return install("vllm", tmp_path / "bin")


@pytest.fixture
def saved(bench, tmp_path):
    fake_model(tmp_path / "snapshot" / "config.json")
    return lambda kind="text", /, **block: bench(
        "vllm", kind, vllm={"snapshot": {"path": "snapshot"}, **block}
    )


def test_it_is_asked_by_the_name_it_serves_or_an_adapters(saved, vllm):
    config = saved(static_adapters=[{"name": "sql", "path": "snapshot"}])
    http = config.start(vllm.path)
    assert http.post("/v1/chat/completions", json=config.sent({})).status_code == 200
    assert http.post("/v1/chat/completions", json=config.sent({"model": "sql"})).json()["model"] == "sql"


def test_settings_become_flags(saved):
    settings = {"max_model_length": 512, "gpu_memory_utilization": 0.4, "enable_chunked_prefill": False}
    launch = saved("embeddings", task="embed", settings=settings).launch(Path(sys.executable))
    assert launch.arguments[1:5] == ("-I", "-m", "vllm.entrypoints.openai.api_server", "--model")
    assert " ".join(launch.arguments).endswith(
        "--runner pooling --convert embed --max-model-len 512 "
        "--gpu-memory-utilization 0.4 --no-enable-chunked-prefill"
    )


def test_flags_are_chosen_from_those_that_the_installed_version_lists(saved, vllm):
    flags = ["--port", "--served-model-name", "--max-model-len", "--tensor-parallel-size", "--task"]
    vllm.path.with_name("vllm-flags").write_text("\n".join(flags))
    settings = {"max_model_length": 512, "data_parallel_size": 2}
    launch = saved("embeddings", task="classification", settings=settings).launch(vllm.path)
    assert " ".join(launch.arguments).endswith("[] --task classify --max-model-len 512")
    assert launch.warnings == ('"data_parallel_size" is ignored: vllm has no --data-parallel-size.',)
    with pytest.raises(CannotLaunch, match="--swap-space, which the installed vLLM lacks"):
        saved(serve_args=["--swap-space", "4"]).launch(vllm.path)


@pytest.mark.parametrize(
    ("argument", "is_taken_on_trust"),
    [("--host", False), ("--hos=::", False), ("--api_key=k", False), ("--middleware", True), ("-cc", True)],
)
def test_serve_args_cannot_listen_or_load_code(saved, vllm, argument, is_taken_on_trust):
    config = saved(serve_args=["--tool-call-parser", "hermes", "--seed", "-1", argument])
    with pytest.raises(CannotLaunch, match=argument.partition("=")[0].replace("_", "-")):
        config.launch(vllm.path)
    if is_taken_on_trust:
        assert config.launch(vllm.path, trusts_config=True).arguments[-1] == argument
    else:
        with pytest.raises(CannotLaunch, match="sets itself"):
            config.launch(vllm.path, trusts_config=True)


def test_remote_code_needs_both_the_file_and_the_operator(saved, vllm):
    allowing = VllmSettings(trust_remote_code=True)
    assert "--trust-remote-code" not in saved(trust_remote_code=True).launch(vllm.path).arguments
    assert "--trust-remote-code" not in saved().launch(vllm.path, allowing).arguments
    assert "--trust-remote-code" in saved(trust_remote_code=True).launch(vllm.path, allowing).arguments


def test_a_tree_digest_is_checked(saved, vllm, tmp_path):
    digest = hashlib.sha256(f"config.json\0002\0{hashlib.sha256(b'{}').hexdigest()}\n".encode()).hexdigest()
    config = saved(snapshot={"path": "snapshot", "tree_digest": digest})
    config.launch(vllm.path)
    (tmp_path / "snapshot" / "config.json").write_text("{ }")
    with pytest.raises(CannotLaunch, match="tree_digest"):
        config.launch(vllm.path)


@pytest.mark.manual
@pytest.mark.timeout(1200)
async def test_real_vllm_answers_through_the_gateway(serve, tmp_path, monkeypatch):
    """docs/architecture.md says how to install it."""
    from huggingface_hub import snapshot_download

    python = os.environ.get("MODELYARD_TEST_VLLM") or unavailable("set MODELYARD_TEST_VLLM to its Python")
    monkeypatch.setenv("VLLM_CPU_KVCACHE_SPACE", "1")
    monkeypatch.setenv("VLLM_CPU_OMP_THREADS_BIND", "nobind")
    snapshot = snapshot_download(CHAT_REPOSITORY, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    block = {
        "snapshot": {"path": snapshot},
        "settings": {"max_model_length": 512, "dtype": "float32"},
        "serve_args": ["--enforce-eager"],
    }
    for name, thinks in (("smol", True), ("quick", False)):
        write_kcpps(
            tmp_path / "kcpps",
            name,
            backend_mode="vllm",
            vllm=block,
            jinja_kwargs={"enable_thinking": thinks},
        )
    gateway = await serve({"vllm": {"binary_path": python}})
    gateway.http.timeout = 1000
    question = [{"role": "user", "content": "What is the capital of France?"}]
    for name in ("smol", "quick"):
        reply = await gateway.chat(name, messages=question, temperature=0, max_tokens=32000, stop=".")
        assert reply.status_code == 200, reply.text
        assert (reply.json()["model"], "Paris" in reply.json()["choices"][0]["message"]["content"]) == (
            name,
            True,
        )
