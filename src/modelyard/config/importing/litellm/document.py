"""The whole file."""

from typing import Any

from modelyard.config.importing.litellm.deployments import Defaults, LiteLLMDeployment, read_deployment
from modelyard.config.importing.litellm.groups import Groups, name_models
from modelyard.config.importing.litellm.settings import access, advise, observability, response_cache
from modelyard.config.importing.litellm.variables import Variables
from modelyard.config.importing.rendering import Shared
from modelyard.config.importing.source import Settings

_MOST_RETRIES = 5


def convert(root: Settings) -> dict[str, Any]:
    if "proxy_config" in root:  # the values of LiteLLM's Helm chart
        root.discard()
        root = root.section("proxy_config")
    files = _with_includes(root)
    general, module, router, environment = (
        _last_section(files, key)
        for key in ("general_settings", "litellm_settings", "router_settings", "environment_variables")
    )
    variables = Variables({name: text for name in environment if (text := environment.text(name))})
    defaults = _defaults(files, variables, router, module)
    entries = [entry for file in files for entry in file.sections("model_list")]
    members = name_models([each for entry in entries if (each := read_deployment(entry, defaults))])
    deployments = [each for group in members.values() for each in group]
    if not entries:
        root.lose("model_list", "the file lists no models", "Add those of LiteLLM's database by hand.")
    cards = [{"name": each.name, **each.card} for each in deployments if any(each.card.values())]
    document = {
        "providers": {"models": [_model(each, is_alone=each.name == each.group) for each in deployments]},
        "model_groups": Groups(members, router, module).convert(response_cache(module)),
        "routing": {"modelCards": cards},
        **access(general, variables),
        **observability(general, module),
    }
    for settings in (*files, general, module, router):
        advise(settings)
    for credential in defaults.credentials.values():
        if credential.leftovers() == [*credential]:  # no deployment uses it
            credential.discard()
    for name in variables.defined.keys() - variables.used:
        environment.lose(
            name, "nothing here refers to this variable", "If it is needed, set it before serving."
        )
    return document


def _with_includes(root: Settings) -> list[Settings]:
    files, seen = [root], {root.file.resolve()}
    for file in files:  # grows as it goes
        for name in file.texts("include"):
            if (path := (file.file.parent / name).resolve()) not in seen:
                seen.add(path)
                files.append(file.beside(name))
    return files


def _last_section(files: list[Settings], key: str) -> Settings:
    """An included file's lists are added to the earlier ones, but its mappings replace them."""
    *replaced, last = [file for file in files if key in file] or files[:1]
    for file in replaced:
        file.lose(key, f"{last.file.name} replaces this section, as it does in LiteLLM")
    return last.section(key)


def _defaults(files: list[Settings], variables: Variables, router: Settings, module: Settings) -> Defaults:
    credentials = {}
    for entry in (entry for file in files for entry in file.sections("credential_list")):
        entry.take("credential_info")
        credentials[entry.text("credential_name") or ""] = entry.section("credential_values")
    retries = [variables.number(each, "num_retries") for each in (router, module)]
    timeouts = [variables.number(router, "timeout"), variables.number(module, "request_timeout")]
    return Defaults(
        variables,
        credentials,
        router.section("default_litellm_params"),
        next((each for each in retries if each is not None), None),
        timeouts[0] or timeouts[1],
        variables.number(router, "stream_timeout"),
    )


def _model(deployment: LiteLLMDeployment, *, is_alone: bool) -> dict[str, Any]:
    reliability: dict[str, Any] = {}
    if deployment.timeout:
        reliability["per_try_timeout"] = f"{deployment.timeout:g}s"
    if deployment.stream_timeout:
        reliability["stream_timeout"] = f"{deployment.stream_timeout:g}s"
    if deployment.retries and is_alone:  # in a group, the next try goes to another model
        reliability |= {
            "retry_count": min(int(deployment.retries), _MOST_RETRIES),
            "retry_on": "5xx,retriable-status-codes",
            "retriable_status_codes": [429],
        }
    return {
        "name": deployment.name,
        "catalog": deployment.catalog,
        "provider_model_id": None
        if deployment.model == deployment.name and not deployment.catalog
        else deployment.model,
        "backend_refs": [deployment.backend],
        "limits": deployment.limits,
        "pricing": deployment.pricing,
        "parameters": {"defaults": deployment.request_defaults},
        "reliability": Shared("tries", reliability),
    }
