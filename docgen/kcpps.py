"""The `.kcpps` keys, with the flags that the engines' modules give them.

kcpps.toml says what the source's tables cannot. `tests/docs/test_reference.py` fails if it names a key
that the source does not read.
"""

import ast
import inspect
import tomllib
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from docgen.markdown import code_list, page, table
from modelyard.kcpps import legacy
from modelyard.kcpps.assets import ASSET_KEYS
from modelyard.local.engines import vllm, whisper_server
from modelyard.local.engines.command import flag_named_after
from modelyard.local.engines.kobold import settings as kobold
from modelyard.local.engines.llama import flags as llama_flags
from modelyard.local.engines.llama import server as llama_server
from modelyard.local.engines.sd import models as sd_models
from modelyard.local.engines.sd import server as sd_server

NOTES: dict[str, dict[str, str]] = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
_MODULES = {
    "llama-server": (llama_flags, llama_server),
    "sd-server": (sd_models, sd_server),
    "whisper-server": (whisper_server,),
}
_INTRODUCTION = """\
[Engines](../models/engines.md) explains the format. KoboldCpp gets the whole file, including keys
that are not listed here. The other engines get flags."""
_REFUSED_PORTABLE = """\
A portable file is refused, with the key and its line, if:

- `K` stands beside `K_hash`, even empty;
- `K_hash` and `K_filename` do not come together, or are not both single values or lists of one length;
- a hash is not 64 lower-case hex digits, or an origin is not pinned to a commit;
- a name has a slash, a backslash, a control character or one of `: " < > | ? *`, ends in a dot or a space,
  is a Windows device such as `NUL`, or is longer than 255 bytes;
- a key ends in `_hash`, `_filename` or `_hf` but belongs to no asset."""


def reference() -> str:
    old_names = [
        *((f"`{old}`", f"`{new}`") for old, new in legacy.RENAMED.items()),
        *((f"`{old}`", f"The opposite of `{new}`") for old, new in legacy._INVERTED.items()),
    ]
    return page(
        "`.kcpps` keys",
        _INTRODUCTION,
        *_described("Models"),
        *_described("Keys that modelyard adds"),
        *_described("Request defaults"),
        "## Old names",
        "An old name counts only when the current one is unset.",
        table(("Old", "Current"), old_names),
        "`usecublas`, `noblas`, `sdconfig` and a numeric `quantkv` are also understood.",
        *(block for engine in _MODULES for block in _engine(engine)),
        *_described("KoboldCpp"),
        "These keys fill in KoboldCpp's own:",
        table(("Key", "Fills"), [(f"`{key}`", f"`{own}`") for key, own in kobold._OWN_NAMES.items()]),
        *_described("vLLM"),
        *_restricted(),
        *_described("Portable files"),
        _REFUSED_PORTABLE,
        f"The asset keys, for which `K` stands, are {code_list(ASSET_KEYS)}.",
    )


def _flags_of(engine: str) -> dict[str, list[str]]:
    """Each key's flags, by the name of the engine's program."""
    flags: dict[str, list[str]] = {}
    for module in _MODULES[engine]:
        for key, flag in (*_in_tables(module), *_in_calls(module)):
            if flag.startswith("--") and flag not in flags.setdefault(key, []):
                flags[key].append(flag)
    return flags


def _in_tables(module: ModuleType) -> Iterator[tuple[str, str]]:
    for name, value in vars(module).items():
        if name.startswith("_NAMED_"):
            yield from ((key, flag_named_after(key)) for key in value)
        elif name.isupper() and isinstance(value, dict):
            prefix = "gendefaults." if value is sd_server._STARTING_DEFAULTS else ""
            yield from ((f"{prefix}{key}", str(flag)) for key, flag in value.items())


def _in_calls(module: ModuleType) -> Iterator[tuple[str, str]]:
    """Calls such as `command.add(KEY, FLAG)` and `command.counts({KEY: FLAG})`."""
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        match node:
            case ast.Call(ast.Attribute(attr="add"), [ast.Constant(str(key)), ast.Constant(str(flag)), *_]):
                yield key, flag
            case ast.Call(ast.Attribute(value=ast.Name("command")), [ast.Dict(keys, flags)]):
                for pair in zip(keys, flags, strict=True):
                    match pair:
                        case ast.Constant(str(key)), ast.Constant(str(flag)):
                            yield key, flag


def _notes(title: str) -> dict[str, str]:
    return {key: note for keys, note in NOTES[title].items() for key in keys.split()}


def _engine(engine: str) -> tuple[str, str]:
    flags, notes = _flags_of(engine), _notes(engine)
    rows = [(f"`{key}`", code_list(flags.get(key, ())), notes.get(key, "")) for key in sorted(flags | notes)]
    return f"## {engine}", table(("Key", "Flags", "Notes"), rows)


def _described(title: str) -> tuple[str, str]:
    rows = [(code_list(keys.split()), meaning) for keys, meaning in NOTES[title].items()]
    return f"## {title}", table(("Key", "Meaning"), rows)


def _restricted() -> tuple[str, ...]:
    trusted = [(f"`{key}`", f"It {effect}.") for key, effect in kobold._NEED_TRUST.items()]
    harmless = sorted(flag for flag in vllm._HARMLESS_FLAGS if not flag.startswith("--no-"))
    return (
        "## Restricted keys",
        "KoboldCpp gets these only with `models.trust_configs`, which `rpctargets` on llama-server "
        "and `sdrpcservers` on sd-server also need:",
        table(("Key", "Why"), trusted),
        "Without that setting, vLLM's `serve_args` may hold only these flags and their `--no-` forms: "
        f"{code_list(harmless)}.",
        "llama-server never gets these from a file; use flags in `llama.extra_args`: "
        f"{code_list(llama_server._NEVER_PASSED)}.",
        f"These are always overridden: {code_list(('host', 'port', 'port_param', *kobold._FORCED))}.",
        'A file is refused if it has `rpcmode: "host"`, or if its model is itself a `.kcpps`.',
    )
