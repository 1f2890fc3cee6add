import pytest

from modelyard.base.long_paths import extended_form, shortest_form


@pytest.mark.parametrize(
    ("plain", "extended"),
    [(r"C:\Users\a\hub", r"\\?\C:\Users\a\hub"), (r"\\nas\models\hub", r"\\?\UNC\nas\models\hub")],
)
def test_only_a_long_path_stays_in_the_extended_form(plain, extended):
    assert extended_form(plain) == extended_form(extended) == extended
    assert shortest_form(extended) == shortest_form(plain) == plain
    long = "\\" + "m" * 240 + ".gguf"
    assert shortest_form(plain + long) == shortest_form(extended + long) == extended + long


def test_the_extended_form_has_nothing_left_to_resolve():
    assert extended_form("C:/Users/a/../b/hub") == r"\\?\C:\Users\b\hub"
