import textwrap

import pytest

from modelyard.base.problems import InvalidFile
from modelyard.config.editing.spans import parse
from modelyard.config.load import load_config
from tests.config.documents import errors, load, only_error

PLAIN = """\
version: v0.3
providers:
  models:
    - name: café
      backend_refs:
        - endpoint: 127.0.0.1:8000
"""


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "\r\n").encode(),
        PLAIN.rstrip(),
        PLAIN.replace(": ", ":\t"),
        PLAIN + 'x-note: "\\ud83d\\ude00"\n',
        f"---\n{PLAIN}---\n",
        PLAIN.replace("v0.3", "0.3"),
        PLAIN + "          api_key:\nrouting:\nlisteners:\n",
        PLAIN.replace("- endpoint", "- <<: *base\n          endpoint").replace(
            "version", "x-base: &base {provider: vllm, endpoint: other}\nversion"
        ),
        "replicaCount: 2\nconfig:\n" + textwrap.indent(PLAIN, "  "),
        "config: {version: v0.3}\nconfigOverride:\n" + textwrap.indent(PLAIN, "  "),
        "kind: Namespace\n---\nkind: ConfigMap\ndata:\n  config.yaml: |\n" + textwrap.indent(PLAIN, "    "),
    ],
)
def test_a_file_means_the_same_however_it_is_saved_or_wrapped(saved):
    config = load(saved)
    assert config.models == load(PLAIN).models
    assert list(config.models) == ["café"]
    assert config.warnings == ()


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "---\n"])
def test_an_empty_file_is_the_defaults(text):
    assert load(text).document == load_config(None).document


@pytest.mark.parametrize("written", ["3.10", "007", "2024-10-21", "true", "1e3", "12", "no", "0x1F"])
def test_text_that_looks_like_something_else_stays_as_written(written):
    config = load(PLAIN + f"          api_key: {written}\n      provider_model_id: {written}\n")
    (backend,) = config.models["café"].backends
    assert (backend.model, backend.secret) == (written, written)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("server:\n\tbind: x\n", 2, "not tabs"),
        ("server: {}\nlimits: {}\nserver: {}\n", 3, "first on line 1"),
        ('models:\n  config_dir: "C:\\kcpps"\n', 2, "single quotes"),
        ('server:\n  bind: "open\nlimits: {}\n', 2, "not valid YAML"),
        ("listeners:\n- port: 1\n\xa0\xa0api_keys: [abc]\n", 3, "no-break spaces"),
        ("version:\xa0v0.3\nserver: {}\n", 2, "no-break spaces"),
        ("version:\xa0v0.3\n\nserver: {}\n", 3, "no-break spaces"),
        ("```yaml\nserver: {}\n```\n", 1, "Remove the ``` lines"),
        ('server: "\\U99999999"\n', 1, "escape"),
        ('a: "\\ud83d\\ude00"\nserver: "\\U99999999"\n', None, "escape"),
        ('server: "\\ud83d"\n', 1, "half of a character"),
        ("server: {allowed_cidrs: [127.0.0.1, ::1]}\n", 1, "starts with a colon"),
        ("server: &v3.5 {}\n", 1, "Name anchors with letters"),
        ("server:\n  bind: x\n\t\nlimits: {}\n", 3, "not tabs"),
        ("%YAML 1.9\n---\nserver: {}\n", 1, "%YAML"),
        ('models: {config_dir: "C:\\0"}\n', 1, "NUL"),
        ("server: *nowhere\n", 1, "no &anchor"),
        ("server: &a [*a]\n", 1, "no &anchor"),
        ("server: !include other.yaml\n", 1, "tags"),
        ("- a\n- b\n", 1, "not a mapping"),
        ("server: {}\n---\nlimits: {}\n", 1, "2 YAML documents"),
        ("apiVersion: v1\nkind: Service\n", 1, "Service holds no document"),
        ("server: {}\n# café\n".encode("cp1252"), 2, "UTF-8"),
        ("version: v0.5\n", 1, "v0.3"),
        pytest.param("a: " + "[" * 100_000, 1, "Flatten it", id="deep"),
        pytest.param("- " * 100_000, 1, "Flatten it", id="deep-blocks"),
        pytest.param("#" * (9 << 20), None, "larger than 8 MB", id="huge"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(text, line, words):
    problem = only_error(text)
    assert problem.line == line
    assert words in str(problem)


@pytest.mark.parametrize("start", ["", "\ufeff", "# é🙂\r\n", 'x: "\\ud83d\\ude00"\n'])
def test_the_editor_finds_a_value_where_it_stands(start):
    text = f"{start}key: secret\n"
    value = parse(text)[0].children[-1]
    assert text[value.start : value.end] == "secret"


def test_an_alias_bomb_is_refused():
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 30)]
    assert "aliases expand" in only_error("\n".join(["a0: &a0 [x]", *levels])).message


def test_lines_inside_a_config_map_are_the_files_own():
    text = "kind: ConfigMap\ndata:\n  config.yaml: |\n    version: v0.3\n    listeners: 5\n"
    assert [(problem.line, problem.key) for problem in errors(text)] == [(5, "listeners")]


def test_a_missing_file_names_itself(tmp_path):
    with pytest.raises(InvalidFile, match=r"absent\.yaml.*cannot be read"):
        load_config(tmp_path / "absent.yaml")


def test_relative_paths_start_at_the_file(tmp_path):
    file = tmp_path / "sub" / "config.yaml"
    assert load("", file).document.models.config_dir == tmp_path / "sub" / "kcpps"
    assert load("", file, models_dir=tmp_path).document.models.config_dir == tmp_path


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("a ${SET} b", "a x$SET b"),
        ("$SET", "x$SET"),
        ("costs $5 or $SET", "costs $5 or $SET"),
        ("$5", "$5"),
        ("$${SET} ^a$", "${SET} ^a$"),
        ("${UNSET:-d} ${EMPTY:-d} ${UNSET-d} ${EMPTY-d}.", "d d d ."),
    ],
)
def test_variables_are_expanded_once(monkeypatch, written, meant):
    monkeypatch.setenv("SET", "x$SET")
    monkeypatch.setenv("EMPTY", "")
    config = load(PLAIN + f"routing:\n  modelCards:\n    - {{name: café, description: '{written}'}}\n")
    assert config.models["café"].card.description == meant
    assert config.warnings == ()


def test_a_variable_can_give_a_number(monkeypatch):
    monkeypatch.setenv("PORT", "9000")
    assert load("listeners:\n  - port: ${PORT}\n").document.listeners[0].port == 9000


def test_an_unset_variable_is_named_and_never_makes_a_blank_key():
    with pytest.raises(InvalidFile, match=r"(?s)NOT_SET_ANYWHERE is not set.*blank"):
        load("auth:\n  admin_keys:\n    - ${NOT_SET_ANYWHERE}\n")
