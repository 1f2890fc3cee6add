import json

import pytest

from modelyard.classifiers.personal_data.finding import find_shapes
from modelyard.classifiers.windows import plain
from tests.support.learned import signal

__all__ = ["signal"]

FIELDS = [
    ("ssn", "219099999", "US_SSN"),
    ("Social Security Number", "219099999", "US_SSN"),
    ("Passport number", "X1234567", "PASSPORT"),
    ("homePhone", "4155552671", "PHONE_NUMBER"),
    ("date_of_birth", "1988-03-03", "DATE_TIME"),
    ("drivers_license", "D1234567", "US_DRIVER_LICENSE"),
    ("Account No.", "12345678", "BANK_ACCOUNT"),
    ("MRN", "4432109", "MEDICAL_RECORD"),
    ("card_number", "1234567890123", "CREDIT_CARD"),
    ("tax_id", "123456789", "NATIONAL_ID"),
    ("Last name", "Okonkwo", "PERSON"),
]
LAYOUTS = {
    "csv": "id,{0},plan\n1,{1},pro\n",
    "csv, last column": "Here it is:\r\nplan,{0}\r\npro,{1}",
    "csv after words": "Sort this, please: id,{0},plan\n1,{1},pro",
    "csv with quotes": '"note","{0}","n"\n"a, b, c","{1}","2"',
    "csv with gaps": "id,{0},plan\n1,,pro\n2,,pro\n3,,free\n4,,pro\n5,{1},pro",
    "semicolons": "id;{0};plan\n1;{1};pro",
    "tsv": "id\t{0}\tplan\n1\t{1}\tpro",
    "one column": "{0}\n{1}\n",
    "numbered lines": "     1→id,{0},plan\n     2→1,{1},pro",
    "markdown": "| id | **{0}** | plan |\n|---|:-:|---|\n| 1 | {1} | pro |",
    "markdown on its side": "| Field | Value |\n|---|---|\n| {0} | {1} |",
    "psql": " id | {0} | plan\n----+-----+-----\n  1 | {1} | pro\n(1 row)",
    "data frame": "   id  {0}  plan\n0   1  {1}   pro",
    "html": "<table><tr>\n<th>id</th>\n<th>{0}</th></tr>\n<tr><td>1</td>\n<td>{1}</td></tr></table>",
    "sql": "INSERT INTO people (id, {0}, plan) VALUES (1, '{1}', 'pro');",
    "json rows": '{{"columns": ["id", "{0}", "plan"], "rows": [[1, "{1}", "pro"]]}}',
    "json records": '[{{"id": 1, "{0}": "{1}"}}]',
    "json columns": '{{\n  "{0}": [\n    "{1}"\n  ]\n}}',
    "form": "{0}:\n{1}\nSigned:\n",
    "spaced form": "**{0}**\r\n\r\n    {1}",
    "numbered form": "     1\t{0}:\n     2\t{1}",
    "log": "2025-01-02T03:04:05Z INFO saved {0}={1} took=3ms",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_bare_value_is_known_by_its_label(layout):
    for label, value, kind in FIELDS:
        text = LAYOUTS[layout].format(label, value)
        for sent in (text, json.dumps({"path": "a", "content": text, "mode": "w"})):
            assert kind in find_shapes(plain(sent)), sent


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_same_digits_under_another_label_pass(layout):
    assert not find_shapes(LAYOUTS[layout].format("order", "219099999"))


@pytest.mark.parametrize(
    "text",
    [
        "id,has_phone,order\n1,yes,4155552671",
        "Passport number:\n\nAmount due:\n1234567",
        "first_name: String\nlast_name = CharField(max_length=100)",
        "First name:\nLast name:\nCity:\n",
        "def send(self, phone, retries):\n    wait(1, 10000000, 2)",
    ],
)
def test_a_label_does_not_claim_its_neighbours_value(text):
    assert not find_shapes(text)


@pytest.mark.parametrize("before", range(5600, 6100, 50))
async def test_a_wide_table_is_read_wherever_a_long_text_is_cut(signal, before):
    read = await signal("pii", "pii", [{"name": "p", "pii_types_allowed": ["PERSON", "GPE", "ORGANIZATION"]}])
    table = "ssn" + ", some heading" * 20 + "\n219099999" + ", a value" * 20
    assert (await read(f"{'and ' * (before // 4)}\n{table}")).labels["p"].keys() == {"US_SSN"}


def test_a_row_is_read_beside_a_very_long_cell():
    assert "US_SSN" in find_shapes(f"notes,ssn\n{'a' * 140_000},219099999")
