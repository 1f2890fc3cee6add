from dataclasses import replace

import pytest

from modelyard.local.machine.hardware import Gpu, Hardware
from modelyard.local.weights.footprint import CacheSettings, choose_context, estimate_footprint
from modelyard.local.weights.header import read_header
from tests.support.model_files import write_model

GIB = 2**30


@pytest.fixture
def model(tmp_path):
    def read(changes=None, architecture="llama", size=5 * GIB, **fields):
        header = read_header(write_model(tmp_path / "m.gguf", changes, architecture=architecture))
        return replace(header, size=size, vocabulary_size=128256, **fields)

    return read


def machine(ram, *vram, kind="nvidia"):
    return Hardware(ram * GIB, 0, tuple(Gpu(kind, "card", each * GIB, 0) for each in vram))


@pytest.mark.parametrize(
    ("changes", "architecture", "types", "mebibytes"),
    [
        ({}, "llama", (), 1024),
        ({}, "llama", ("q8_0", "q8_0"), 544),
        ({}, "llama", ("q4_0", "f16"), 656),
        ({"llama.attention.head_count_kv": [8, 0] * 16}, "lfm2", (), 512),
        ({"llama.full_attention_interval": 4}, "qwen3next", (), 256),
        ({"llama.attention.sliding_window": 512}, "gemma2", (), 512 + 160),
        ({"llama.attention.sliding_window": 512}, "phi3", (), 1024),
        ({"llama.attention.sliding_window": 128}, "gpt-oss", (), 512 + 64),
        ({"llama.nextn_predict_layers": 1}, "glm4moe", (), 992),
    ],
)
def test_the_kv_cache_at_8192_tokens(model, changes, architecture, types, mebibytes):
    footprint = estimate_footprint(model(changes, architecture), 8192, CacheSettings(*types))
    assert footprint.kv_cache == mebibytes * 2**20


@pytest.mark.parametrize(
    ("hardware", "context"),
    [
        (machine(64, 80), 65536),
        (machine(64, 24), 44032),  # beyond an agent's needs, a quarter of the card at most
        (machine(64, 12), 32768),
        (machine(64, 8), 7168),  # all on the GPU, though RAM would hold more
        (machine(64, 8, 8), 32768),
        (machine(64, 4), 4096),  # every token more would push layers out
        (machine(18, 12, kind="apple"), 32768),
        (machine(64), 32768),
        (machine(8), 4096),
        (machine(12, 0, kind="intel"), 24576),
        (machine(4), 4096),
    ],
)
def test_the_context_of_an_8b_model(model, hardware, context):
    assert choose_context(model(), hardware) == context


def test_a_mixture_that_misses_the_gpu_keeps_its_layers_there_and_suits_an_agent(model):
    shape = {"block_count": 48, "attention.head_count_kv": 4, "context_length": 262144}
    coder = model(
        {f"llama.{key}": value for key, value in shape.items()}, size=17 * GIB, expert_size=16 * GIB
    )
    assert choose_context(coder, machine(64, 16)) == 32768
    assert choose_context(coder, machine(64, 6)) == 11264
    assert choose_context(replace(coder, expert_size=0), machine(64, 16)) == 4096


def test_experts_are_told_from_the_other_weights(tmp_path):
    tensors = {"blk.0.ffn_up_exps.weight": 900, "blk.0.ffn_up_shexp.weight": 100}
    header = read_header(write_model(tmp_path / "m.gguf", tensors=tensors))
    assert header.expert_size == header.size * 9 // 10


def test_a_small_model_leaves_most_of_a_large_card_free(model):
    small = model({"llama.block_count": 36, "llama.context_length": 262144}, size=5 * GIB // 2)
    context = choose_context(small, machine(64, 24))
    assert context >= 32768 and estimate_footprint(small, context).total < 9 * GIB


def test_a_projector_a_budget_and_training_set_limits(model):
    assert choose_context(model(), machine(64, 12), beside=2 * GIB) == 21504
    assert choose_context(model(), machine(64, 24), budget=7 * GIB) == 12288
    assert choose_context(model({"llama.context_length": 2000}), machine(64)) == 2000
