"""Every setting, command, argument and option says what it does."""

import typer

from modelyard.cli.main import app
from modelyard.config.json_schema import json_schema
from tests.support.manual import ROOT


def undescribed_settings(schema):
    return [
        f"{section['title']}.{key}"
        for section in (schema, *schema["$defs"].values())
        for key, setting in section.get("properties", {}).items()
        if not setting.get("description")
    ]


def without_help(command, path):
    if not command.help:
        yield path
    yield from (f"{path}: {it.name}" for it in command.params if not it.help)
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from without_help(subcommand, f"{path} {name}")


def test_every_setting_has_a_description():
    assert undescribed_settings(json_schema()) == [], "Write a docstring under each of these fields."


def test_descriptions_are_docstrings():
    files = (ROOT / "src" / "modelyard" / "config" / "schema").rglob("*.py")
    others = [file.name for file in files if "description=" in file.read_text("utf-8")]
    assert others == [], "Move each Field(description=...) to a docstring under its field."


def test_a_setting_without_a_description_is_noticed():
    schema = json_schema()
    del schema["$defs"]["Listener"]["properties"]["port"]["description"]
    assert undescribed_settings(schema) == ["Listener.port"]


def test_a_description_is_inherited_unless_the_field_has_its_own():
    sections = json_schema()["$defs"]
    keyword, context, language = (
        sections[it]["properties"]["name"]["description"]
        for it in ("KeywordRule", "ContextRule", "LanguageRule")
    )
    assert keyword == context != language


def test_every_command_argument_and_option_has_help():
    assert list(without_help(typer.main.get_command(app), "modelyard")) == []


def test_missing_help_is_noticed():
    bare = typer.Typer(add_completion=False)
    bare.command()(lambda size=1: None)
    assert list(without_help(typer.main.get_command(bare), "bare")) == ["bare", "bare: size"]


def test_default_durations_and_sizes_are_shown_as_one_would_write_them():
    sections = json_schema()["$defs"]
    settings = sections["Limits"]["properties"] | sections["LocalModels"]["properties"]
    expected = {"load_timeout": "15m", "max_swap_wait": "30s", "idle_unload": "0", "prompt_cache_size": "8GB"}
    assert {key: settings[key]["default"] for key in expected} == expected
