import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from modelyard.base.problems import InvalidFile
from modelyard.cli.main import app
from modelyard.config.importing.conversion import check_result, convert_file
from modelyard.config.load import load_config, load_config_text
from tests.support.gateway import eventually
from tests.support.local import Machine, answer_of, loaded
from tests.support.stand_ins import fake_model

FILE = Path(__file__).with_name("llama_swap.yaml")
KEY = {"authorization": "Bearer sk-a-key-from-llama-swap"}
FOUR = "models:\n" + "".join(f"  {name}: {{cmd: 'run --port ${{PORT}}'}}\n" for name in "abcd")


@pytest.fixture
def imported(tmp_path):
    def convert(text):
        (file := tmp_path / "llama-swap.yaml").write_text(text, encoding="utf-8")
        converted = convert_file(file)
        models = load_config_text(converted.text, None).document.models
        return models.declared, [each.key for each in converted.losses]

    return convert


@pytest.fixture
def machine(tmp_path, backend, monkeypatch):
    machine = Machine(tmp_path)
    for name in ("chat", "coder", "helper", "ranker"):
        fake_model(tmp_path / "my models" / f"{name}.gguf")
    monkeypatch.setenv("SWAP_KEY", KEY["authorization"].split()[1])
    monkeypatch.setenv("SWAP_ENGINE", str(machine.llama.path))
    monkeypatch.setenv("SWAP_MODELS", str(tmp_path / "my models"))
    monkeypatch.setenv("SWAP_PEER", f"http://{backend.endpoint}")
    return machine


async def test_an_imported_file_loads_swaps_and_lists_as_llama_swap_does(machine, serve, backend):
    converted = convert_file(FILE)
    assert [each.key for each in converted.losses] == ["models.ranker.metadata"]
    assert check_result(converted.text, None) == ([], [])
    gateway = await serve(converted.text)
    await eventually(lambda: sorted(machine.llama.running) == ["chat", "helper"])
    assert answer_of(await gateway.chat("chat:hot", headers=KEY)).startswith("chat")
    ranking = {"model": "ranker", "query": "a", "documents": ["a", "b"]}
    assert len((await gateway.http.post("/v1/rerank", json=ranking, headers=KEY)).json()["results"]) == 2
    assert await loaded(gateway) == ["chat", "helper", "ranker"]
    assert answer_of(await gateway.chat("coder", headers=KEY)).startswith("coder")
    assert await loaded(gateway) == ["coder", "helper"]
    listing = (await gateway.http.get("/v1/models", headers=KEY)).json()["data"]
    assert {each["id"] for each in listing} - {"ranker"} == {"chat", "helper", "den/big", "den/chat"}
    for name in ("big", "den/big"):
        assert (await gateway.chat(name, headers=KEY)).status_code == 200
        sent = backend.requests[-1]
        assert (sent.json["model"], sent.json["provider"]) == ("big", {"zdr": True})
    assert (await gateway.chat("chat")).status_code == 401


def test_macros_comments_quotes_and_times(machine):
    models = load_config_text(convert_file(FILE).text, None).document.models
    chat = models.declared["chat"]
    weights = str(machine.folder / "my models" / "chat.gguf")
    assert chat.command[3:] == ("--port", "${PORT}", "--model", weights, "--alias", "costs $5")
    assert (chat.parameters.remove, chat.parameters.set) == (("top_k",), {"temperature": 0.25, "stop": []})
    assert (models.idle_unload, chat.idle_unload, models.declared["coder"].idle_unload) == (600, 60, 0)
    assert models.declared["ranker"].serves == ("rerank",)


def test_serving_such_a_file_points_to_the_import():
    with pytest.raises(InvalidFile, match=r"(?s)llama-swap file.*config import"):
        load_config(FILE)


def test_windows_commands_keep_their_backslashes(imported):
    declared, _ = imported(
        r"""models: {a: {cmd: 'C:\llama\llama-server.exe -m "D:\my ai\a" --port 9001 --x "{\"a\":1}"'}}"""
    )
    assert declared["a"].command[::2] == (
        r"C:\llama\llama-server.exe",
        r"D:\my ai\a",
        "9001",
        '{"a":1}',
    )
    assert declared["a"].url == "http://127.0.0.1:9001"


def test_any_text_survives_and_no_break_spaces_are_reported(imported):
    declared, lost = imported("models: {a: {cmd: 'run 👩\u200d🔬 a\xa0b ${PORT}'}}")
    assert (declared["a"].command[1:3], lost) == (("👩\u200d🔬", "a\xa0b"), ["models.a.cmd"])


def test_a_matrix_unloads_what_shares_no_set(imported):
    declared, lost = imported(FOUR + "matrix: {vars: {x: a}, sets: {llms: x | b, both: +llms & c}}")
    assert {name: (each.swap_group, each.unloads) for name, each in declared.items()} == {
        "a": ("a-group", ("alone",)),
        "b": ("a-group", ("alone",)),
        "c": ("c", ("alone",)),
        "d": ("alone", ("a-group", "c")),
    }
    assert lost == []
    router = "routing: {router: {use: matrix, settings: {matrix: {sets: {two: a & b | b & c | a & c}}}}}"
    assert imported(FOUR + router)[1] == ["routing.router.settings.matrix.sets"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("macros: {a: '${a}x'}\nmodels: {m: {cmd: 'run ${a} ${PORT}'}}", "refers to itself"),
        ("""models: {m: {cmd: 'run "open ${PORT}'}}""", "never closed"),
        (FOUR + "matrix: {sets: {s: (a & b}}", "cannot be read"),
        (FOUR + "matrix: {sets: {s: a & +s}}", "cannot be read"),
    ],
)
def test_a_broken_file_is_refused_with_the_cause(imported, text, said):
    with pytest.raises(InvalidFile, match=said):
        imported(text)


def test_litellm_request_fields_become_defaults(tmp_path):
    params = "{model: openai/gpt-5, api_key: k, reasoning_effort: low, extra_body: {route: {ids: []}}}"
    (file := tmp_path / "litellm.yaml").write_text(
        f"model_list: [{{model_name: m, litellm_params: {params}}}]"
    )
    converted = convert_file(file)
    defaults = load_config_text(converted.text, None).models["m"].parameters.defaults
    assert defaults == {"reasoning_effort": "low", "route": {"ids": []}}
    assert not any("model_list" in each.key for each in converted.losses)


def test_a_key_that_holds_anchors_is_not_reported_as_lost(imported):
    declared, losses = imported("x-all: &all {ttl: 5}\nmodels:\n  a: {<<: *all, cmd: 'run --port ${PORT}'}\n")
    assert (declared["a"].idle_unload, losses) == (5, [])


def test_the_command_that_is_suggested_can_be_pasted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("old.yaml").write_text(FOUR)
    said = CliRunner().invoke(app, ["config", "import", "old.yaml", "--output", "my models.yaml"]).stdout
    assert shlex.split(said.splitlines()[-1])[:4] == ["modelyard", "serve", "--config", "my models.yaml"]
