"""Where the `modelyard` program starts."""

import os
import sys

from modelyard.cli.startup.process import run_command


def main() -> None:
    arguments = sys.argv[1:]
    has_options = any(word.startswith("-") for word in arguments)
    # Two everyday commands skip the parser when there is nothing to parse: loading it would double the wait.
    if arguments == ["list"]:
        run_command(_list)
    elif arguments[:1] == ["run"] and len(arguments) > 1 and not has_options:
        from modelyard.cli.chat.run import run

        run_command(lambda: run(arguments[1], arguments[2:]))
    else:
        from modelyard.cli.main import main as parse_and_run

        parse_and_run()


def _list() -> None:
    from modelyard.cli.models.model_table import print_models

    print_models(url=os.environ.get("MODELYARD_URL"))
