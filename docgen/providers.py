"""The built-in providers, and what is changed in requests to them and to the catalog's models.

providers.toml describes each quirk and reasoning transport. A new one needs an entry there.
"""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from docgen.markdown import code_list, page, table
from modelyard.config import catalog
from modelyard.protocols.quirks.kinds import Quirk
from modelyard.protocols.quirks.reasoning import Transport
from modelyard.protocols.quirks.target import Traits

DESCRIPTIONS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
_PROVIDERS = """\
These are the values of `backend_refs[].provider`. The first API is the default `api_format`. A provider
with no address needs an `endpoint`, except for
[the clouds](../models/providers.md#bedrock-vertex-ai-and-azure)."""
_REPAIRS = """\
modelyard [changes a request](../clients/chat-apis.md#providers-own-rules) that a backend is known to refuse.
Models are recognised by name, so others of the same generation get the same changes as the catalog's."""
_LIMITS = """\
Where samplers are listed, others are dropped. modelyard itself applies stop sequences beyond the limit."""
_REASONING = """\
A provider's transport decides how a decision's [reasoning settings](../models/providers.md#reasoning)
are sent. `P` is the family's `parameter`, `A` its `activation_parameter` and `D` its `disabled` value.
`E` is the effort, `M` the mode, and "kwargs" the body's `chat_template_kwargs`. Over Responses, an effort
family gets `reasoning: {effort: E}` or `reasoning: {effort: D}`."""


def reference() -> str:
    providers = catalog.providers()
    addresses = [
        (f"`{name}`", f"`{it.base_url}`" if it.base_url else "", code_list(it.formats), f"`{it.transport}`")
        for name, it in providers.items()
    ]
    limits = [
        (f"`{name}`", code_list(it.optional_fields or ()), str(it.most_stops or ""))
        for name, it in providers.items()
        if it.optional_fields or it.most_stops
    ]
    transports = [(f"`{name}`", *DESCRIPTIONS["transports"][name]) for name in get_args(Transport)]
    return page(
        "Providers",
        _PROVIDERS,
        table(("Provider", "Address", "APIs", "Reasoning transport"), addresses),
        "## Request repairs",
        _REPAIRS,
        table(("Change", "Providers", "Catalog models"), _repairs()),
        "## Samplers and stop sequences",
        _LIMITS,
        table(("Provider", "Samplers", "Most stop sequences"), limits),
        "## Reasoning transports",
        _REASONING,
        table(("Transport", "On", "Off"), transports),
        "## Quality indices",
        "Each [index](../models/providers.md#quality) is a weighted mean, from 0 to 100.",
        table(("Index", "Components and weights"), _indices()),
    )


def _repairs() -> Iterator[tuple[str, str, str]]:
    providers = {name: Traits(it.quirks).profile("").quirks for name, it in catalog.providers().items()}
    names = sorted({name.rpartition("/")[2] for name in catalog.models()})
    models = {name: Traits().profile(name).quirks for name in names}
    for quirk in get_args(Quirk):
        yield (
            DESCRIPTIONS["quirks"][quirk],
            code_list(name for name, quirks in providers.items() if quirk in quirks),
            code_list(name for name, quirks in models.items() if quirk in quirks),
        )


def _indices() -> Iterator[tuple[str, str]]:
    for index in catalog.evaluation()["indices"]:
        parts = (f"`{it.get('benchmark') or it['index']}` {it['weight']}" for it in index["components"])
        yield f"`{index['id']}`", ", ".join(parts)
