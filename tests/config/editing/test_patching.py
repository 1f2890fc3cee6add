import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelyard.base.problems import UserError
from modelyard.config.editing.patching import patch
from modelyard.config.editing.spans import parse
from modelyard.config.yaml.reading import read_yaml
from tests.support.needs import samples

TEXT = """\
# top
version: v0.3

providers:
  models:
  - name: 'a'   # mine
    price: 1.50
    refs: [{url: "${URL}", weight: 2}]

  # about b
  - name: b
    note: |
      two
      lines
    tags:
routing: {}
"""


def edited(text, change):
    tree = copy.deepcopy(parse(text)[0].value)
    change(tree)
    return patch(text, tree)


def model(tree, index):
    return tree["providers"]["models"][index]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("change", "old", "new"),
    [
        (lambda it: model(it, 0).update(name="it's"), "'a'", "'it''s'"),
        (lambda it: model(it, 0).pop("price"), "    price: 1.50\n", ""),
        (lambda it: model(it, 1).pop("name"), "name: b\n    ", ""),
        (lambda it: model(it, 0)["refs"][0].pop("weight"), ", weight: 2", ""),
        (lambda it: model(it, 0)["refs"].append({"url": "a:1"}), "2}]", '2}, {url: "a:1"}]'),
        (lambda it: model(it, 1).update(note="no"), "|\n      two\n      lines", '"no"'),
        (lambda it: model(it, 1).update(tags=["x", "1"]), "tags:", 'tags: [x, "1"]'),
        (lambda it: it["providers"]["models"].append({"name": "c"}), "tags:\n", "tags:\n  - name: c\n"),
        (
            lambda it: it["routing"].update(cards=[{"name": "a"}]),
            "routing: {}",
            "routing:\n  cards:\n    - name: a",
        ),
        (lambda it: it.update(more={"on": True}), "routing: {}\n", 'routing: {}\nmore:\n  "on": true\n'),
    ],
)
def test_an_edit_changes_only_its_own_text(change, old, new, newline):
    assert edited(TEXT.replace("\n", newline), change) == TEXT.replace(old, new).replace("\n", newline)


def test_a_removed_item_leaves_its_neighbours_comments():
    assert "  models:\n  # about b\n  - name: b\n" in edited(
        TEXT, lambda it: it["providers"]["models"].pop(0)
    )


def test_json_stays_json():
    wanted = {"models": [{"name": "a"}, {"name": "b", "weight": 2}]}
    assert json.loads(patch(json.dumps({"models": [{"name": "a"}], "old": 1}, indent=2), wanted)) == wanted


def test_a_file_of_comments_keeps_them():
    assert patch("# soon", {"version": "v0.3"}) == "# soon\nversion: v0.3\n"


def test_a_shared_block_is_changed_for_its_user_but_not_at_its_anchor():
    text = "a: &shared\n  x: 1\nb: *shared\nc:\n  <<: *shared\n"
    assert patch(text, {"a": {"x": 1}, "b": {"x": 2}, "c": {"x": 3}}) == (
        "a: &shared\n  x: 1\nb:\n  x: 2\nc:\n  <<: *shared\n  x: 3\n"
    )
    with pytest.raises(UserError, match="anchor"):
        patch(text, {"a": {"x": 2}, "b": {"x": 1}, "c": {"x": 1}})


_scalars = st.text(max_size=6) | st.sampled_from(
    ["a: b", "a #b", "-", "1e3", "null", "<<", 7, 0.25, 1e-7, True]
)
_keys = st.text("ab #:-", min_size=1, max_size=3)
_values = st.recursive(
    _scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_keys, inner, max_size=2),
    max_leaves=4,
)


def _containers(value):
    if isinstance(value, dict | list):
        yield value
        for each in value.values() if isinstance(value, dict) else value:
            yield from _containers(each)


@pytest.mark.parametrize("sample", [None, "json", "authz-rbac.yaml"])
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(data=st.data())
def test_any_edits_read_back_as_they_were_meant(sample, data):
    if sample == "json":
        text = json.dumps(parse(TEXT)[0].value, indent=1)
    else:
        text = samples(f"v0.3/{sample}").read_text(encoding="utf-8") if sample else TEXT
    tree = copy.deepcopy(parse(text)[0].value)
    for _ in range(data.draw(st.integers(1, 4))):
        containers = list(_containers(tree))
        node = containers[data.draw(st.integers(0, len(containers) - 1))]
        places = list(node) if isinstance(node, dict) else list(range(len(node)))
        action = data.draw(st.sampled_from(["add", "change", "remove", "move"])) if places else "add"
        if action == "remove" and (node is not tree or len(tree) > 1):
            del node[data.draw(st.sampled_from(places))]
        elif action == "move" and isinstance(node, list):
            node.insert(data.draw(st.sampled_from(places)), node.pop(data.draw(st.sampled_from(places))))
        elif action == "change":
            node[data.draw(st.sampled_from(places))] = data.draw(_values)
        elif isinstance(node, dict):
            node[data.draw(_keys)] = data.draw(_values)
        else:
            node.insert(data.draw(st.integers(0, len(node))), data.draw(_values))
    assert read_yaml(patch(text, tree), None, []) == [tree]
