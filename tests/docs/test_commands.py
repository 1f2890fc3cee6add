"""Every `modelyard` command and option that a reader is shown exists."""

import re

import pytest
import typer

from modelyard.cli.main import app
from tests.support.manual import EXAMPLES, PAGES, ROOT, fences, name_of, spans

MODELYARD = typer.main.get_command(app)
# From the start of a line, a prompt, `&&` or `uv run`, up to a comment, pipe or redirection.
INVOCATION = re.compile(
    r"(?:^(?:#  +)?|[$`] *|&& |or: |uv run (?:--\S+ )*)(?:[A-Z_]+=\S+ )*modelyard ((?:(?! [#|>&])[^`\n])+)",
    re.MULTILINE,
)


def commands_in(file):
    if file.suffix == ".yaml":
        return INVOCATION.findall(file.read_text(encoding="utf-8"))
    inline = [it.content for it in spans(file, "code_inline")]
    code = inline + [it.content for it in fences(file, "sh", "console")]
    # Prose leaves the program's name out, as in `serve --lan`.
    bare = [text for text in inline if text.partition(" ")[0] in MODELYARD.commands]
    return INVOCATION.findall("\n".join(code)) + bare


def unknown_words(line):
    command = MODELYARD
    for word in re.sub(r'"[^"]*"|[\[\]]', "", line).split():
        if word == "--":  # the rest is another program's
            return
        if word.startswith("-"):
            options = [name for it in command.params for name in (*it.opts, *it.secondary_opts)]
            if word.partition("=")[0] not in (*options, "--help"):
                yield word
        elif subcommands := getattr(command, "commands", None):
            if word not in subcommands:
                yield word
            command = subcommands.get(word, command)


@pytest.mark.parametrize("file", [*PAGES, *EXAMPLES], ids=name_of)
def test_commands_and_options_exist(file):
    assert {line: wrong for line in commands_in(file) if (wrong := list(unknown_words(line)))} == {}


def test_a_wrong_command_or_option_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("`config lint`\n```sh\nKEY=1 modelyard serve --wan # --not-this\n```")
    assert [word for line in commands_in(page) for word in unknown_words(line)] == ["--wan", "lint"]


def test_every_command_is_shown_somewhere():
    def names(group):
        for name, command in group.commands.items():
            yield from (f"{name} {it}" for it in names(command)) if hasattr(command, "commands") else [name]

    shown = [f"{line} " for page in PAGES for line in commands_in(page)]
    assert [name for name in names(MODELYARD) if not any(it.startswith(f"{name} ") for it in shown)] == []


def test_the_readme_gives_the_test_command_of_ci():
    last = (ROOT / ".ci" / "run").read_text().splitlines()[-1]
    assert any(it.content.strip().endswith(last) for it in fences(ROOT / "README.md", "sh"))
