import shutil
from types import SimpleNamespace

from modelyard.base.folders import cache_folder
from modelyard.local.processes.workspace import Workspace


def test_working_files_go_elsewhere_when_the_disk_is_full(monkeypatch):
    workspace = Workspace()
    usual = workspace.new_scratch()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    other = workspace.new_scratch()
    other.rmdir()
    workspace.close()
    assert [each.is_relative_to(cache_folder()) for each in (usual, other)] == [True, False]
