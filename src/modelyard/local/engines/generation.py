"""The request edits that a config asks for: its `gendefaults`, Jinja values and output limits."""

import functools
from collections.abc import Mapping
from functools import partial
from typing import Any

from modelyard.kcpps.config import Kcpps
from modelyard.protocols.call import Call
from modelyard.protocols.engine_apis.generation import (
    fill_in_defaults,
    fill_in_system_prompt,
    limit_output,
    llama_defaults,
)
from modelyard.protocols.engine_apis.template_kwargs import check_kwargs, merge_kwargs
from modelyard.protocols.exchange import Edit


def generation_defaults(config: Kcpps) -> tuple[Edit, ...]:
    """The edits that apply `gendefaults` for llama-server. KoboldCpp applies `gendefaults` itself."""
    if not config.gendefaults:
        return ()
    return (partial(fill_in_defaults, _for_llama(config), bool(config.values.flag("gendefaultsoverwrite"))),)


@functools.lru_cache(maxsize=64)
def _for_llama(config: Kcpps) -> Mapping[str, Any]:
    return llama_defaults(config.gendefaults)


def output_limits(config: Kcpps) -> tuple[Edit, ...]:
    """`genlimit` caps every answer. `defaultgenamt` is for raw prompts, which have no end of their own.

    Every saved file has a `defaultgenamt`, of a few hundred tokens in many. In a chat it would cut
    an agent's tool call in half.
    """
    default, limit = config.values.positive("defaultgenamt"), config.values.positive("genlimit")
    return (partial(limit_output, default, limit),) if default or limit else ()


def template_edits(config: Kcpps, call: Call) -> tuple[Edit, ...]:
    """What the chat template is given. Raises GatewayError for kwargs that cannot be merged."""
    system = (partial(fill_in_system_prompt, config.system_prompt),) if config.system_prompt else ()
    return (*system, *_jinja_edits(config, call))


def _jinja_edits(config: Kcpps, call: Call) -> tuple[Edit, ...]:
    if not merges_kwargs(config):
        return ()
    check_kwargs(call)
    overwrites, preserves = config.jinja_precedence == "config", config.values.flag("reasoning_preserve")
    return (partial(merge_kwargs, config.jinja_kwargs, overwrites, preserves),)


def merges_kwargs(config: Kcpps) -> bool:
    return bool(config.jinja_kwargs) or config.values.flag("reasoning_preserve") is not None
