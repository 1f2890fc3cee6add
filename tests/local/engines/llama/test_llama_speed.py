"""Speed settings: the user's, then the tuned ones, then our defaults."""

import pytest

from modelyard.local.engines import command
from modelyard.local.engines.llama import server as llama_server
from modelyard.local.engines.llama import speed as llama_speed
from modelyard.local.machine import processors
from tests.support.model_files import write_model
from tests.support.stand_ins import install
from tests.support.tiny_ggufs import write_tiny_gguf


@pytest.fixture
def flags(bench, tmp_path, monkeypatch):
    """The command line on a build that can speculate, unless it is told to be older."""
    llama, known = install("llama-server", tmp_path / "bin"), command.known_flags
    write_model(tmp_path / "dense.gguf")
    write_model(tmp_path / "moe.gguf", tensors={"blk.0.ffn_up_exps.weight": 64})
    write_tiny_gguf(tmp_path / "hybrid.gguf", "lfm2")

    def launch(*extra_args, is_older=False, model="dense.gguf", **values):
        added = ["--spec-ngram-simple-size-n", *["--kv-unified-per-slot"] * (not is_older)]
        monkeypatch.setattr(command, "known_flags", lambda binary: known(binary) | dict.fromkeys(added, ""))
        return " ".join(bench(model=model, **values).launch(llama.path, extra_args=extra_args).arguments)

    return launch


def test_speculation_is_on_where_nothing_speaks_of_it(flags):
    assert "--spec-type ngram-simple" in flags()
    assert "--spec-type ngram-simple" in flags(draftmodel="", draftamount=8, usemtp=False)


@pytest.mark.parametrize(
    "values",
    [
        *({"spec_type": "none"}, {"llama_spec_type": "none"}, {"draftmodel": "m.gguf"}, {"usemtp": True}),
        *({"model": "moe.gguf"}, {"model": "hybrid.gguf"}, {"mmproj": "m.gguf"}, {"is_older": True}),
    ],
)
def test_speculation_is_left_out_where_it_is_the_users_or_could_do_harm(flags, values):
    assert "ngram" not in flags(**values)


def test_tuned_settings_beat_defaults_and_lose_to_the_users(flags, monkeypatch):
    tuned = {"speculation": "auto", "threads": "7", "batch size": "128", "flash attention": "off"}
    monkeypatch.setattr(llama_server, "tuned_choices", lambda *_: tuned)
    assert "--flash-attn off --threads 7 --ubatch-size 128" in flags(threads=-1)
    assert "ngram" not in flags()
    assert not {"7", "128", "off"} & set(flags(threads=3, batchsize=64, quantkv=1).split())
    assert not {"7", "128", "off"} & set(flags("-t", "3", "-ub", "64", "-fa", "on").split())


def test_experts_are_moved_only_in_a_mixture_whose_placement_is_open(flags, monkeypatch):
    seen = []
    monkeypatch.setattr(
        llama_server, "default_choices", lambda at: seen.append(llama_speed.open_options(at)) or {}
    )
    for values in ({"gpulayers": -1}, {"moecpu": 4}, {"usecpu": True}, {"model": "dense.gguf"}):
        flags(**{"model": "moe.gguf", **values})
    assert [each.get("experts on the CPU") for each in seen] == [
        ["32", "24", "16", "8", "auto"],
        None,
        None,
        None,
    ]


def test_threads_keep_within_a_containers_quota(flags, tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    monkeypatch.setattr(llama_speed, "physical_cores", lambda: 64)
    monkeypatch.setattr(llama_speed, "usable_processors", lambda: processors.usable_processors(tmp_path))
    assert "--threads 1" in flags()
