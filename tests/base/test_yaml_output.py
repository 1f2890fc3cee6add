import pytest

from modelyard.base.yaml_output import to_yaml
from modelyard.config.yaml.reading import read_yaml


@pytest.mark.parametrize("text", ["y", "N", "no", "on", "null", "1e3", "0o7", "08", "-.5", "1_000"])
def test_text_that_some_reader_takes_for_a_number_or_a_truth_is_quoted(text):
    assert to_yaml({text: text}) == f"'{text}': '{text}'\n"


def test_values_come_back_in_order_and_without_aliases():
    shared = ["café 🙂", "two\nlines ", "", 1, 1e-7, 0.5, True, "10s"]
    text = to_yaml({"b": shared, "a": shared})
    (tree,) = read_yaml(text, None, [])
    assert list(tree.items()) == [("b", shared), ("a", shared)]
    assert "*" not in text
