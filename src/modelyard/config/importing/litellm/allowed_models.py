"""The models that a name in a key's or team's `models` allows in LiteLLM. Here each has to be listed."""

from collections import defaultdict
from collections.abc import Iterable

from modelyard.base.patterns import matches
from modelyard.config.importing.litellm.key_export import ListedDeployment
from modelyard.config.importing.litellm.providers import split_model


class AllowedModels:
    def __init__(self, deployments: Iterable[ListedDeployment]) -> None:
        self._access_groups = defaultdict[str, list[str]](list)
        self._with_provider: dict[str, str] = {}  # such as openai/gpt-4o, for gpt-4o
        served = defaultdict[str, set[tuple[object, str]]](set)
        for each in deployments:
            name, params, info = each.model_name, each.litellm_params, each.model_info
            for group in (info and info.access_groups) or ():
                self._access_groups[group].append(name)
            provider, model = split_model(params.model, params.custom_llm_provider)
            if provider and (provider, model) == split_model(name, None):
                self._with_provider[f"{provider}/{model}"] = name
            if info and info.id and model and "*" not in name + model:
                served[name].add((info.id, model))  # all the models of one pattern have its ID
        names = defaultdict[frozenset[object], list[str]](list)
        for name, its_deployments in served.items():
            names[frozenset(its_deployments)].append(name)
        self._synonyms = {name: same for same in names.values() for name in same}

    def of(self, written: Iterable[str]) -> list[str]:
        names = (name for each in written for name in self._expanded(each))
        return [*dict.fromkeys(each for name in names for each in (name, *self._synonyms.get(name, ())))]

    def _expanded(self, name: str) -> list[str]:
        if "*" not in name:
            return self._access_groups.get(name, [name])
        found = (ours for full, ours in self._with_provider.items() if matches(full, name))
        return [name, *(each for each in found if not matches(each, name))]
