"""Makes and removes configs for clients that are trusted with no more than that. All of it blocks.

Such a client may be a stranger behind a plain reverse proxy. So it chooses a name, a system prompt and
numbers, but never a path; no weights are touched; and a config that someone else wrote is never lost.
"""

import itertools
import json
from collections.abc import Mapping
from typing import Any

from modelyard.base.files import write_atomically
from modelyard.base.problems import UserError
from modelyard.kcpps.config import DERIVED_KEY, Kcpps
from modelyard.kcpps.names import file_name_for, is_tagged_name

_MOST_FILES = 5000


def derive_config(base: Kcpps, name: str, changes: Mapping[str, Any], replaced: Kcpps | None) -> None:
    """Writes a changed copy beside `base`, where its relative paths hold. Raises UserError and OSError."""
    if not is_tagged_name(name):
        raise UserError(
            f'"{name[:200]}" is not a model name. Write [OWNER/]MODEL[:TAG] in letters and digits.'
        )
    file = base.file.with_name(file_name_for(name))
    if file.exists() and not (replaced and file.samefile(replaced.file)):
        raise UserError(f'The file for "{name}" is taken by another model. Choose another name.')
    if sum(1 for _ in file.parent.iterdir()) >= _MOST_FILES:
        raise UserError(f"The folder of models has {_MOST_FILES:,} files. Remove some first.")
    values = {**base.as_saved.raw, **changes, DERIVED_KEY: base.id}
    for key in changes:
        values.pop(f"llama_{key}", None)  # it would win over the change
    if "gendefaults" in changes:
        values["gendefaults"] = {**base.gendefaults, **changes["gendefaults"]}
    if "contextsize" in changes and "text" not in base.tasks:
        values["embeddingsmaxctx"] = changes["contextsize"]
    content = json.dumps(values, indent=2, ensure_ascii=False).encode() + b"\n"
    if replaced:
        remove_config(replaced)
    write_atomically(file, content, private=True)  # the base may hold a password


def remove_config(config: Kcpps) -> None:
    """One that was not derived here is kept beside the others, as `NAME.kcpps.removed`. Raises OSError."""
    if DERIVED_KEY in config.raw:
        config.file.unlink()
        return
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    names = (config.file.with_name(f"{config.file.name}.removed{ending}") for ending in endings)
    config.file.rename(next(name for name in names if not name.exists()))
