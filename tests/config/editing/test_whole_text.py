import pytest

from modelyard.base.problems import InvalidFile
from modelyard.config.editing.merging import merge
from modelyard.config.editing.whole_text import WholeText
from tests.config.editing.test_hiding import SECRET_TEXTS

TEXT = """\
models:
  - name: a
    refs: [{endpoint: one, api_key: hunter2-one}]
  - name: b
    refs: [{endpoint: two, api_key: 'hunter2-two'}]
store: {url: "redis://me:hunter2@three"}
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("tail", ["", "\nbroken: ["])
@pytest.mark.parametrize("text", SECRET_TEXTS)
def test_a_secret_is_not_shown_and_not_lost_even_in_a_broken_file(text, tail, newline):
    if tail and text.startswith("x-mine"):  # only a parser can follow an alias, so it is known from before
        text = text.replace("hunter2", "long-hunter2")
    source = WholeText(f"{text}{tail}\n".replace("\n", newline), frozenset({"long-hunter2"}))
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
    assert "hunter2" not in WholeText(text).shown()


def test_secrets_follow_their_entries_when_those_are_moved_or_removed():
    def rearranged(text):
        lines = text.splitlines(keepends=True)
        return "".join([lines[5], lines[0], *lines[3:5]]).replace("name: b", "name: c")

    assert WholeText(TEXT).with_secrets(rearranged(WholeText(TEXT).shown())) == rearranged(TEXT)


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("name: a", 'name: "${HIDDEN_1}"', 2),
        ("name: a", "name: a  # ${HIDDEN_1}", 2),
        ("endpoint: one", "endpoint: elsewhere", 3),
        ("HIDDEN_2", "HIDDEN_1", 5),
        ("@three", "@elsewhere", 6),
        ("HIDDEN_2", "HIDDEN_9", 5),
        ("HIDDEN_2", "HIDDEN", 5),
    ],
)
def test_a_secret_goes_to_no_other_place_or_address(old, new, line):
    with pytest.raises(InvalidFile) as refusal:
        WholeText(TEXT).with_secrets(WholeText(TEXT).shown().replace(old, new))
    assert [each.line for each in refusal.value.problems] == [line]
    assert "hunter2" not in str(refusal.value)


def test_two_edits_are_merged_and_a_clash_keeps_both():
    assert merge("a\nb\nc\nd\n", "A\nb\nc\nd\n", "a\nb\nc\nd\ne\n") == ("A\nb\nc\nd\ne\n", 0)
    assert merge("a\nb\n", "A\nb\n", "A\nb\n") == ("A\nb\n", 0)
    assert merge("a\nb\n", "mine\nb\n", "b\n") == ("<<<<<<< yours\nmine\n=======\n>>>>>>> the file's\nb\n", 1)
