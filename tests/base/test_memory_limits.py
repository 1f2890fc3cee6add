import pytest

from modelyard.base.memory_limits import cgroup_limits


@pytest.mark.parametrize(
    ("membership", "top", "name", "stat"),
    [
        ("0::/slice/unit", "", "memory.max", "anon 30\nfile 900\nshmem 10\n"),
        ("4:memory:/slice/unit", "memory", "memory.limit_in_bytes", "total_cache 900\ntotal_rss 40\n"),
    ],
)
def test_a_limit_above_ones_own_group_counts_and_cached_files_do_not(tmp_path, membership, top, name, stat):
    (tmp_path / "membership").write_text(membership)
    (unit := tmp_path / top / "slice" / "unit").mkdir(parents=True)
    (unit / name).write_text("max\n")
    (unit.parent / name).write_text("1000\n")
    (unit.parent / "memory.stat").write_text(stat)
    assert list(cgroup_limits(tmp_path, tmp_path / "membership")) == [(1000, 40)]
