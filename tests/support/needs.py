"""Tests that need something heavy or outside the repository skip without it.

In CI they fail instead, unless what they need is the folder of samples, which a plain clone does not have.
"""

import os
from pathlib import Path

import pytest

_SAMPLES = Path(os.environ.get("MODELYARD_SAMPLES") or Path(__file__).parents[3] / "shared" / "samples")
# Put before a command, it runs that in a network namespace that has only loopback.
LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI must not skip this test: {reason}")
    pytest.skip(reason)


def samples(name):
    """A file or folder of other people's real documents, which are not part of this repository."""
    path = _SAMPLES / name
    reason = f"no sample {name}; point MODELYARD_SAMPLES at a folder that has it"
    if not _SAMPLES.exists():
        pytest.skip(reason, allow_module_level=True)
    if not path.exists():
        unavailable(reason)
    return path
