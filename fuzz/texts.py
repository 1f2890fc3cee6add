"""Text that is searched for secrets: the document in the editor, and prompts."""

import contextlib
import json
import time

from fuzz.mutation import words_in
from modelyard.base.problems import InvalidFile
from modelyard.classifiers.personal_data.finding import find_shapes
from modelyard.classifiers.windows import plain
from modelyard.config.editing.whole_text import WholeText
from modelyard.config.yaml.reading import read_yaml

_DOCUMENT = """\
models:
  - name: a
    refs: [{endpoint: one, api_key: hunter2-one}]
  - name: b
    endpoint: two
    api_key: 'hunter2-two'
    headers: {"authorization": "Bearer hunter2-three"}
store: {url: "redis://me:hunter2-four@three"}
password: |
  hunter2-five
  hunter2-six
"""
_SAVED = WholeText(_DOCUMENT, b"salt")


class Placeholders:
    """An input is tried as the saved file, and as what someone typed over a file's shown text."""

    words = words_in("config/editing")
    seeds = (_DOCUMENT.encode(), _SAVED.shown().encode())

    def __init__(self, folder, stack):
        pass

    def check(self, data):
        text = data.decode(errors="replace")
        source = WholeText(text, b"another salt")
        shown = source.shown()
        with contextlib.suppress(InvalidFile):
            assert read_yaml(source.with_secrets(shown), None, []) == read_yaml(text, None, [])
        if "hunter2" not in text:
            with contextlib.suppress(InvalidFile):
                assert "hunter2" not in WholeText(_SAVED.with_secrets(text), b"salt").shown()


_PERSON = {"email": "ann@example.com", "phone": "+44 20 7946 0958", "card": "4111 1111 1111 1111"}
_PERSON |= {"iban": "GB82 WEST 1234 5698 7654 32", "birth date": "1 May 1980", "ssn": "078-05-1120"}
_PERSON |= {"address": "12 High Street, Leeds LS1 4AB", "password": "a1!bcdefg", "ip": "2001:db8::1"}
_LONG_TEXT = 140_000  # beyond the csv module's limit for a cell
_MOST_CPU_SECONDS = 5  # a search that is quadratic in so long a text takes far more


class PersonalData:
    """Before and after a `~` stand a text's start and end. What is between two is repeated."""

    words = words_in("classifiers/personal_data")
    seeds = (
        json.dumps(_PERSON).encode(),
        *(f"{it.join(_PERSON)}\n{it.join(_PERSON.values())}\n".encode() for it in (",", " | ", "   ")),
        b"<tr><th>Phone</th><th>SSN</th></tr><tr><td>555 0100</td><td>078-05-1120</td></tr>",
        b"phone, ssn\n~1~, 078-05-1120",
        b"password: ~a%40 ~",
    )

    def __init__(self, folder, stack):
        pass

    def check(self, data):
        text = data.decode(errors="replace")
        if len(parts := text.split("~", 2)) == 3 and parts[1]:
            text = parts[0] + parts[1] * (_LONG_TEXT // len(parts[1])) + parts[2]
        started = time.thread_time()
        assert all(0 < score <= 1 for score in find_shapes(plain(text)).values())
        assert time.thread_time() - started < _MOST_CPU_SECONDS
