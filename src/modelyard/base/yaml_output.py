"""Plain values as YAML text that Envoy, kubectl and our own loader all read alike."""

import re

import yaml

# libyaml is five times as quick, but a PyYAML that was built from source may lack it.
_SafeDumper = yaml.CSafeDumper if yaml.__with_libyaml__ else yaml.SafeDumper


class _Dumper(_SafeDumper):  # type: ignore[misc, valid-type]
    def ignore_aliases(self, data: object) -> bool:
        return True


# Quote strings that another YAML reader would parse as a boolean or a number, though PyYAML would not.
_MISTAKABLE = re.compile(r"([yn]|[-+]?(0[box]\w+|\.?[0-9][0-9_]*(\.[0-9_]*)?(e[-+]?[0-9]+)?))$", re.I)
_Dumper.add_implicit_resolver("other", _MISTAKABLE, None)


def to_yaml(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 30)
