"""Where the `modelyard` program starts."""

import sys

from modelyard.cli.startup.process import run_command


def main() -> None:
    arguments = sys.argv[1:]
    has_options = any(word.startswith("-") for word in arguments)
    if arguments[:1] == ["run"] and len(arguments) > 1 and not has_options:
        # There is nothing to parse, and loading the parser would double the wait for the first word.
        from modelyard.cli.chat.run import run

        run_command(lambda: run(arguments[1], arguments[2:]))
    else:
        from modelyard.cli.main import main as parse_and_run

        parse_and_run()
