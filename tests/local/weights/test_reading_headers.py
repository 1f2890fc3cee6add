import contextlib
import random

import gguf
import pytest

from modelyard.local.weights import header as header_module
from modelyard.local.weights.gguf_file import read_gguf
from modelyard.local.weights.header import BadGguf, read_header
from tests.support.model_files import write_embedding_model, write_gguf, write_model, write_projector


def test_a_chat_model_behind_a_long_vocabulary(tmp_path):
    vocabulary = {
        "tokenizer.ggml.tokens": [f"é{n}" for n in range(5000)],
        "tokenizer.ggml.scores": [0.5] * 5000,
    }
    header = read_header(write_model(tmp_path / "m.gguf", vocabulary))
    assert (header.architecture, header.trained_context, header.vocabulary_size) == ("llama", 131072, 5000)
    assert header.cache.keys == header.cache.values == 32 * 8 * 128
    assert (header.chat_template, header.file_type, header.parameters) == ("{{ messages }}", "Q4_K_M", 64)
    assert not (header.is_embedding or header.is_reranker or header.is_projector)


def test_other_kinds_of_model_are_told_apart(tmp_path):
    embedder = read_header(write_embedding_model(tmp_path / "e.gguf"))
    assert (embedder.is_embedding, embedder.is_reranker, embedder.pooling) == (True, False, "mean")
    assert read_header(write_embedding_model(tmp_path / "r.gguf", {"cls.output.weight": 8})).is_reranker
    assert read_header(write_model(tmp_path / "q.gguf", {"llama.pooling_type": 3})).is_embedding
    assert read_header(write_projector(tmp_path / "p.gguf")).is_projector


def test_file_types_have_the_names_that_the_format_gives_them(tmp_path):
    for kind in set(gguf.LlamaFileType) - {gguf.LlamaFileType.GUESSED}:
        header = read_header(write_model(tmp_path / f"{kind.name}.gguf", {"general.file_type": kind.value}))
        assert header.file_type == kind.name.partition("_")[2]


def test_shards_are_summed_and_a_missing_one_is_named(tmp_path):
    first = write_model(tmp_path / "m-00001-of-00002.gguf")
    with pytest.raises(BadGguf, match=r"m-00002-of-00002\.gguf cannot be read"):
        read_header(first)
    second = write_gguf(tmp_path / "m-00002-of-00002.gguf", "llama", {}, {"output.weight": 100})
    header = read_header(second)
    assert (header.layers, header.parameters) == (32, 164)
    assert header.size == first.stat().st_size + second.stat().st_size


def test_a_header_is_remembered_across_runs_until_its_file_changes(tmp_path, monkeypatch):
    model = write_model(tmp_path / "m.gguf")
    first = read_header(model)
    header_module._remembered.cache_clear()
    with monkeypatch.context() as patch:
        patch.delattr(header_module, "read_gguf")
        assert read_header(model) == first
    assert read_header(write_model(model, {"tokenizer.chat_template": "x" * 99})).chat_template == "x" * 99


@pytest.mark.parametrize("weights", [{"a": 64}, {"a": 64, "b": 4096}])
def test_a_file_cut_anywhere_is_refused(tmp_path, weights):
    whole = write_model(tmp_path / "m.gguf", tensors=weights).read_bytes()
    for length in {*range(700), len(whole) - 1} - set(range(len(whole), 700)):
        (tmp_path / "m.gguf").write_bytes(whole[:length])
        with pytest.raises(BadGguf, match=r"m\.gguf is (not a GGUF|incomplete)"):
            read_gguf(tmp_path / "m.gguf")


def test_damage_gives_an_answer_or_a_clear_error(tmp_path):
    whole, chance, refused = write_model(tmp_path / "m.gguf").read_bytes(), random.Random(1), 500
    for number in range(refused):
        damaged = bytearray(whole)
        damaged[chance.randrange(500)] = chance.choice([0, 6, 8, 9, 127, 255])
        (tmp_path / f"{number}.gguf").write_bytes(damaged)
        with contextlib.suppress(BadGguf):
            read_header(tmp_path / f"{number}.gguf")
            refused -= 1
    assert 50 < refused < 450
