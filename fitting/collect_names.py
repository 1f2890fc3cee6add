"""Writes the lists of names that the `pii` signal ships.

    uv run --with faker python -m fitting.collect_names WORDNET_FOLDER

The folder holds WordNet 3.0's `data.noun`; Debian has it in `wordnet-base`.
"""

import gzip
import importlib
import json
import pkgutil
import re
import sys
from pathlib import Path

import faker.providers.person as people
from faker.providers.person.en_US import Provider as American

from modelyard.classifiers.personal_data.names import LISTS

PERSON_FILE = "18"  # WordNet's noun.person, which has characters of myth and fiction too
COMMONEST_SURNAMES = 100


def from_faker(prefix):
    found = set()
    for locale in pkgutil.iter_modules(people.__path__):
        provider = importlib.import_module(f"{people.__name__}.{locale.name}").Provider
        for key in dir(provider):
            if re.match(prefix, key) and isinstance(names := getattr(provider, key), tuple | list | dict):
                found |= {name for name in names if isinstance(name, str)}
    return {name.lower() for name in found if len(name) > 2 and name.isalpha() and name[0].isupper()}


def from_wordnet(folder):
    for line in (folder / "data.noun").read_text("utf-8").splitlines():
        fields = line.split()
        if "@i" in fields and fields[1] == PERSON_FILE:
            yield from (name.replace("_", " ") for name in fields[4 : 4 + 2 * int(fields[3], 16) : 2])


def main():
    # Too many private people are called John Smith or James Brown for the famous ones to excuse the name.
    common = sorted(American.last_names, key=American.last_names.get)[-COMMONEST_SURNAMES:]
    famous = {
        name.lower()
        for name in from_wordnet(Path(sys.argv[1]))
        if len(words := name.split()) > 2 or (len(words) == 2 and words[1] not in common)
    }
    lists = {
        "given": from_faker(r"first_\w*names"),
        "surnames": from_faker(r"\w*last_\w*names"),
        "famous": famous,
    }
    text = json.dumps({key: sorted(names) for key, names in lists.items()}, ensure_ascii=False)
    LISTS.write_bytes(gzip.compress(text.encode(), mtime=0))
    print({key: len(names) for key, names in lists.items()})


if __name__ == "__main__":
    main()
