import importlib
import json
import re
import socket
import sys
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from modelyard.cli.main import main
from modelyard.config.load import load_config, load_config_text

OLDER = """\
providers:
  defaults: {default_model: m}
  models:
  - name: m
    backend_refs:
    - endpoint: a.test
"""


@pytest.fixture
def modelyard(monkeypatch, capsys, tmp_path):
    """Run the command in an empty folder, with no network. Gives its status and what it printed."""
    monkeypatch.chdir(tmp_path)
    # The command blocks this import, which other tests' libraries may need.
    monkeypatch.setitem(sys.modules, "pydantic.v1", importlib.import_module("pydantic.v1"))
    for name in ("socket", "getaddrinfo"):
        monkeypatch.setattr(socket, name, lambda *arguments, **options: pytest.fail("used the network"))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["modelyard", *arguments])
        with pytest.raises(SystemExit) as exited:
            main()
        return exited.value.code, "".join(capsys.readouterr())

    return run


def test_init_writes_a_starter_that_is_valid_and_never_overwrites(modelyard):
    assert modelyard("config", "init")[0] == 0
    assert modelyard("config", "validate") == (
        0,
        "config.yaml is valid: 1 provider model, 0 local models, 0 warnings.\n",
    )
    Path("config.yaml").write_text("# mine")
    assert modelyard("config", "init")[0] == 1
    assert Path("config.yaml").read_text() == "# mine"


def test_the_starters_examples_are_valid_once_uncommented(modelyard, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "a")
    monkeypatch.setenv("MODELYARD_KEY", "b")
    modelyard("config", "init")
    config = load_config_text(re.sub(r"(?m)^( +)# (?=[-a ])", r"\1", Path("config.yaml").read_text()))
    assert (list(config.models), config.warnings) == (["my-model", "claude"], ())


def test_validate_prints_every_error_and_exits_with_1(modelyard):
    Path("bad.yaml").write_text("listeners: [{port: x}]\nproviders: {defaults: {model: m}}\n")
    status, output = modelyard("config", "validate", "--config", "bad.yaml")
    assert status == 1
    assert [line.split(": ")[:3] for line in output.splitlines()] == [
        ["bad.yaml:1", "error", "listeners[0].port"],
        ["bad.yaml:2", "error", "providers.defaults.model"],
    ]


def test_validate_knows_which_gateway_will_serve(modelyard):
    Path("config.yaml").write_text(OLDER + "    reliability: {first_byte_timeout: 1s}\n")
    assert modelyard("config", "validate")[0] == 0
    assert modelyard("config", "validate", "--gateway", "extproc")[0] == 1


def test_validate_warns_of_a_bad_kcpps_file(modelyard):
    Path("config.yaml").touch()
    Path("kcpps").mkdir()
    Path("kcpps/broken.kcpps").write_text("{")
    status, output = modelyard("config", "validate")
    assert status == 0
    assert re.search(r"broken\.kcpps.*warning", output)


def test_migrate_writes_a_new_file_once(modelyard):
    Path("config.yaml").write_text(OLDER)
    Path("config.yaml").chmod(0o600)
    assert modelyard("config", "migrate") == (0, "Wrote config.migrated.yaml.\n")
    assert Path("config.yaml").read_text() == OLDER
    assert not load_config(Path("config.migrated.yaml")).is_older_shape
    assert Path("config.migrated.yaml").stat().st_mode == Path("config.yaml").stat().st_mode
    assert modelyard("config", "migrate")[0] == 1
    assert "already" in modelyard("config", "migrate", "-c", "config.migrated.yaml")[1]


def test_migrate_names_a_line_that_it_cannot_rewrite(modelyard):
    Path("config.yaml").write_text(OLDER.replace("name: m", "name:\tm"))
    status, output = modelyard("config", "migrate")
    assert (status, "Line 4" in output, "not tabs" in output) == (1, True, True)


def test_migrate_says_what_it_cannot_put_right(modelyard):
    Path("config.yaml").write_text(OLDER + "    - provider: openai\n")
    status, output = modelyard("config", "migrate")
    assert status == 1
    assert "cannot share a pool" in output


def test_the_schema_accepts_the_starter_and_catches_slips(modelyard):
    validator = jsonschema.Draft202012Validator(json.loads(modelyard("config", "schema")[1]))
    validator.check_schema(validator.schema)
    modelyard("config", "init")
    starter = Path("config.yaml").read_text()
    validator.validate(YAML(typ="safe").load(starter))
    for right, slip in (("endpoint:", "endpont:"), ("openai-compatible", "opnai"), ("10m", "soon")):
        assert not validator.is_valid(YAML(typ="safe").load(starter.replace(right, slip)))


def test_catalog_searches_models_providers_and_families(modelyard):
    output = modelyard("catalog", "DeepSeek")[1]
    assert all(part in output for part in ("deepseek/deepseek-v4-pro", "api.deepseek.com", "low,high,max"))
    assert "claude" not in output
    assert "Qwen/Qwen3.8-27B" in modelyard("catalog", "qwen/qwen3.8-27b")[1]
    assert modelyard("catalog", "antropic") == (
        1,
        'Nothing in the catalog matches "antropic". Did you mean "anthropic"?\n',
    )
