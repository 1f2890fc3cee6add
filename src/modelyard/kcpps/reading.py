"""Reads a `.kcpps` file, and reports all that is wrong with it by line."""

import json
import os
import re
import stat
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeVar

from modelyard.base.problems import InvalidFile, Problem, nearest
from modelyard.kcpps.assets import ASSET_KEYS, Asset, read_assets
from modelyard.kcpps.config import DERIVED_KEY, SYSTEM_PROMPT_KEY, Kcpps
from modelyard.kcpps.legacy import normalise
from modelyard.kcpps.names import id_of
from modelyard.kcpps.portable import read_bundles
from modelyard.kcpps.unload_policy import FAMILIES, UnloadPolicy, parse_unload_policy
from modelyard.kcpps.values import BadValue, Repeated, Values, parse_json
from modelyard.kcpps.vllm import read_vllm_block

_T = TypeVar("_T")
_Severity = Literal["error", "warning"]

_LARGEST_MB = 50  # KoboldCpp's own limit; a file may embed a whole story
_LONGEST_IDLE = 604_800
_ROUTER_KEYS = (
    *("router_unload_policy", "router_jinja_kwargs_precedence"),
    *("router_idle_unload_seconds", "router_run_separate", SYSTEM_PROMPT_KEY, DERIVED_KEY),
)
# These are read without starting an engine, so they are validated in every file.
_COUNTS = (
    *("contextsize", "llama_contextsize", "embeddingsmaxctx"),
    *("gpulayers", "batchsize", "defaultgenamt", "genlimit"),
)
_SWITCHES = ("usecpu", "noflashattention", "gendefaultsoverwrite", "reasoning_preserve", "embeddingsgpu")


def read_kcpps(path: Path) -> Kcpps:
    """Raises InvalidFile."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode) or status.st_size > _LARGEST_MB * 2**20:
            raise _invalid(path, f"is not a settings file of at most {_LARGEST_MB} MB")
        content = path.read_bytes()
    except OSError as error:
        raise _invalid(path, f"cannot be read: {error.strerror}") from error
    return parse_kcpps(content, path, status.st_mtime)


def parse_kcpps(content: bytes, path: Path, mtime: float = 0.0) -> Kcpps:
    """Parses `content` as if it were the file at `path`. Raises InvalidFile."""
    saved = _parse_object(content, path)
    raw = {sys.intern(key): value for key, value in saved.items()}  # files share about 150 keys
    report = _Report(path, content)
    values = report.attempt(lambda: normalise(raw), Values(raw))
    folder = Path(os.path.abspath(path.parent))  # noqa: PTH100 - folds ".." and keeps links
    keys = [key for key in ASSET_KEYS if values.has(key) or f"{key}_hash" in raw]
    assets: dict[str, tuple[Asset, ...]]
    assets = report.attempt(lambda: {key: read_assets(values, key, folder) for key in keys}, {})
    report.check_each(_COUNTS, values.integer)
    report.check_each(_SWITCHES, values.flag)
    report.check_each(("downloaddir",), values.text)
    report.check_names(saved)
    family = report.attempt(lambda: values.choice("backend_mode", FAMILIES), None)
    has_block = family == "vllm" or (family is None and bool(raw.get("vllm")))
    precedence = report.attempt(
        lambda: values.choice("router_jinja_kwargs_precedence", ("config", "client")), None
    )
    config = Kcpps(
        id=id_of(path),
        file=folder / path.name,
        mtime=mtime,
        raw=raw,
        values=values,
        assets={key: found for key, found in assets.items() if found},
        backend_mode="vllm" if has_block else family,
        unload_policy=report.attempt(
            lambda: parse_unload_policy(raw.get("router_unload_policy")), UnloadPolicy()
        ),
        run_separate=bool(report.attempt(lambda: values.flag("router_run_separate"), None)),
        run_embed_separate=bool(report.attempt(lambda: values.flag("run_embed_separate"), None)),
        idle_unload_seconds=report.attempt(lambda: _idle_seconds(values), None, "warning"),
        jinja_kwargs=report.attempt(lambda: _jinja_kwargs(values), {}),
        jinja_precedence=precedence or "config",
        gendefaults=report.attempt(lambda: values.mapping("gendefaults"), {}, "warning"),
        vllm=report.attempt(lambda: read_vllm_block(values, folder), None) if has_block else None,
        system_prompt=report.attempt(lambda: values.text(SYSTEM_PROMPT_KEY), None) or "",
        bundles=report.attempt(lambda: read_bundles(raw), ()),
        warnings=tuple(report.problems),
    )
    if any(problem.severity == "error" for problem in report.problems):
        raise InvalidFile(report.problems)
    return config


def _idle_seconds(values: Values) -> int | None:
    seconds = values.integer("router_idle_unload_seconds")
    if seconds is not None and not 0 <= seconds <= _LONGEST_IDLE:
        raise BadValue("router_idle_unload_seconds", f"must be from 0 to {_LONGEST_IDLE}")
    return seconds


def _jinja_kwargs(values: Values) -> dict[str, Any]:
    kwargs = {key: value for key, value in values.mapping("jinja_kwargs").items() if value is not None}
    if values.get("jinjathink") != "default" and (thinks := values.flag("jinjathink")) is not None:
        kwargs["enable_thinking"] = thinks
    return kwargs


def _invalid(path: Path, message: str, remedy: str = "", line: int | None = None) -> InvalidFile:
    return InvalidFile([Problem("error", message, remedy, path, line)])


def _parse_object(content: bytes, path: Path) -> dict[str, Any]:
    try:
        document = parse_json(content)
        json.dumps(document, ensure_ascii=False).encode()  # no engine or reply could carry a lone surrogate
    except UnicodeEncodeError as error:
        escape = ascii(error.object[error.start])
        raise _invalid(path, f"holds {escape}, which is half of a character", "Remove it.") from error
    except json.JSONDecodeError as error:
        message = f"is not valid JSON at column {error.colno}: {error.msg}"
        raise _invalid(path, message, _json_remedy(error), error.lineno) from error
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise _invalid(path, "is not UTF-8 text", "Save it again as UTF-8.", line) from error
    except (ValueError, RecursionError) as error:
        raise _invalid(path, "is nested too deeply, or holds too long a number") from error
    if not isinstance(document, dict):
        raise _invalid(path, "is not a JSON object", 'Start from {"model_param": "model.gguf"}.', 1)
    return document


def _json_remedy(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not error.doc.strip():
        return "The file is empty."
    if rest.startswith("```"):
        return "Remove the ``` lines around it."
    if "escape" in error.msg:
        return "Write paths with / or with doubled backslashes."
    if rest.startswith(("True", "False", "None")):
        return "Write true, false and null in lower case."
    if rest.startswith(("//", "/*", "#")):
        return "Remove the comment: JSON has none."
    if rest.startswith(("'", "“", "‘")):
        return "Use straight double quotes."
    if "trailing comma" in error.msg or (before.endswith(",") and rest.startswith(("}", "]"))):
        return "Remove the comma before the closing bracket."
    return "Correct it, or save the file again from KoboldCpp."


class _Report:
    def __init__(self, path: Path, content: bytes) -> None:
        self._path = path
        self._content = content
        self.problems: list[Problem] = []

    def attempt(self, read: Callable[[], _T], otherwise: _T, severity: _Severity = "error") -> _T:
        try:
            return read()
        except BadValue as error:
            self._add(severity, error.key, str(error), "It is ignored." if severity == "warning" else "")
            return otherwise

    def check_each(self, keys: tuple[str, ...], read: Callable[[str], object]) -> None:
        for key in keys:
            try:
                read(key)
            except BadValue as error:
                self._add("error", key, str(error))

    def check_names(self, raw: dict[str, Any]) -> None:
        """Other unknown keys are not reported: every KoboldCpp version and fork adds its own."""
        for key in raw:
            if key.startswith("router_") and key not in _ROUTER_KEYS:
                self._add("warning", key, "is not known", f'Did you mean "{nearest(key, _ROUTER_KEYS)}"?')
        if isinstance(raw, Repeated):
            self._add("warning", raw.repeated[0], "is written twice, and the last one counts", "Remove one.")

    def _add(self, severity: _Severity, key: str, message: str, remedy: str = "") -> None:
        text = self._content.decode(json.detect_encoding(self._content), errors="replace")
        match = re.search(rf'"{re.escape(key)}"\s*:', text)
        line = text.count("\n", 0, match.start()) + 1 if match else None
        problem = Problem(severity, message, remedy, self._path, line, key)
        if problem not in self.problems:
            self.problems.append(problem)
