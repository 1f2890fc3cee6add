"""Rewrites a document of the older shape, keeping its comments, quotes, anchors and variables."""

import io
import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import LiteralScalarString

from modelyard.base.problems import UserError
from modelyard.config.compat.older_shape import decision_entries, modernize
from modelyard.config.compat.wrappers import config_map_entries, inside_helm_values
from modelyard.config.specs import Config

_COMMENT = re.compile(r"(?:^|\s)(#.*\S)", re.MULTILINE)


def migrate(text: str | bytes, config: Config) -> str:
    """`config` is what `text` loads as."""
    yaml = YAML()
    yaml.Resolver, yaml.preserve_quotes, yaml.width = _AsWritten, True, 1 << 16
    yaml.indent(mapping=2, sequence=4, offset=2)
    try:
        trees = [tree for tree in yaml.load_all(text) if tree is not None]
    except MarkedYAMLError as error:  # this parser is the stricter about tabs
        line = error.problem_mark.line + 1
        raise UserError(f"Line {line} cannot be rewritten: {error.problem}. Use spaces, not tabs.") from None
    if in_config_map := config_map_entries(trees):
        data, key = in_config_map[0]
        data[key] = LiteralScalarString(migrate(str(data[key]), config))
    else:
        document = inside_helm_values(trees[0])
        modernize(document, _CommentKeeper())
        _drop_idle_reasoning(document, config)
    output = io.StringIO()
    yaml.dump_all(trees, output)
    migrated = output.getvalue().replace("\r\n", "\n")
    kept = set(_COMMENT.findall(migrated))
    source = text.decode(errors="ignore") if isinstance(text, bytes) else text
    if lost := [comment for comment in _COMMENT.findall(source) if comment not in kept]:
        migrated += "\n# Comments on settings that moved:\n" + "".join(f"{comment}\n" for comment in lost)
    return migrated


class _AsWritten(VersionedResolver):
    """Takes numbers and dates for text, or they would be written back in another spelling."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        return self.DEFAULT_SCALAR_TAG if str(tag).endswith((":int", ":float", ":timestamp")) else tag


class _CommentKeeper:
    def rename(self, mapping: CommentedMap, old: str, new: str) -> None:
        if comments := mapping.ca.items.pop(old, None):
            mapping.ca.items[new] = comments
        if mapping.merge:  # the key may be another mapping's, and so have no position here
            mapping[new] = mapping[old]
        else:
            mapping.insert(list(mapping).index(old), new, mapping[old])
        _delete(mapping, old)

    def remove(self, mapping: CommentedMap, key: str) -> Any:
        """The comments after a value are stored with its key, though they mostly concern what comes next."""
        keys, value, comments = list(mapping), mapping[key], mapping.ca.items.pop(key, None)
        before = keys[max(keys.index(key) - 1, 0)]
        if comments and before != key and not isinstance(mapping[before], dict | list):
            mapping.ca.items.setdefault(before, comments)
        _delete(mapping, key)
        return value


def _delete(mapping: CommentedMap, key: str) -> None:
    """A key merged with `<<` is also removed from its source, or it would be merged again."""
    for source in mapping.merge:
        _delete(source, key)
    # The mappings that merge this one keep their copy until their own turn. ruamel.yaml 0.19 would
    # try to update them, and fail.
    mapping._ref.clear()
    mapping.pop(key, None)


def _drop_idle_reasoning(document: Any, config: Config) -> None:
    """Take out the controls that the older shape ignored and the present one refuses."""
    models = config.document.providers.models
    families = {model.name: model.reasoning.resolve() for model in models if model.reasoning}
    editor = _CommentKeeper()
    for ref in decision_entries(document, "modelRefs"):
        if (family := families.get(ref.get("model"))) is None:
            continue
        if "reasoning_effort" in ref and not (family.has_efforts and ref.get("use_reasoning")):
            editor.remove(ref, "reasoning_effort")
        if family.is_always_on and ref.get("use_reasoning") is False:
            editor.remove(ref, "use_reasoning")
