import pytest

from tests.support.releases import Mirror


@pytest.fixture
def mirror(monkeypatch):
    with Mirror() as mirror:
        monkeypatch.setenv("MODELYARD_ENGINE_MIRROR", mirror.url)
        yield mirror
