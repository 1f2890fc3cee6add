"""How the service runs `serve`. This is in a private file of our own, as the variables may hold keys."""

import os
import re
from pathlib import Path
from typing import Literal

import msgspec

from modelyard.base.files import write_atomically
from modelyard.base.folders import state_folder
from modelyard.base.problems import UserError

# Where files, engines and GPUs are, how the network is reached, and the providers' keys and logins.
_CARRIED = re.compile(
    r"PATH|(DY)?LD_LIBRARY_PATH|XDG_(DATA|STATE|CACHE)_HOME|SSL_CERT_(FILE|DIR)|(?i:(HTTPS?|ALL|NO)_PROXY)"
    r"|(MODELYARD|HF|CUDA|HIP|ROCM|ROCR|HSA|GGML|AWS|AZURE|GOOGLE)_.*|.*_API_KEY"
)


class InstalledService(msgspec.Struct):
    version: Literal[1]
    url: str
    arguments: list[str]
    folder: str
    variables: dict[str, str]


def settings_file() -> Path:

    return state_folder() / "background" / "service.json"


def read_settings(file: Path) -> InstalledService | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=InstalledService)
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise UserError(f"{file} cannot be read: {error}. Run `modelyard service install` again.") from None


def write_settings(settings: InstalledService) -> None:
    write_atomically(settings_file(), msgspec.json.encode(settings), private=True)


def carried_variables(document: str) -> dict[str, str]:
    """A service does not get the shell's variables. These are the usual ones, and those in the document."""
    named = set(re.findall(r"\w+", document))
    variables = {name: it for name, it in os.environ.items() if name in named or _CARRIED.fullmatch(name)}
    if variables.get("MODELYARD_HOME"):
        variables["MODELYARD_HOME"] = str(state_folder().parent)  # it may be relative to this folder
    return variables
