"""Which models on two machines count as one."""

import json

import pytest

from modelyard.config.load import load_config
from modelyard.local.assets.identity import model_hash
from modelyard.local.assets.index import HashIndex
from modelyard.local.catalog import Catalog, read_catalog
from modelyard.local.identity import files_from_document, missing_file, settings_hash
from tests.support.portable import put
from tests.support.stand_ins import write_kcpps


def entry_on(folder, settings, file="1"):
    """HERE in a setting stands for the machine's folder, in which every file but the weights holds `file`."""
    for name in ("f.json", "f.gguf", "f", "run.sh", "out.txt", "dir/config.json"):
        put(folder / name, file.encode())
    put(folder / "engine", b"\x7fELF" + file.encode()).chmod(0o755)
    settings = json.loads(json.dumps(settings).replace("HERE", folder.as_posix()))
    document = {key: settings.pop(key) for key in ("models", "llama") if key in settings}
    if "command" in settings:
        document["models"] = {"declared": {"m": {**settings, "command": [*settings["command"], "${PORT}"]}}}
    else:
        write_kcpps(folder / "kcpps", "m", **{"model_param": put(folder / "m.gguf", b"m"), **settings})
    config = load_config(put(folder / "config.yaml", json.dumps(document).encode()))
    return read_catalog(config, "llama_sdcpp", Catalog(), is_new_config=True).entries["m"], config.document


def identity(*machine):
    entry, document = entry_on(*machine)
    files = model_hash(entry.config, HashIndex().hash, files_from_document(entry, document))
    return settings_hash(entry, document), files


def override(*arguments, **others):
    return {"models": {"overrides": {"m": {"extra_args": arguments, **others}}}}


@pytest.mark.parametrize(
    "settings",
    [
        {"chatcompletionsadapter": "HERE/f.json"},
        {"chatcompletionsadapter": "../f.json"},
        {"lora": ["HERE/f.gguf"]},
        {"ttsdir": "HERE/dir"},
        {"llama_grammar_file": "HERE/f"},
        {"llama_control_vector_scaled": "HERE/f.gguf:0.5"},
        {"extra_args": ["--lora-modules", "sql=HERE/f.gguf"]},
        override("--lora", "HERE/f.gguf"),
        override(env={"LLAMA_ARG_CHAT_TEMPLATE_FILE": "HERE/f"}),
        {"llama": {"extra_args": ["--chat-template-file", "HERE/f"]}},
        {"command": ["serve", "-m", "f.gguf"]},
        {"command": ["serve", "--model=f"]},
        {"command": ["serve", "--disable-log-requests", "dir"]},
        {"command": ["sh", "-c", "serve -m 'f.gguf' --port"]},
        {"command": ["./run.sh"]},
        {"command": ["docker", "run", "-v", ".:/models:ro", "image", "-m", "/models/f.gguf"]},
        {"command": ["serve"], "env": {"MODEL": "f.gguf"}},
    ],
    ids=json.dumps,
)
def test_a_file_counts_by_its_content_and_not_by_its_folder(tmp_path, settings):
    one, same, other = (identity(tmp_path / name, settings, file) for name, file in ("a1", "b1", "c2"))
    assert one == same != other


@pytest.mark.parametrize(
    "settings",
    [
        {"llama_log_file": "HERE/out.txt"},
        {"command": ["./engine", "--log-file", "out.txt"]},
        {"command": ["serve"], "env": {"PID_FILE": "f"}},
    ],
    ids=json.dumps,
)
def test_an_engines_build_and_its_output_do_not_count(tmp_path, settings):
    assert identity(tmp_path / "a", settings, "1") == identity(tmp_path / "b", settings, "2")


@pytest.mark.parametrize(
    ("settings", "counts"),
    [
        ({"jinja_kwargs": {"system": "Be VALUE. Work in /srv/app"}}, True),
        ({"jinja_kwargs": '{"system": "/srv/VALUE/app"}'}, True),
        ({"jinja_kwargs": {"working_dir": "VALUE/app"}}, True),
        ({"jinja_kwargs": {"think_token": "VALUE"}}, True),
        ({"jinja_kwargs": {"key": "VALUE"}}, True),
        ({"gendefaults": '"logo_filename": "VALUE"'}, True),
        ({"note": "Be VALUE, as in /usr/share/doc"}, True),
        ({"llama_lora_scaled": ["/a/f.gguf", "VALUE"]}, True),
        ({"extra_args": ["--lora-modules", "VALUE=/a/x", "b=/a/y"]}, True),
        (override("--chat-template", "{{ VALUE }}</s>"), True),
        (override("-hfd", "VALUE/draft"), True),
        ({"command": ["serve"], "env": {"MODEL": "VALUE"}}, True),
        ({"command": ["serve"], "parameters": {"set": {"stop": "VALUE"}}}, True),
        ({"command": ["wake"], "url": "http://VALUE:9"}, True),
        ({"llama": {"extra_args": ["-t", "2", "--chat-template", "VALUE"]}}, True),
        ({"llama": {"extra_args": ["--cache_type_k=VALUE"]}}, True),
        ({"llama": {"extra_args": ["--seed", "-1", "-ngl", "VALUE", "--device=VALUE"]}}, False),
        ({"llama": {"extra_args": ["--hf-token", "VALUE"]}}, False),
        ({"gendefaults": {"api_key": "VALUE"}}, False),
        (override(env={"CUDA_VISIBLE_DEVICES": "VALUE"}), False),
        ({"command": ["serve"], "env": {"HF_TOKEN": "VALUE"}}, False),
    ],
    ids=json.dumps,
)
def test_a_setting_counts_unless_it_is_a_secret_or_the_machines(tmp_path, settings, counts):
    one, other = (json.loads(json.dumps(settings).replace("VALUE", value)) for value in ("one", "other"))
    assert (identity(tmp_path / "a", one) != identity(tmp_path / "b", other)) == counts


@pytest.mark.parametrize(
    ("settings", "is_broken"),
    [
        ({"model_param": "C:\\models\\gone.gguf"}, True),
        ({"mmproj": "gone.gguf"}, True),
        ({"mmproj": "gone.gguf", "ignoremissing": True}, False),
        ({"sdmodel": "gone.gguf"}, False),  # its text engine still works
        ({"model_param": "https://example.com/gone.gguf"}, False),
        ({"command": ["./gone.gguf.sh"]}, True),
        ({"command": ["./engine", "-m", "f.gguf", "--mmproj=HERE/my files/gone.gguf"]}, True),
        ({"command": ["./engine", "serve", "HERE/gone.gguf.d"]}, True),
        ({"command": ["sh", "-c", "serve -m 'gone.gguf' --port"]}, True),
        ({"command": ["env", "docker", "run", "-v", "HERE:/m:ro", "image", "-m", "/m/gone.gguf"]}, True),
        ({"command": ["env", "docker", "run", "-v", "volume:/m", "image", "-m", "/m/gone.gguf"]}, False),
        ({"command": ["env", "ssh", "box", "serve", "-m", "/m/gone.gguf"]}, False),
        ({"command": ["sh", "-c", "cd /m && serve -m gone.gguf --port"]}, False),
        ({"command": ["./engine", "-hf", "a/b", "--hf-file", "gone.gguf", "--alias", "gone.gguf"]}, False),
        ({"command": ["./engine", "-m", "https://example.com/gone.gguf"]}, False),
    ],
)
def test_a_model_is_broken_if_none_of_its_engines_has_its_files(tmp_path, settings, is_broken):
    assert ("gone.gguf" in (missing_file(entry_on(tmp_path, settings)[0]) or "")) == is_broken
