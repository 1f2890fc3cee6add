"""Each kind of extension has one list, and everything on it is implemented."""

from typing import get_args

import pytest
from typer.testing import CliRunner

from modelyard.cli.main import app
from modelyard.cluster.messages import INFERENCE_PATHS
from modelyard.config.catalog import DIALECT_PATHS, ApiFormat
from modelyard.config.schema.document import Document
from modelyard.config.schema.local import EngineSettings
from modelyard.config.schema.routing.algorithms import SELECTORS
from modelyard.config.schema.routing.loopers import LOOPERS
from modelyard.config.schema.routing.plugins import PLUGINS
from modelyard.config.schema.routing.signals import SIGNAL_LISTS, Signals, UnbuiltRule
from modelyard.gateway.graphs import executor
from modelyard.kcpps.unload_policy import Family
from modelyard.local.engines import routes
from modelyard.local.engines.table import ENGINES_BY_TASK, ONNX_ENGINES
from modelyard.local.install.binaries import ENGINES
from modelyard.protocols.backend_dialects import BACKEND_DIALECTS
from modelyard.routing.plugins import table as plugin_table
from modelyard.routing.selection.table import SELECTOR_CLASSES, selector_class
from modelyard.routing.signals.signal import Signal
from modelyard.routing.signals.table import SIGNAL_CLASSES, signal_class


def test_every_signal_is_implemented_or_reported_as_not_built():
    assert SIGNAL_CLASSES.keys() == SIGNAL_LISTS.keys()
    for kind, key in SIGNAL_LISTS.items():
        if UnbuiltRule not in get_args(Signals.model_fields[key].annotation):
            assert issubclass(signal_class(kind), Signal)


def test_every_selector_is_implemented():
    assert SELECTOR_CLASSES.keys() == set(SELECTORS)


def test_a_selector_with_no_implementation_does_not_act_as_static(monkeypatch):
    monkeypatch.delitem(SELECTOR_CLASSES, "automix")
    with pytest.raises(KeyError, match="automix"):
        selector_class("automix")


def test_every_looper_is_implemented():
    assert {"graph", *executor._LOOPERS} == set(LOOPERS)


def test_every_plugin_is_implemented():
    assert plugin_table._CLASSES.keys() == PLUGINS.keys()


def test_every_engine_has_an_adapter_and_a_section_of_the_document():
    assert ENGINES_BY_TASK.keys() == set(get_args(Family))
    tables = (*ENGINES_BY_TASK.values(), ONNX_ENGINES)
    assert {it.name for table in tables for it in table.values()} == ENGINES.keys()
    sections = {key for key, value in Document() if isinstance(value, EngineSettings)}
    assert sections == {each.section for each in ENGINES.values()}


def test_the_help_names_every_engine_that_can_be_installed():
    shown = CliRunner().invoke(app, ["engine", "install", "--help"]).output
    assert [name for name, each in ENGINES.items() if each.is_installable and name not in shown] == []


def test_a_node_takes_every_dialect_that_an_engine_speaks():
    tables = [table for name, table in vars(routes).items() if name.isupper() and isinstance(table, dict)]
    assert set().union(*tables) == INFERENCE_PATHS.keys()


def test_every_api_format_has_paths_and_a_dialect():
    assert DIALECT_PATHS.keys() == set(get_args(ApiFormat))
    preferred = {next(iter(paths)) for paths in DIALECT_PATHS.values()}
    assert preferred == BACKEND_DIALECTS.keys() - {"completions", "fim", "llama_infill"}
