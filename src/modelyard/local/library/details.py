"""Finds one of a user's models by name, and describes it. Blocks."""

from typing import Any

import msgspec

from modelyard.base.problems import UserError, did_you_mean
from modelyard.config.specs import Config
from modelyard.kcpps.config import MODEL_KEYS, Kcpps
from modelyard.kcpps.reading import read_kcpps
from modelyard.local.assets.identity import local_files
from modelyard.local.assets.needs import with_paths
from modelyard.local.engines.model_files import find_file, header_of
from modelyard.local.library.listing import LibraryEntry, list_models
from modelyard.local.weights.getting.pull import pulled_name


class NoSuchModel(UserError):
    pass


def find_model(config: Config, name: str) -> LibraryEntry:
    """By its ID, in any letter case, or by what was typed to pull it."""
    models = {model.id: model for model in list_models(config)}
    if name in models:
        return models[name]
    for spelling in (name, name.removesuffix(":latest"), pulled_name(name) or name):
        alike = [model for model in models.values() if model.id.casefold() == spelling.casefold()]
        if len(alike) == 1:
            return alike[0]
    remedy = did_you_mean(name, models, "`modelyard list` shows them all.")
    raise NoSuchModel(f'There is no model "{name}". {remedy}')


def describe_model(config: Config, name: str) -> dict[str, Any]:
    """Facts that are not known are left out. No secret is among them."""
    model = find_model(config, name)
    facts = msgspec.structs.asdict(model)
    if model.file:
        facts |= _of_kcpps(with_paths(read_kcpps(model.file), config.document))
    elif hosted := config.models.get(model.id):
        facts |= {
            "context": hosted.card.context_window,
            "most_output": hosted.card.max_output_tokens,
            "capabilities": sorted(hosted.card.capabilities or ()),
        }
    else:
        facts["context"] = config.document.models.declared[model.id].context_size
    return {key: value for key, value in facts.items() if value}


def _of_kcpps(config: Kcpps) -> dict[str, Any]:
    facts: dict[str, Any] = {"context": config.context_size or config.values.positive("embeddingsmaxctx")}
    main = next(filter(None, map(config.model_for, MODEL_KEYS)), None)
    if (path := main and find_file(config, main)) and (header := header_of(path)):
        facts |= {
            "trained_context": header.trained_context,
            "architecture": header.architecture,
            "parameters": header.parameters,
            "quant": header.file_type,
        }
    return facts | {"files": list(map(str, local_files(config))), "settings": config.public_values()}
