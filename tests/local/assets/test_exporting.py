import json
import subprocess
import sys

import pytest

from modelyard.base.problems import UserError
from modelyard.kcpps.assets import ASSET_KEYS
from modelyard.kcpps.reading import read_kcpps
from modelyard.local.assets.identity import config_hash, model_hash
from modelyard.local.assets.index import HashIndex
from modelyard.local.assets.needs import with_paths
from modelyard.local.weights.getting.pull import pull_model
from tests.support.needs import samples
from tests.support.portable import REPOSITORY, document_with, exported, put, sha256
from tests.support.stand_ins import write_kcpps

MARK = "xMARKx"
PLANTED = {
    **dict.fromkeys(("password", "adminpassword", "hordekey", "beavernetkey", "agent_api_key"), MARK),
    **dict.fromkeys(("hf_token", "llama_api_key", "hordeworkername", "rpctargets", "host"), MARK),
    **dict.fromkeys(("admindir", "ttsdir", "savedatafile", "downloaddir", "mcpfile", "sdloramodeldir"), MARK),
    "hordeconfig": ["name", 80, 1024, MARK],
    "ssl": [f"{MARK}.crt", f"{MARK}.key"],
    "onready": f"curl -H 'Authorization: {MARK}'",
    "mcp_servers": {"a": {"env": {"X": MARK}}},
    "preloadstory": {"savedsettings": {"saved_oai_addr": MARK}},
    "chatcompletionsadapter": f"{MARK}/adapter.json",
    "gendefaults": json.dumps({"steps": 8, "api_key": MARK, "init": f"/home/{MARK}/a.png"}),
    "fork_a": f"C:\\Users\\{MARK}\\x",
    "fork_b": [{"deep": f"~/{MARK}"}],
    "fork_c": f"\\\\{MARK}\\share",
    "fork_d": f"https://me:{MARK}@example.invalid/a?token={MARK}",
    "fork_e": f"--cache=/srv/{MARK}/x",
    "fork_f": f"/{MARK}",
}


def identity(config):
    return config_hash(config), model_hash(config, HashIndex().hash)


def test_the_format(tmp_path):
    model, one, two = (put(tmp_path / "w" / f"{name}.gguf", name.encode()) for name in "mab")
    kept = {
        "model": [],
        "mmproj": None,
        "password": None,
        "profile": "fast",
        "contextsize": 8192,
        "overridetensors": "\\.ffn_.*_exps\\.=CPU",
        "jinja_kwargs": '{"suffix":"/no_think", "eos_token": "</s>"}',
        "gendefaults": {"prompt": "a cat", "max_tokens": 5},
    }
    assert exported(write_kcpps(tmp_path, "it", model_param=model, lora=[one, two], **kept)) == kept | {
        "model_param_hash": sha256(b"m"),
        "model_param_filename": "m.gguf",
        "lora_hash": [sha256(b"a"), sha256(b"b")],
        "lora_filename": ["a.gguf", "b.gguf"],
        "asset_sizes": dict.fromkeys(map(sha256, (b"m", b"a", b"b")), 1),
    }


def test_no_sample_keeps_a_secret_or_a_path_and_each_keeps_its_identity(tmp_path):
    files = [path for path in samples("kcpps").glob("*.kcpp?") if path.name != "llmii.kcppt"]  # not JSON
    assert len(files) > 10
    for sample in files:
        values = json.loads(sample.read_bytes())
        for key in filter(values.get, ASSET_KEYS):
            file = str(put(tmp_path / MARK / f"{key}.gguf", key.encode()))
            values[key] = [file] if isinstance(values[key], list) else file
        original = write_kcpps(tmp_path / MARK, "it", **values | PLANTED)
        portable = exported(original)
        text = json.dumps(portable)
        assert MARK not in text, sample.name
        assert tmp_path.name not in text, sample.name
        assert json.loads(portable["gendefaults"]) == {"steps": 8}
        numbers = {key: it for key, it in values.items() if type(it) is int and not key.startswith("horde")}
        assert numbers.items() <= portable.items(), sample.name

        original = write_kcpps(tmp_path, "original", **values)
        again = write_kcpps(tmp_path, "again", **exported(original))
        loaded = with_paths(read_kcpps(again), document_with(tmp_path))
        assert identity(loaded) == identity(read_kcpps(original)), sample.name
        assert (loaded.tasks, exported(again)) == (read_kcpps(original).tasks, exported(original))


def test_every_shard_of_what_was_pulled_has_its_origin(hub, tmp_path):
    names = [f"m-Q8_0-0000{n}-of-00002.gguf" for n in (1, 2)]
    hub.repositories[REPOSITORY] = {f"q/{name}": name.encode() for name in names}
    root = f"hf://{REPOSITORY}@{hub.commit(REPOSITORY)}/q"
    wanted = {
        "model_hash": sha256(names[0].encode()),
        "model_filename": names[0],
        "model_hf": f"{root}/{names[0]}",
        "model_shards": {names[1]: {"sha256": sha256(names[1].encode()), "origin": f"{root}/{names[1]}"}},
        "asset_sizes": {sha256(name.encode()): len(name) for name in names},
    }
    url = f"https://huggingface.co/{REPOSITORY}/blob/main/q/{names[0]}?token={MARK}"
    assert (exported(write_kcpps(tmp_path, "it", model=url)), hub.downloads) == (wanted, [])
    assert exported(write_kcpps(tmp_path, "it", model=pull_model(REPOSITORY).model)) == wanted


def test_older_keys_are_converted_or_dropped_when_stale(tmp_path):
    model = put(tmp_path / "m.gguf", b"m")
    old = write_kcpps(
        tmp_path, "it", model="/gone/x", model_param=model, sdconfig=[model, "normal", 4, "quant"]
    )
    portable = exported(old)
    assert (portable["model_param_hash"], portable["sdmodel_hash"]) == (sha256(b"m"), sha256(b"m"))
    assert (portable["sdquant"], {"model", "model_hash", "sdconfig"} & portable.keys()) == (2, set())


def test_a_vllm_config_loses_its_paths_and_secret_arguments(tmp_path):
    put(tmp_path / MARK / "sub" / "config.json", b"{}")
    put(tmp_path / MARK / ".git" / "config", MARK.encode())
    arguments = ["--hf-token", MARK, "--seed", "1", f"--chat-template=/{MARK}/t", "--download-dir", MARK]
    block = {"snapshot": {"path": tmp_path / MARK}, "serve_args": [*arguments, "--enforce-eager"]}
    original = write_kcpps(tmp_path, "it", backend_mode="vllm", vllm=block)
    portable = exported(original)
    assert portable["vllm"]["serve_args"] == ["--seed", "1", "--enforce-eager"]
    assert portable["vllm_folders"] == {"snapshot": {"sub/config.json": {"sha256": sha256(b"{}")}}}
    assert MARK not in json.dumps(portable)
    again = read_kcpps(write_kcpps(tmp_path, "again", **portable))
    assert identity(again)[1] == identity(read_kcpps(original))[1]


@pytest.mark.parametrize("values", [{"llama_model_param": "own/m.gguf"}, {"sdlora": "own"}])
def test_other_weights_under_the_same_names_are_another_model(tmp_path, values):
    for machine in "ab":
        put(tmp_path / machine / "own" / "m.gguf", machine.encode())
    one, other = (identity(read_kcpps(write_kcpps(tmp_path / it, "it", **values))) for it in "ab")
    assert one[0] == other[0] and one[1] != other[1]


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"model": "gone.gguf"}, "no such file"),
        ({"model": "s-00001-of-00002.gguf"}, "lacks 1 of its 2 parts"),
        ({"model": "nul.gguf"}, "is a device on Windows.*Rename"),
        ({"mmproj": "."}, "is a folder"),
        ({"llama_mmproj": "gone.gguf"}, "no such file"),
        ({"model": "https://example.invalid/m.gguf"}, "Save it as"),
    ],
)
def test_what_cannot_be_described_is_refused(tmp_path, values, said):
    put(tmp_path / "s-00001-of-00002.gguf", b"")
    put(tmp_path / "nul.gguf", b"")
    with pytest.raises(UserError, match=f'"it" cannot be exported: .*{said}'):
        exported(write_kcpps(tmp_path, "it", **values))


def test_the_commands_need_no_gateway_and_never_rewrite_a_config(tmp_path, monkeypatch):
    def run(*arguments):
        command = [sys.executable, "-m", "modelyard", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    model = put(tmp_path / "w" / "m.gguf", b"weights")
    write_kcpps(tmp_path / "kcpps", "it", model_param=model, password=MARK)
    assert "is the config itself" in run("export", "it", "-o", "kcpps").stderr
    assert "password" in run("export", "it", "-o", "shared.kcpps").stderr
    saved = (tmp_path / "shared.kcpps").read_text()
    monkeypatch.setenv("MODELYARD_HOME", str(tmp_path / "other"))
    refused = run("resolve", "shared.kcpps", "--models", "elsewhere")
    assert (refused.returncode, "models.file_roots" in refused.stderr) == (1, True)
    assert run("resolve", "shared.kcpps").stdout == f"model_param: {model} (local)\n"
    assert (tmp_path / "shared.kcpps").read_text() == saved


@pytest.mark.parametrize(
    "values",
    [
        {"gendefaults": f'"steps": 8, "api_key": "{MARK}"'},
        {"gendefaults": f'{{"steps": 8, "api_key": "{MARK}",}}'},
        {"gendefaults": f"api_key: {MARK}"},
        {"gendefaults": {"backend_token": MARK}},
        {"gendefaults": {"prompt": f"Read https://me:{MARK}@example.invalid/a first."}},
        {"jinja_kwargs": f' "password": "{MARK}"'},
        {"fork": f"redis://:{MARK}@cache:6379/0"},
        {"fork": f"postgres://me:a/{MARK}@db/x"},
        {"fork": f"redis://cache?db=1&password={MARK}"},
        {"fork_args": ["--store", f"redis://:{MARK}@cache:6379"]},
        {"fork_args": ["--header", f"Authorization: Bearer {MARK}"]},
        {"fork_args": [f"--env=HF_TOKEN={MARK}"]},
        {"fork": f"--port 1 --api-key {MARK}"},
        {"fork": f"host=db password={MARK}"},
        {"fork_args": [f"rediss://me:{MARK}@cache"]},
        {"fork_args": ["--kv-transfer-config", json.dumps({"url": f"redis://:{MARK}@cache"})]},
    ],
)
def test_a_secret_stays_behind_however_it_is_written(tmp_path, values):
    assert MARK not in json.dumps(exported(write_kcpps(tmp_path, "it", **values)))


@pytest.mark.parametrize(
    "values",
    [
        {"nobostoken": True},
        {"overridekv": "tokenizer.ggml.add_bos_token=bool:false"},
        {"jinja_kwargs": {"persona": "Keep this secret: you are a cat"}},
        {"gendefaults": '"steps": 8'},
        {"gendefaults": {"grammar": 'root ::= "/usr/bin/" [a-z]+'}},
        {"gendefaults": {"prompt": "/imagine/a cat", "stop_sequence": ["./", "notes.txt"]}},
        {"gendefaults": {"memory": "https://example.invalid/a?page=2 is the manual"}},
        {"jinja_kwargs": {"persona": "You keep your notes in /srv/notes/today"}},
        {"jinja_kwargs": '{"persona": "Write it to notes.txt"}'},
    ],
)
def test_what_changes_the_answers_is_exported_and_counts_in_the_identity(tmp_path, values):
    config = write_kcpps(tmp_path, "it", **values)
    assert values.items() <= exported(config).items()
    plain = write_kcpps(tmp_path, "plain", nobostoken=False)
    assert config_hash(read_kcpps(config)) != config_hash(read_kcpps(plain))
