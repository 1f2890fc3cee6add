import gzip

import msgspec
import pytest

from modelyard.base.problems import InvalidFile
from modelyard.routing.learning.outcomes import GradedPrompt, Outcome, read_outcomes
from modelyard.routing.learning.table import tabulate


def encode_line(graded):
    return msgspec.json.encode(graded) + b"\n"


GRADED = [
    GradedPrompt("Caf\u00e9\u2028or tea?\n", {"small": Outcome(0.5, 0.001), "big": None}, group="food"),
    GradedPrompt("2 + 2", {"big": Outcome(score=True)}),
]
CLEAN = b"".join(map(encode_line, GRADED))
BOM = b"\xef\xbb\xbf"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        BOM + CLEAN.replace(b"\n", b"\r\n"),
        b"\n" + CLEAN.replace(b"\n", b"\n \n"),
        b"".join(BOM + encode_line(each) for each in GRADED),
        gzip.compress(BOM + CLEAN),
        b"".join(gzip.compress(encode_line(each)) for each in GRADED),
    ],
    ids=["clean", "no last newline", "windows", "blank lines", "joined", "gzip", "joined gzip"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    (file := tmp_path / "outcomes.jsonl").write_bytes(content)
    assert read_outcomes(file) == GRADED


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"prompt": "cut sh', "truncated"),
        (b'{"prompt": "a", "outcomes": {"m": {"score": NaN}}}', "JSON has no NaN: write null"),
        pytest.param(b'{"prompt": "a", "b": %b}' % (b"[" * 10**5), "nested too deeply", id="deep"),
        (b'{"outcomes": {}}', "prompt"),
        (b'{"prompt": "a", "outcomes": {"m": {"score": 85}}}', "<= 1.0.*score"),
        (b'{"prompt": "a", "outcomes": {"m": {"score": 1, "cost": -1}}}', ">= 0.0.*cost"),
        (b'{"prompt": "a", "version": 2}', "version"),
        (b'{"prompt": "caf\xe9"}', "Save the file as UTF-8"),
    ],
)
def test_a_faulty_line_is_named(tmp_path, line, cause):
    (file := tmp_path / "outcomes.jsonl").write_bytes(CLEAN + b"\n" + line)
    with pytest.raises(InvalidFile, match=f"outcomes.jsonl:4: .*{cause}"):
        read_outcomes(file)


def test_a_cut_gzip_file_is_reported(tmp_path):
    (file := tmp_path / "outcomes.jsonl.gz").write_bytes(gzip.compress(CLEAN)[:-12])
    with pytest.raises(InvalidFile, match="gzip data is damaged"):
        read_outcomes(file)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("outcomes.CSV", b"prompt;score\r\ncaf\xe9;1\r\n", "a spreadsheet"),
        ("outcomes.xlsx", b"PK\x03\x04\xff", "a spreadsheet"),
        ("outcomes.json", BOM + b'[\n  {\n    "prompt": "a"\n  }\n]', "a JSON array"),
    ],
)
def test_another_format_is_named_once(tmp_path, name, content, cause):
    (file := tmp_path / name).write_bytes(content)
    with pytest.raises(InvalidFile, match=f"{cause}, and only JSON Lines") as raised:
        read_outcomes(file)
    assert len(raised.value.problems) == 1


def test_a_prompt_is_merged_however_each_line_spells_it():
    spellings = {"small": "Caf\u00e9 no. {}\nplease", "big": " Cafe\u0301\u00a0no. {}\r\nplease\n"}
    graded = [
        GradedPrompt(spelling.format(number), {model: Outcome(score=model == "big")})
        for model, spelling in spellings.items()
        for number in range(20)
    ]
    table = tabulate(graded)
    assert (table.models, table.scores.tolist()) == (["big", "small"], [[1, 0]] * 20)
