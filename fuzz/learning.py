"""The files of learned routing: outcomes, prompts to collect, and fitted routers."""

import contextlib
import gzip
import json

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from fuzz.mutation import words_in
from modelyard.base.problems import UserError
from modelyard.config.schema.routing.algorithms import LearnedSettings
from modelyard.gateway.collecting.journal import opened_journal
from modelyard.gateway.collecting.prompts import PromptToCollect, in_asking_order, read_prompts
from modelyard.routing.learning.fitted import read_router
from modelyard.routing.learning.outcomes import read_outcomes
from modelyard.routing.learning.policy import policy_for
from modelyard.routing.learning.table import tabulate
from tests.support.outcomes import fitted_file, graded_lines

_LINES = "".join(json.dumps(line) + "\n" for line in graded_lines(22)).encode()
_ASKED = b'{"prompt": "2 + 2", "expected": [4, "four"], "system": "Hi", "group": 1, "private": true}\n'
_ANSWERED = b'{"prompt":"a", "answer": 1, "version": 1, "outcomes": {"m": {"score": true}, "n": null}}\n'


class OutcomeFiles:
    words = words_in("routing/learning", "gateway/collecting")
    seeds = (_LINES, _ASKED * 2, _ANSWERED * 2, gzip.compress(_ANSWERED, mtime=0), b"prompt,score\r\na,1\r\n")

    def __init__(self, folder, stack):
        self._file = folder / "outcomes.jsonl"

    def check(self, data):
        self._file.write_bytes(data)
        with contextlib.suppress(UserError):
            table = tabulate(read_outcomes(self._file))
            assert 0 <= np.nanmin(table.scores) <= np.nanmax(table.scores) <= 1
        with contextlib.suppress(UserError):
            assert all(all(each.right_answers) for each in in_asking_order(read_prompts(self._file)))
        try:
            with opened_journal(self._file) as journal:
                journal.add(PromptToCollect("new"), "m", {"score": 1})
        except UserError:
            return
        assert "new" in [each.prompt for each in read_outcomes(self._file)]


class RouterFiles:
    """An input describes a file: its metadata, and the shape, type and first number of some arrays."""

    words = (b"int32", b"float16", b"float64", b"bool", b"uint8", b"small")

    def __init__(self, folder, stack):
        self._file = fitted_file(folder, graded_lines(25))
        self._arrays = load_file(self._file)
        with safe_open(self._file, "numpy") as opened:
            self._about = opened.metadata()
        changes = [{name: [each.shape, str(each.dtype), 1]} for name, each in sorted(self._arrays.items())]
        changes += [{"models": ["big", "small"]}, {"version": 1}] * 3
        self.seeds = tuple(json.dumps(each).encode() for each in changes)

    def check(self, data):
        try:
            with np.errstate(all="ignore"):
                self._write(json.loads(data))
        except Exception:  # it describes no file, so it is the file
            self._file.write_bytes(data)
        with contextlib.suppress(UserError):
            router = read_router(self._file)
            policy = policy_for(router.trials.among([0, 1]), LearnedSettings(file=str(self._file)))
            assert np.isfinite(policy.merits(*router.predictor.predict("Prove it"))).all()
            assert ", ".join(router.models) and router.models.index(router.models[0]) == 0

    def _write(self, changes):
        arrays, about = dict(self._arrays), dict(self._about)
        for name, change in changes.items():
            if name not in arrays:
                about[name] = json.dumps(change)
                continue
            shape, kind, first = change
            if max(np.ravel(shape), default=0) > 2000:
                raise ValueError("too large to try")
            arrays[name] = np.resize(arrays[name], shape).astype(kind)
            arrays[name].flat[:1] = first
        save_file(arrays, self._file, about)
