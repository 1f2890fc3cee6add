"""Sets the process up for a command, and reports how it ended."""

import gc
import io
import os
import sys
from collections.abc import Callable

from modelyard.base.problems import UserError

_INTERRUPTED = 130


def run_command(command: Callable[[], object]) -> None:
    # Imports create many objects and little garbage. At the default threshold, GC took a third of a command.
    gc.set_threshold(100_000)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # it looks for them in every installed package
    # FastAPI imports pydantic.v1 if it can, only to reject its models. Blocking that saves start-up time.
    sys.modules["pydantic.v1"] = None  # type: ignore[assignment]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # on Windows, a pipe cannot take every character
    try:
        command()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (UserError, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    finally:
        gc.freeze()  # skips the full collection at exit
