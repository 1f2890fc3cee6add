import re
import time

import pytest

from modelyard.local.weights.footprint import CacheSettings, estimate_footprint
from modelyard.local.weights.header import read_header
from tests.support.real import running_llama_server
from tests.support.tiny_ggufs import ARCHITECTURES, write_tiny_gguf

pytestmark = pytest.mark.engine


@pytest.mark.parametrize(
    ("architecture", "context", "flags", "settings"),
    [
        *((name, 8192, (), CacheSettings()) for name in ARCHITECTURES),
        ("gemma3", 1000, (), CacheSettings()),
        ("gemma3", 8192, ("-np", 1, "-ub", 128), CacheSettings(slots=1, batch=128)),
        ("gemma3", 8192, ("--swa-full",), CacheSettings(keeps_whole_windows=True)),
        ("qwen35", 8192, ("-np", 2, "--kv-unified"), CacheSettings(slots=2)),
        ("qwen3moe", 8192, ("-ctk", "q8_0", "-ctv", "q4_0"), CacheSettings("q8_0", "q4_0")),
    ],
)
def test_the_estimate_is_what_the_engine_takes(
    tmp_path, llama_server, architecture, context, flags, settings
):
    model, log = write_tiny_gguf(tmp_path / "m.gguf", architecture), tmp_path / "log"
    with running_llama_server(model, "-c", context, "--verbose", "--log-file", log, *flags):
        while "slots are idle" not in (said := log.read_text(errors="replace")):  # its log lags behind
            time.sleep(0.02)

    def reported(kinds):
        return 2**20 * sum(map(float, re.findall(rf"(?:{kinds}) buffer size = +([\d.]+) MiB", said)))

    estimate = estimate_footprint(read_header(model), context, settings)
    assert estimate.kv_cache == pytest.approx(reported("KV|RS"), abs=0.011 * 2**20)
    assert 0 < reported("compute|output") < estimate.overhead
