"""Every command's `--help`, including those of commands that are added later."""

import re

import pytest
import typer
from typer.testing import CliRunner

from modelyard.cli.main import app
from modelyard.cli.startup.help import TASKS

MODELYARD = typer.main.get_command(app)


def paths(command, path=()):
    yield path
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from paths(subcommand, (*path, name))


def help_of(*path):
    shown = CliRunner().invoke(app, [*path, "--help"], env={"COLUMNS": "200"})
    assert shown.exit_code == 0, shown.output
    return shown.output


def test_every_command_has_its_place_in_tasks():
    assert set(MODELYARD.commands) - {name for names in TASKS.values() for name in names} == set()


def test_commands_are_listed_under_their_tasks():
    text = help_of()
    assert re.findall(r"─ (\w[\w ]+) ─", text) == ["Options", *TASKS]
    assert text.index("Chat and code") < text.index(" launch  ") < text.index("Get models")


@pytest.mark.parametrize("path", list(paths(MODELYARD)), ids=" ".join)
def test_no_python_type_is_shown(path):
    assert re.findall(r"<[a-zA-Z][^<>\n]*>", help_of(*path)) == []


def test_an_option_shows_what_it_takes():
    assert re.search(r"--request +FILE", help_of("route", "preview"))
    assert re.search(r"--gateway +standalone\|extproc", help_of("serve"))
