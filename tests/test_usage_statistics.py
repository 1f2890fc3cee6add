"""Libraries that would report to their makers stay silent, in each process that can load them."""

import pytest

from tests.support.interpreter import run_python

ENTRY_POINTS = ["modelyard.classifiers.inference.encoder", "modelyard.onnx_models.server"]


def run_at_home(code, home):
    """With a bare environment, since onnxruntime is silent anyway where `CI` is set."""
    closed_port = "http://127.0.0.1:9"
    environment = {
        "HOME": str(home),
        "AI_AGENT": "codex",
        "http_proxy": closed_port,
        "https_proxy": closed_port,
    }
    return run_python(code, environment)


@pytest.mark.parametrize("module", ENTRY_POINTS)
def test_onnxruntime_keeps_no_device_id_or_events_to_upload(module, tmp_path):
    run_at_home(f"import {module}, onnxruntime", tmp_path)
    assert list(tmp_path.rglob("*onnxruntime*")) == []


def test_downloads_do_not_tell_hugging_face_which_agent_is_running(tmp_path):
    (cache := tmp_path / ".cache" / "huggingface").mkdir(parents=True)
    (cache / ".agent_harnesses.json").write_text(
        '{"standardEnvVars": ["AI_AGENT"], "harnesses": {"codex": {}}}'
    )
    code = (
        "import modelyard.base.hub_client, huggingface_hub.utils\n"
        "print(huggingface_hub.utils.build_hf_headers()['user-agent'])"
    )
    user_agent = run_at_home(code, tmp_path)
    assert "hf_hub/" in user_agent and "agent/" not in user_agent
