import sys
import tarfile

import pytest

from modelyard.local.install.fetching import Unavailable, unpack
from tests.support.releases import tar_of

pytestmark = pytest.mark.skipif(sys.version_info >= (3, 14), reason="the standard library is used")


@pytest.fixture(autouse=True)
def tarfile_of_debian_12(monkeypatch):
    """Python 3.11.2, whose `extractall` has no filter."""
    monkeypatch.setattr(tarfile.TarFile, "extractall", lambda self, path=".", members=None: None)


def test_an_archive_unpacks_on_the_oldest_python(tmp_path):
    (archive := tmp_path / "a.tar.gz").write_bytes(tar_of({"llama-server": "program"}))
    unpack(archive, tmp_path / "out")
    assert (tmp_path / "out/llama-b1/llama-server").read_text() == "program"


def test_nothing_is_written_outside_the_folder(tmp_path):
    (archive := tmp_path / "a.tar.gz").write_bytes(tar_of({"../../escaped": "x"}))
    with pytest.raises(Unavailable, match="outside the destination"):
        unpack(archive, tmp_path / "out")
    assert not (tmp_path / "escaped").exists()
