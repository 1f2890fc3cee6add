"""Makes `--help` readable: commands are grouped by task, and values have no Python type names."""

from typing import Any

from typer.core import TyperArgument, TyperGroup, TyperOption

TASKS = {
    "Chat and code": ("run", "launch"),
    "Get models": ("search", "pull", "add", "list", "show", "rm", "engine", "catalog"),
    "Run the gateway": ("serve", "stop", "service", "dashboard", "doctor"),
    "Manage local models": ("ps", "load", "unload", "logs", "tune", "export", "resolve", "prune"),
    "Configure and route": ("config", "route", "prices"),
    "Share with a team": ("keys", "teams", "usage", "audit", "backup", "restore"),
    "Use several machines": ("nodes", "kube"),
}
_TASK_OF = {name: task for task, names in TASKS.items() for name in names}
_PLACE_OF = {name: place for place, name in enumerate(_TASK_OF)}


class CommandsByTask(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands = dict(sorted(self.commands.items(), key=lambda it: _PLACE_OF.get(it[0], 1000)))
        for name, command in self.commands.items():
            command.rich_help_panel = _TASK_OF.get(name)  # type: ignore[attr-defined]

    def make_context(self, *arguments: Any, **settings: Any) -> Any:
        _name_values(self)
        return super().make_context(*arguments, **settings)


def _name_values(command: Any) -> None:
    """Typer has no setting for these labels, so the methods that make them are replaced."""
    own_help = command.get_help_option

    def get_help_option(context: Any) -> Any:
        if option := own_help(context):
            option.metavar = ""
        return option

    command.get_help_option = get_help_option
    for parameter in command.params:
        if isinstance(parameter, TyperArgument):
            parameter.metavar = parameter.metavar or str(parameter.name).upper()
            vars(parameter)["display_type_rich"] = lambda ctx, it=parameter: _choices(it) or None
        elif parameter.metavar is None:
            parameter.metavar = _value_name(parameter)
    for subcommand in getattr(command, "commands", {}).values():
        _name_values(subcommand)


def _choices(parameter: TyperArgument | TyperOption) -> str:
    return "|".join(str(getattr(it, "value", it)) for it in parameter.type_descriptor.choices or ())


def _value_name(option: TyperOption) -> str:
    kind = option.type_descriptor
    if option.is_flag or option.count:
        return ""
    if kind.is_file or kind.is_path:
        return "FILE" if kind.is_file else "PATH"
    if option.bare_type() in ("int", "float"):
        return "NUMBER"
    return _choices(option) or max(option.opts, key=len).rpartition("-")[2].upper()
