"""The peers that run local models, each with room for one, and a timed chat with any of them."""

import contextlib
import http.client
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness.load import KEY
from benchmarks.harness.processes import MEASURED_CORE, free_port, running

OLLAMA = Path(__file__).parents[1] / ".peers" / "ollama" / "bin" / "ollama"
HEADERS = {"content-type": "application/json", "authorization": f"Bearer {KEY}"}


class Answer(NamedTuple):
    seconds: float  # until the first token
    text: str
    computed: int | None  # the prompt's tokens that were not in the cache, if the server says
    tokens_per_second: float  # after the first token


def chat(port, model, messages, tokens, **options):
    """Raises unless the stream ends properly."""
    body = {"model": model, "messages": messages, "max_tokens": tokens, "temperature": 0, "stream": True}
    body |= {"stream_options": {"include_usage": True}, **options}
    began, first, text, computed, written = time.perf_counter(), None, "", None, 0
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
        connection.request("POST", "/v1/chat/completions", json.dumps(body), HEADERS)
        for line in connection.getresponse():
            if line.strip() == b"data: [DONE]" and first is not None:
                return Answer(first, text, computed, (written - 1) / (time.perf_counter() - began - first))
            if line.startswith(b"data: {"):
                event = json.loads(line[6:])
                choices = event.get("choices") or [{}]
                computed = event.get("timings", {}).get("prompt_n", computed)
                written = (event.get("usage") or {}).get("completion_tokens", written)
                if piece := choices[0].get("delta", {}).get("content"):
                    first, text = first or time.perf_counter() - began, text + piece
    raise ConnectionError(f"no whole answer from {model}")


def router_mode(engine, models, *flags, core=MEASURED_CORE):
    port = free_port()
    argv = [engine, "--models-dir", models, "--models-max", 1, "--port", port, "--offline", *flags]
    return running(argv, port, core=core)


@contextlib.contextmanager
def ollama(models, *, parameters="", settings=None, core=MEASURED_CORE):
    """Serves each GGUF file in the folder under its stem."""
    if not OLLAMA.exists():
        prefix = OLLAMA.parents[1]
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "ollama=0.24.0=cpu*"],
            check=True,
        )
    port = free_port()
    with tempfile.TemporaryDirectory() as home:
        env = {"HOME": home, "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
        env |= {"OLLAMA_MAX_LOADED_MODELS": "1", **(settings or {})}
        with running([OLLAMA, "serve"], port, core=core, env=env, ready_path="/api/version") as server:
            for model in models.glob("*.gguf"):
                recipe = Path(home, model.stem)
                recipe.write_text(f"FROM {model}\n{parameters}\n")
                create = [OLLAMA, "create", model.stem, "-f", recipe]
                subprocess.run(create, env={**os.environ, **env}, check=True, capture_output=True)
            yield server
