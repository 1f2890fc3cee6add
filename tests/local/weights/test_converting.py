"""Converted models are judged by what a real llama-server makes of them."""

import json
import tracemalloc

import httpx
import numpy as np
import pytest
from tokenizers import AddedToken, normalizers

from modelyard.base.problems import UserError
from modelyard.base.progress import silent
from modelyard.local.weights.convert.conversion import Conversion
from modelyard.local.weights.convert.vocabulary import LLAMA_3_PATTERN, QWEN_2_PATTERN
from modelyard.local.weights.gguf_file import read_gguf
from modelyard.local.weights.header import read_header
from tests.support import tiny_llama
from tests.support.real import running_llama_server
from tests.support.tiny_llama import byte_level_tokenizer, sentencepiece_tokenizer, write_repository

LLAMA_3 = {"factor": 8.0, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 64}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
TEXT = "Licensor's 12345 IT'S  naïve 日本語 🙂\n\n\tthe   Work:\r\n" + tiny_llama.CORPUS[:3000]


def convert(folder, quant=None):
    Conversion(folder, "someone/model", quant).run(folder / "out" / "model.gguf", silent)
    return folder / "out" / "model.gguf"


def post(url, **body):
    return httpx.post(url, json=body, timeout=120, verify=False).raise_for_status().json()


def worst_logprob_error(folder, config, weights, quant):
    prompt = np.random.default_rng(2).integers(4, 900, 100).tolist()
    with running_llama_server(convert(folder, quant), "-c", 256, "-fa", "off") as url:
        answer = post(f"{url}/completion", prompt=prompt, n_predict=1, n_probs=20, grammar='root ::= "a"')
    expected = tiny_llama.next_token_logprobs(config, weights, prompt)
    top = answer["completion_probabilities"][0]["top_logprobs"]
    assert len(top) == 20
    return max(abs(each["logprob"] - expected[each["id"]]) for each in top)


@pytest.mark.engine
@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({"rope_theta": 500.0}, {"shards": 3}),
        ({"tie_word_embeddings": True, "attention_bias": True, "head_dim": 32}, {"dtype": np.float16}),
        ({"rope_scaling": {"type": "linear", "factor": 4.0}}, {"dtype": np.float32}),
        ({"rope_scaling": {"rope_type": "llama3", **LLAMA_3}}, {}),
        ({"rope_parameters": {**YARN, "rope_theta": 300.0}}, {}),
    ],
    ids=["sharded", "tied, biased, wide heads", "linear", "llama3", "yarn"],
)
def test_a_converted_llama_predicts_what_the_original_would(llama_server, tmp_path, changes, options):
    config, weights = write_repository(tmp_path, changes, **options)
    assert worst_logprob_error(tmp_path, config, weights, "F32") < 0.03


@pytest.mark.engine
@pytest.mark.parametrize(("quant", "tolerance"), [("q8_0", 0.4), ("BF16", 0.2)])
def test_rows_that_do_not_fill_a_block_are_still_right(llama_server, tmp_path, quant, tolerance):
    config, weights = write_repository(tmp_path, {"intermediate_size": 100})
    assert worst_logprob_error(tmp_path, config, weights, quant) < tolerance
    assert read_header(tmp_path / "out" / "model.gguf").file_type == quant.upper()


@pytest.mark.engine
@pytest.mark.parametrize(
    "make",
    [
        byte_level_tokenizer,
        lambda: byte_level_tokenizer(digits=True),
        lambda: byte_level_tokenizer(LLAMA_3_PATTERN, ignore_merges=True),
        lambda: byte_level_tokenizer(LLAMA_3_PATTERN),
        lambda: byte_level_tokenizer(QWEN_2_PATTERN),
        sentencepiece_tokenizer,
        lambda: sentencepiece_tokenizer(metaspace=True),
    ],
    ids=["gpt-2", "smollm", "llama 3", "llama 3 by merges", "qwen 2", "sentencepiece", "no space first"],
)
def test_the_engine_tokenizes_as_the_original_would(llama_server, tmp_path, make):
    tokenizer = make()
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    write_repository(tmp_path, tokenizer=tokenizer)
    with running_llama_server(convert(tmp_path), "-c", 256) as url:
        for text in (TEXT, "the<|end|>Work <think>of</s>"):
            assert (
                post(f"{url}/tokenize", content=text, add_special=True)["tokens"]
                == tokenizer.encode(text).ids
            )


def test_merges_written_as_strings_give_the_same_file(tmp_path):
    write_repository(tmp_path)
    from_pairs = convert(tmp_path).read_bytes()
    tokenizer = json.loads((tmp_path / "tokenizer.json").read_bytes())
    assert isinstance(tokenizer["model"]["merges"][0], list)
    tokenizer["model"]["merges"] = list(map(" ".join, tokenizer["model"]["merges"]))
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert convert(tmp_path).read_bytes() == from_pairs


def test_the_template_file_wins_and_every_way_to_stop_is_kept(tmp_path):
    write_repository(tmp_path)
    settings = {
        "chat_template": [{"name": "default", "template": "old"}],
        "eos_token": {"content": "<|end|>"},
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [2, 3]}')
    assert read_gguf(convert(tmp_path)).metadata["tokenizer.chat_template"] == "old"
    (tmp_path / "chat_template.jinja").write_text("né", encoding="utf-8")
    metadata = read_gguf(convert(tmp_path)).metadata
    assert metadata["tokenizer.chat_template"] == "né"
    assert (metadata["tokenizer.ggml.eos_token_id"], metadata["tokenizer.ggml.eot_token_id"]) == (3, 2)


def test_memory_does_not_grow_with_a_tensor(tmp_path):
    write_repository(tmp_path, {"intermediate_size": 2**17, "num_hidden_layers": 1})
    conversion = Conversion(tmp_path, "someone/model")
    tracemalloc.start()
    try:
        conversion.run(tmp_path / "model.gguf", silent)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2**17 * 64 * 4  # one matrix, as floats


def lower_casing_tokenizer():
    tokenizer = byte_level_tokenizer()
    tokenizer.normalizer = normalizers.Lowercase()
    return tokenizer


@pytest.mark.parametrize(
    ("changes", "tokenizer", "named"),
    [
        ({"architectures": ["Qwen3ForCausalLM"]}, None, "Qwen3ForCausalLM"),
        ({"hidden_act": "gelu"}, None, "hidden_act is 'gelu'"),
        ({"quantization_config": {"quant_method": "awq"}}, None, "awq"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, None, "dynamic rope"),
        ({"rope_scaling": {**YARN, "beta_fast": 16}}, None, "beta_fast"),
        ({"max_position_embeddings": None}, None, "max_position_embeddings"),
        ({}, lambda: byte_level_tokenizer(r"\w+"), "pre-tokenizer"),
        ({}, lower_casing_tokenizer, "Lowercase"),
        ({}, lambda: sentencepiece_tokenizer(every_merge=False), "merges"),
    ],
)
def test_what_would_come_out_wrong_is_refused_by_name(tmp_path, changes, tokenizer, named):
    write_repository(tmp_path, changes, tokenizer=tokenizer and tokenizer())
    with pytest.raises(UserError, match=f"someone/model cannot be converted: .*{named}"):
        Conversion(tmp_path, "someone/model")


def test_damaged_weights_leave_no_file(tmp_path):
    write_repository(tmp_path)
    (tmp_path / "model.safetensors").write_bytes((tmp_path / "model.safetensors").read_bytes()[:-100])
    with pytest.raises(UserError, match="not as expected"):
        convert(tmp_path)
    assert not list(tmp_path.glob("out/*"))


def write_bert(folder, pooling, modules=("Transformer", "Pooling", "Normalize"), lowercase=True):
    config = tiny_llama.CONFIG | {"architectures": ["BertModel"], "vocab_size": 5}
    vocabulary = {f"[{name}]": n for n, name in enumerate(["PAD", "UNK", "CLS", "SEP", "MASK"])}
    model = {"continuing_subword_prefix": "##", "vocab": vocabulary}
    files = {
        "config.json": config,
        "tokenizer.json": {"model": model, "normalizer": {"lowercase": lowercase}},
        "modules.json": [{"type": f"sentence_transformers.models.{each}", "path": "1_P"} for each in modules],
        "1_P/config.json": pooling,
    }
    (folder / "1_P").mkdir()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    weights = {"bert.embeddings.LayerNorm.gamma": np.ones(4), "cls.predictions.bias": np.ones(4)}
    tiny_llama.save_file({k: v.astype(np.float32) for k, v in weights.items()}, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, "cls"),
        ({"pooling_mode": "lasttoken"}, "last"),
    ],
)
def test_a_bert_pools_as_its_repository_says(tmp_path, pooling, expected):
    write_bert(tmp_path, pooling)
    assert read_header(convert(tmp_path)).pooling == expected
    assert list(read_gguf(convert(tmp_path)).tensor_sizes) == ["token_embd_norm.weight"]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"pooling": {"pooling_mode_max_tokens": True}}, "pools by max_tokens"),
        ({"modules": ("Pooling", "Dense")}, "Dense"),
        ({"lowercase": False}, "keeps case"),
    ],
)
def test_a_bert_whose_vectors_would_differ_is_refused(tmp_path, options, named):
    write_bert(tmp_path, **{"pooling": {"pooling_mode": "mean"}, **options})
    with pytest.raises(UserError, match=named):
        Conversion(tmp_path, "someone/model")


@pytest.mark.engine
def test_converted_minilm_gives_its_published_similarities(llama_server, embedding_gguf):
    sentences = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
    with running_llama_server(embedding_gguf, "--embeddings", "-c", 512) as url:
        a, b, c = (
            np.array(each["embedding"]) for each in post(f"{url}/v1/embeddings", input=sentences)["data"]
        )
    assert [a @ b, a @ c, b @ c] == pytest.approx([0.6660, 0.1046, 0.1411], abs=0.002)
