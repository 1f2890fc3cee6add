"""A short run of each target in `fuzz/`, always with the same random numbers."""

import contextlib

import pytest

from fuzz.targets import TARGETS, fault_in, seeded_inputs

COUNTS = {"yaml": 200, "kcpps": 500, "sse": 500, "replies": 400, "requests": 700, "heads": 300}
COUNTS |= {"translations": 600, "compressed": 300, "litellm": 100, "llama-swap": 100, "modelfiles": 100}
COUNTS |= {"outcomes": 300, "routers": 300, "prices": 500, "backups": 150, "placeholders": 200}
COUNTS |= {"personal-data": 50}


@pytest.mark.parametrize("name", TARGETS)
def test_no_input_raises_what_is_not_meant_for_the_user(name, tmp_path):
    with contextlib.ExitStack() as stack:
        target = TARGETS[name](tmp_path, stack)
        faults = {fault_in(target, data): data for data in seeded_inputs(target, COUNTS[name])}
    assert faults.keys() == {None}, {fault: data for fault, data in faults.items() if fault}
