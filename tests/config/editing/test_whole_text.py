import re

import pytest

from modelyard.base.problems import InvalidFile
from modelyard.config.editing.hiding import hide_values
from modelyard.config.editing.merging import merge
from modelyard.config.editing.patching import patch
from modelyard.config.editing.routing import DocumentEditor
from modelyard.config.editing.spans import parse
from modelyard.config.editing.whole_text import WholeText
from tests.config.editing.test_hiding import SECRET_TEXTS
from tests.support.needs import samples

TEXT = """\
models:
  - name: a
    refs: [{endpoint: one, api_key: hunter2-one}]
  - name: b
    refs: [{endpoint: two, api_key: 'hunter2-two'}]
store: {url: "redis://me:hunter2@three"}
"""
SOURCE = WholeText(TEXT, b"salt")
FIRST, SECOND, _ = re.findall(r"HIDDEN_\w+", SOURCE.shown())


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("tail", ["", "\nbroken: ["])
@pytest.mark.parametrize("text", SECRET_TEXTS)
def test_a_secret_is_not_shown_and_not_lost_even_in_a_broken_file(text, tail, newline):
    if tail and text.startswith("x-mine"):  # only a parser can follow an alias, so it is known from before
        text = text.replace("hunter2", "long-hunter2")
    source = WholeText(f"{text}{tail}\n".replace("\n", newline), b"salt", frozenset({"long-hunter2"}))
    shown = source.shown()
    assert "hunter2" not in shown
    assert source.with_secrets(shown.replace(tail, "") + "# new\n") == f"{text}\n# new\n".replace(
        "\n", newline
    )


@pytest.mark.parametrize(
    "text",
    [
        "a:\n  b: 1\n  api_key hunter2\n  c: 1",
        "a:\n  b: 1\n  api_key:hunter2\n  c: 1",
        "a: 1\n\tapi_key: hunter2",
        "keys:\n  - one\n - hunter2",
        "a: 1\nhunter2\nb: 1",
        'a: [{endpoint: b, "api_key": "hunter2}]',
    ],
)
def test_a_slip_beside_a_secret_does_not_show_it(text):
    assert "hunter2" not in WholeText(text, b"salt").shown()


def test_secrets_follow_their_entries_when_those_are_moved_or_removed():
    def rearranged(text):
        lines = text.splitlines(keepends=True)
        return "".join([lines[5], lines[0], *lines[3:5]]).replace("name: b", "name: c")

    assert SOURCE.with_secrets(rearranged(SOURCE.shown())) == rearranged(TEXT)


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("name: a", f'name: "${{{FIRST}}}"', 2),
        ("name: a", f"name: a  # ${{{FIRST}}}", 2),
        ("endpoint: one", "endpoint: elsewhere", 3),
        (SECOND, FIRST, 5),
        ("@three", "@elsewhere", 6),
        (SECOND, "HIDDEN_9", 5),
        (SECOND, "HIDDEN", 5),
    ],
)
def test_a_secret_goes_to_no_other_place_or_address(old, new, line):
    with pytest.raises(InvalidFile) as refusal:
        SOURCE.with_secrets(SOURCE.shown().replace(old, new))
    assert [each.line for each in refusal.value.problems] == [line]
    assert "hunter2" not in str(refusal.value)


def test_the_words_round_a_secret_may_change():
    source = WholeText("command: serve --api-key hunter2 --threads 1\n", b"salt")
    assert source.with_secrets(source.shown().replace("threads", "n")) == source.text.replace("threads", "n")


@pytest.mark.parametrize("sample", ["loopers", "authz-rbac", "exhaustive"])
def test_a_sample_is_the_same_after_saving_it_or_each_of_its_decisions_untouched(sample):
    text = samples(f"v0.3/{sample}.yaml").read_text(encoding="utf-8")
    source = WholeText(text, b"salt")
    assert source.with_secrets(source.shown()) == text
    editor = DocumentEditor(parse(text)[0].value)
    for recipe, owner in editor.recipes().items():
        for decision in hide_values(owner["routing"].get("decisions", [])):
            editor.put_decision(recipe, decision, decision["name"])
    assert patch(text, editor.tree) == text


def test_two_edits_are_merged_and_a_clash_keeps_both():
    assert merge("a\nb\nc\nd\n", "A\nb\nc\nd\n", "a\nb\nc\nd\ne\n") == ("A\nb\nc\nd\ne\n", 0)
    assert merge("a\nb\n", "A\nb\n", "A\nb\n") == ("A\nb\n", 0)
    assert merge("a\nb\n", "mine\nb\n", "b\n") == ("<<<<<<< yours\nmine\n=======\n>>>>>>> the file's\nb\n", 1)


def test_the_key_that_was_deleted_goes_though_the_list_grew_meanwhile():
    text = "keys:\n  - a\n  - b\n  - c\n  - d\n"
    opened, now = WholeText(text, b"salt").shown(), WholeText(text.replace("- a", "- z\n  - a"), b"salt")
    typed = opened.replace(opened.splitlines(keepends=True)[3], "")
    assert now.with_secrets(merge(opened, typed, now.shown())[0]) == now.text.replace("  - c\n", "")


def test_a_broken_file_hides_no_more_than_its_secrets():
    text = "models:\n  - name: a\n    api_key: hunter2\n - name: b\n    api_key_env: MY_KEY\n"
    assert re.sub(r"\$\{\w+\}", "hunter2", WholeText(text, b"salt").shown()) == text


def test_a_stray_crlf_does_not_change_the_ending_of_every_other_line():
    source = WholeText("a: 1\r\nb: 2\nc: 3\n", b"salt")
    assert source.with_secrets(source.shown()) == "a: 1\nb: 2\nc: 3\n"


def test_a_secret_that_models_share_may_go_only_to_their_addresses():
    source = WholeText("".join(f"- {{endpoint: host{n}, api_key: hunter2-all}}\n" for n in range(3)), b"salt")
    assert source.with_secrets(source.shown().replace("host0", "host2")).count("hunter2-all") == 3
    with pytest.raises(InvalidFile, match="was moved"):
        source.with_secrets(source.shown().replace("host0", "host3"))


def test_secrets_that_start_alike_or_overlap_are_hidden_wherever_they_stand():
    secrets = frozenset({"hunter2-a", "hunter2-and-more", "more-than-that"})
    shown = WholeText("a: x hunter2-and-more-than-that x\nb: hunter2-a", b"salt", secrets).shown()
    assert re.sub(r"\$\{HIDDEN_\w+\}", "*", shown) == "a: x * x\nb: *"
