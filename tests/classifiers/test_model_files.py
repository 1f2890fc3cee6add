import pytest

from modelyard.base.problems import UserError
from modelyard.classifiers.inference.model_files import find_files
from modelyard.config.schema.services.model_catalog import ModelChoice
from tests.support import hub as mock_hub
from tests.support.hub import hub_fixture  # noqa: F401

FILES = {"config.json": b"{}", "vocab.txt": b"word", "model.onnx": b"weights"}


@pytest.fixture
def mirror(hub, monkeypatch):
    """Its 404 does not say what is missing."""
    reply = mock_hub._Handler._reply

    def plainly(handler, status, headers, body=b""):
        reply(handler, status, {} if status == 404 else headers, body)

    monkeypatch.setattr(mock_hub._Handler, "_reply", plainly)
    return hub


def test_a_mirrors_plain_404_leads_to_the_next_name(mirror):
    mirror.repositories["someone/guard"] = FILES
    found = find_files(ModelChoice("someone/guard"))
    assert {file.name: file.read_bytes() for file in (found.config, found.tokenizer, found.weights)} == FILES


def test_a_mirror_with_none_of_the_names_is_an_error(mirror):
    mirror.repositories["someone/guard"] = {"config.json": b"{}"}
    with pytest.raises(UserError, match="someone/guard"):
        find_files(ModelChoice("someone/guard"))
