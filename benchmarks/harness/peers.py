"""modelyard and its peers, each on one core, in front of the mock and checking the same key."""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness.load import KEY
from benchmarks.harness.mock import MODEL
from benchmarks.harness.processes import MEASURED_CORE, free_port, running

ALIAS = "alias"
_PEERS = Path(__file__).parents[1] / ".peers"
_REQUIREMENTS = {"vllm-router": "vllm-router==0.1.17", "litellm": "litellm[proxy]==1.108.22"}


def peer_program(name):
    """A peer's command, installed in an environment of its own on first use."""
    program = _PEERS / name / "bin" / name
    if not program.exists():
        subprocess.run(["uv", "venv", "-q", "--clear", _PEERS / name], check=True)
        subprocess.run(["uv", "pip", "install", "-q", "-p", _PEERS / name, _REQUIREMENTS[name]], check=True)
    return program


def provider_model(*ports, name=ALIAS, **fields):
    refs = [{"provider": "vllm", "endpoint": f"127.0.0.1:{port}", "api_key": "upstream"} for port in ports]
    return {"name": name, "provider_model_id": MODEL, "backend_refs": refs, **fields}


@contextlib.contextmanager
def modelyard(document, *arguments, module="modelyard", core=MEASURED_CORE):
    """Serves the document, with the benchmark's key added. The server's `config_file` can be rewritten."""
    with tempfile.TemporaryDirectory() as folder:
        port, file = free_port(), Path(folder, "config.yaml")
        file.write_text(json.dumps({"auth": {"inference_keys": [KEY]}, **document}))
        argv = [sys.executable, "-m", module, "serve", "--config", file, "--port", port, *arguments]
        with running(argv, port, core=core, env={"MODELYARD_HOME": folder}, ready_path="/ready") as server:
            server.config_file = file
            server.wait_until_idle()
            yield server


@contextlib.contextmanager
def vllm_router(backend_port, *arguments):
    """It passes `model` on as it is, and is given no key to check."""
    port = free_port()
    argv = [peer_program("vllm-router"), "--host", "127.0.0.1", "--port", port, "--policy", "round_robin"]
    argv += ["--worker-urls", f"http://127.0.0.1:{backend_port}", *arguments]
    argv += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    with running(argv, port) as server:
        yield server


@contextlib.contextmanager
def litellm(backend_port, models=None):
    """`models` maps each alias to its `litellm_params`, or to a list of them for a group."""
    models = models or {
        ALIAS: {"model": f"openai/{MODEL}", "api_base": f"http://127.0.0.1:{backend_port}/v1"}
    }
    entries = [
        {"model_name": name, "litellm_params": {"api_key": "upstream", **each}}
        for name, params in models.items()
        for each in (params if isinstance(params, list) else [params])
    ]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "config.yaml")
        file.write_text(json.dumps({"model_list": entries, "general_settings": {"master_key": KEY}}))
        with litellm_serving(file) as server:
            yield server


def litellm_serving(file):
    port = free_port()
    argv = [peer_program("litellm"), "--config", file, "--host", "127.0.0.1", "--port", port]
    argv += ["--keepalive_timeout", "300"]  # some connections idle for long while it serves the others
    # It would take the mock's equal events for a model that is stuck.
    settings = {"REPEATED_STREAMING_CHUNK_LIMIT": "100000", "LITELLM_LOG": "ERROR"}
    offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True"}
    return running(argv, port, env=offline | settings, ready_path="/health/liveliness")


_NGINX = """
daemon off; master_process off; pid {folder}/pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
  access_log off; keepalive_requests 100000000; client_body_buffer_size 64m; client_max_body_size 0;
  client_body_temp_path {folder}; proxy_temp_path {folder};
  upstream mock {{ server 127.0.0.1:{backend_port}; keepalive 256; keepalive_requests 100000000; }}
  server {{
    listen 127.0.0.1:{port};
    location / {{
      proxy_pass http://mock; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
    }}
  }}
}}
"""


@contextlib.contextmanager
def nginx(backend_port):
    """It reads no JSON, so it is the floor."""
    program = shutil.which("nginx") or sys.exit("nginx is missing. Install it: apt-get install nginx-light")
    with tempfile.TemporaryDirectory() as folder:
        port, file = free_port(), Path(folder, "nginx.conf")
        file.write_text(_NGINX.format(folder=folder, port=port, backend_port=backend_port))
        with running([program, "-e", "stderr", "-c", file], port) as server:
            yield server
