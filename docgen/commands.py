"""The commands, from the same objects that `--help` prints."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

import typer
from typer.core import TyperArgument

from docgen.markdown import anchor, code_list, page, table
from modelyard.cli.main import app


def reference() -> str:
    root: Any = typer.main.get_command(app)
    root.make_context("modelyard", [], resilient_parsing=True)  # this gives the values their labels
    tasks: dict[str, list[str]] = {}
    for name, command in root.commands.items():
        tasks.setdefault(command.rich_help_panel or "Other", []).append(_link(name, f"modelyard {name}"))
    return page(
        "Commands",
        table(("To", "Use"), [(task, ", ".join(links)) for task, links in tasks.items()]),
        "Every command also takes `--help`.",
        *_describe(root, "modelyard"),
    )


def _link(name: str, path: str) -> str:
    return f"[`{name}`](#{anchor(path)})"


def _describe(command: Any, path: str) -> Iterator[str]:
    subcommands = {name: it for name, it in getattr(command, "commands", {}).items() if not it.hidden}
    parameters = [it for it in command.params if not it.hidden]
    arguments = [it for it in parameters if isinstance(it, TyperArgument)]
    options = [it for it in parameters if not isinstance(it, TyperArgument)]
    usage = [
        path,
        *["[OPTIONS]"] * bool(options),
        *map(_in_usage, arguments),
        *["COMMAND"] * bool(subcommands),
    ]
    yield f"{'#' * max(2, len(path.split()))} {path}"
    yield _prose(command.help)
    yield f"```text\n{' '.join(usage)}\n```"
    if subcommands and " " in path:
        yield "Commands: " + ", ".join(_link(name, f"{path} {name}") for name in subcommands) + "."
    rows = [(f"`{it.metavar}`", _default(it), _meaning(it)) for it in arguments]
    rows += [(_spelling(it), _default(it), _meaning(it)) for it in options]
    yield table(("Argument or option", "Default", "Meaning"), rows)
    yield _prose(command.epilog or "")
    for name, subcommand in subcommands.items():
        yield from _describe(subcommand, f"{path} {name}")


def _prose(help_text: str) -> str:
    """Help is plain text, so what Markdown would take for emphasis or HTML is escaped outside code."""
    parts = inspect.cleandoc(help_text).split("`")
    parts[::2] = [re.sub(r"[*<]", r"\\\g<0>", part) for part in parts[::2]]
    return "`".join(parts)


def _in_usage(argument: TyperArgument) -> str:
    label = str(argument.metavar)
    if argument.nargs == -1 and not label.endswith("..."):
        label += "..."
    return label if argument.required or label.startswith("[") else f"[{label}]"


def _spelling(option: Any) -> str:
    first, *others = sorted(option.opts, key=len, reverse=True)
    return code_list([f"{first} {option.metavar}".strip(), *others, *option.secondary_opts])


def _default(parameter: Any) -> str:
    if parameter.required:
        return "required"
    if isinstance(parameter.show_default, str):
        return _prose(parameter.show_default)
    default = getattr(parameter.default, "value", parameter.default)
    if not parameter.show_default or default is None or default is False or default in ("", (), []):
        return ""
    return "on" if default is True else f"`{default}`"


def _meaning(parameter: Any) -> str:
    notes = [_prose(parameter.help)]
    if isinstance(parameter, TyperArgument) and (choices := parameter.type_descriptor.choices):
        notes.append(f"One of {code_list(getattr(it, 'value', it) for it in choices)}.")
    if parameter.multiple and "repeat" not in parameter.help.lower():
        notes.append("May be repeated.")
    if parameter.envvar:
        notes.append(f"Also read from `{parameter.envvar}`.")
    return " ".join(notes)
