"""Changes to JSON and YAML that mostly keep the syntax, so that inputs get past the parser."""

import json
import re
from pathlib import Path

import modelyard

AWKWARD = [
    *(b"null", b"true", b"false", b"0", b"-1", b"0.5", b"1e308", b"1e999", b"NaN", b"-Infinity"),
    *(b"4294967296", b"9223372036854775808", b"9" * 400, b"9" * 5000, b'"inf"', b'"nan"', b'"1e999"'),
    *(b'""', b'" "', b'"\\u0000"', b'"a\\r\\nb"', b'"\\ud83d"', b'"\xff"', '"İ²🙂"'.encode(), '"²"'.encode()),
    *(b'"~nobody-here/x"', b'"/"', b'"../x"', b'"(["', b'"{0}%s"', b'"http://["', b'"data:;base64,="'),
    *(b'"%b"' % (b"x" * 5000), b"[" * 300 + b"]" * 300, b"[" * 900 + b"]" * 900, b"[" * 5000 + b"]" * 5000),
    *(b"[]", b"{}", b"[null]", b"[[]]", b"[{}]", b'[""]', b"[1,2]", b'{"type":[]}', b'{"":{"":1}}'),
]
_VALUE_START = re.compile(rb'(?:": ?|: |- |\[|, )(?=\S)')
_scan = json.JSONDecoder().raw_decode


def words_in(*packages):
    """The names that this code could look for."""
    root = Path(modelyard.__file__).parent
    source = b"".join(file.read_bytes() for each in packages for file in sorted((root / each).rglob("*.py")))
    return sorted({a or b for a, b in re.findall(rb'"([A-Za-z_.]{2,40})"|\n    ([a-z_]{2,40}): ', source)})


def mutate(data, random, seeds, words):
    if b"\0" in data and random.random() < 0.8:  # in a binary format, offsets must stay true
        at = random.randrange(len(data))
        return data[:at] + random.choice([b"\0", b"\xff", random.randbytes(1)]) + data[at + 1 :]
    start, end = _some_value(data, random)
    donor = random.choice(seeds)
    borrowed = donor[slice(*_some_value(donor, random))]
    word = b'"%b"' % random.choice(words)
    value = random.choice([*random.choices(AWKWARD, k=4), borrowed, word])
    way = random.random()
    if way < 0.6:
        return data[:start] + value + data[end:]
    if way < 0.9 and (braces := [match.end() for match in re.finditer(rb'\{(?=\s*")', data)]):
        at = random.choice([braces[0], *braces])
        return b"%b%b: %b, %b" % (data[:at], word, value, data[at:])
    at = random.randrange(len(data) + 1)
    return data[:at] + random.randbytes(random.randrange(3)) + data[at + random.randrange(8) :]


def _some_value(data, random):
    start = random.choice([match.end() for match in _VALUE_START.finditer(data)] or [len(data)])
    try:
        return start, _scan(data.decode("latin-1"), start)[1]
    except (ValueError, RecursionError):
        return start, start + len(data[start:].partition(b"\n")[0])
