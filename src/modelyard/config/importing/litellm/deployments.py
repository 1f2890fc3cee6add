"""An entry of `model_list`."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from modelyard.config.importing.litellm.backends import Params, backend_of
from modelyard.config.importing.litellm.providers import known_provider, split_model
from modelyard.config.importing.litellm.variables import Variables, escaped
from modelyard.config.importing.rendering import Verbatim
from modelyard.config.importing.source import Settings
from modelyard.config.resolve.prices import listed_id
from modelyard.config.schema.models.parameters import RESERVED_PARAMETERS

_PRICES = {
    "input_cost_per_token": "prompt_per_1m",
    "output_cost_per_token": "completion_per_1m",
    "cache_read_input_token_cost": "cached_input_per_1m",
    "cache_creation_input_token_cost": "cache_write_per_1m",
}
_LIMITS = {"rpm": "requests_per_minute", "tpm": "tokens_per_minute", "max_parallel_requests": "concurrency"}
_REQUEST_NUMBERS = (
    *("temperature", "top_p", "top_k", "max_tokens", "max_completion_tokens", "seed", "dimensions"),
    *("frequency_penalty", "presence_penalty"),
)
_REQUEST_FIELDS = (
    *(*_REQUEST_NUMBERS, "stop", "reasoning_effort", "thinking"),
    *("response_format", "parallel_tool_calls", "service_tier", "verbosity", "chat_template_kwargs"),
)


class Defaults(NamedTuple):
    """What the rest of the file gives to every deployment."""

    variables: Variables
    credentials: dict[str, Settings]
    params: Settings
    retries: float | None
    timeout: float | None
    stream_timeout: float | None


@dataclass
class LiteLLMDeployment:
    entry: Settings
    group: str
    model: str  # the provider's name for it
    backend: dict[str, Any]
    pricing: dict[str, float]
    limits: dict[str, int]
    card: dict[str, Any]
    request_defaults: Verbatim
    # Its weight, rpm and tpm, of which LiteLLM spreads by the first that is set. Lacks unreadable ones.
    shares: dict[str, float]
    order: float | None
    cooldown: float | None
    retries: float | None
    timeout: float | None
    stream_timeout: float | None
    name: str = ""  # of its model here
    catalog: str | None = None  # which model an Azure deployment is


def read_deployment(entry: Settings, defaults: Defaults) -> LiteLLMDeployment | None:
    """None if it cannot be served here, which is reported."""
    own, info = entry.section("litellm_params"), entry.section("model_info")
    group, layers = entry.text("model_name"), [own]
    if credential := own.text("litellm_credential_name"):
        if credential in defaults.credentials:
            layers.append(defaults.credentials[credential])
        else:
            own.lose("litellm_credential_name", "this is not in credential_list", "Give the model its key.")
    params = Params([*layers, entry, info, defaults.params], defaults.variables)
    written = params.value("model")
    if not group or not written:
        entry.error(
            "model_name", "a deployment needs model_name and litellm_params.model", "Check its indentation."
        )
        return None
    prefix, model = split_model(written, params.value("custom_llm_provider"))
    known = known_provider(prefix)
    if known is None or model.count("*") > group.count("*"):
        reason = f"the provider {prefix} is not known here" if prefix else "its provider cannot be told"
        reason = "its model has a * that its name lacks" if known else reason
        own.lose(
            "model",
            f'this deployment of "{group}" is left out: {reason}',
            "Write PROVIDER/MODEL. For any service with OpenAI's API, that is openai/MODEL with api_base.",
        )
        for settings in (entry, own, info):
            settings.discard()
        return None
    model = _without_route(prefix, model)
    numbers = {key: params.number(key) for key in (*_PRICES, *_LIMITS, "weight")}
    timeout = params.number("timeout") or params.number("request_timeout") or defaults.timeout
    stream_timeout = params.number("stream_timeout") or defaults.stream_timeout
    retries = [params.number("num_retries"), params.number("max_retries"), defaults.retries]
    deployment = LiteLLMDeployment(
        entry,
        escaped(group),
        model,
        backend_of(known, model, params),
        {ours: price * 1e6 for key, ours in _PRICES.items() if (price := numbers[key]) is not None},
        {ours: max(int(limit), 1) for key, ours in _LIMITS.items() if (limit := numbers[key])},
        _card(info),
        _request_defaults(Params([own, defaults.params], defaults.variables)),
        {
            key: numbers[key] or 0
            for key in ("weight", "rpm", "tpm")
            if numbers[key] is not None or params.holder(key).take(key) in (None, "")
        },
        params.number("order"),
        params.number("cooldown_time"),
        next((each for each in retries if each is not None), None),
        # The first timeout holds for streams too, so it must not be the shorter.
        timeout and max(timeout, stream_timeout or 0),
        None if timeout and timeout <= (stream_timeout or 0) else stream_timeout,
    )
    own.not_needed("drop_params", "stream")
    info.take("access_groups")  # `keys import` gives a key the models of its access groups
    info.not_needed("id", "mode", "litellm_provider", *(key for key in info if key.startswith("supports_")))
    if known.provider == "azure-openai" and (base := info.text("base_model")):
        catalog_id = f"azure/{base.rpartition('/')[2]}"
        # A card would have to be named for the catalog's model, which other deployments may share.
        if listed_id(catalog_id) and not any(deployment.card.values()):
            deployment.catalog = catalog_id
    if "base_model" in info and deployment.catalog is None:
        info.lose(
            "base_model", "prices are looked up by the deployment's name", "If that finds none, add pricing."
        )
    return deployment


def _request_defaults(params: Params) -> Verbatim:
    """As in LiteLLM, what the client sends wins."""
    values = {key: params.holder(key).take(key) for key in _REQUEST_FIELDS if key in params}
    extra = params.holder("extra_body").section("extra_body")
    values |= {key: extra.take(key) for key in extra if key not in RESERVED_PARAMETERS}
    if "num_ctx" in params:
        params.lose("num_ctx", "Ollama is called through its OpenAI API", "Set num_ctx in the Modelfile.")
    values = {key: params.variables.inside(each) for key, each in values.items() if each is not None}
    for key in _REQUEST_NUMBERS:
        if isinstance(text := values.get(key), str):  # quoted, which providers refuse
            if re.fullmatch(r"-?([0-9]+|[0-9]*\.[0-9]+)", text.strip()):
                values[key] = float(text) if "." in text else int(text)
            else:
                del values[key]
                params.lose(key, "this is not a plain number", "Write one, and import again.")
    return Verbatim(values)


def _without_route(prefix: str, model: str) -> str:
    """LiteLLM lets a name choose among a provider's APIs, as in bedrock/converse/MODEL."""
    if prefix.startswith(("bedrock", "azure", "openai")):
        return re.sub(r"^(converse|invoke|converse_like|responses|o_series|gpt5_series)/", "", model)
    if prefix == "fireworks_ai" and not model.startswith("accounts/"):
        return f"accounts/fireworks/models/{model}"
    return model


def _card(info: Settings) -> dict[str, Any]:
    window, output = info.number("max_input_tokens"), info.number("max_output_tokens")
    description = info.text("description")
    info.not_needed("max_tokens")
    return {
        "description": description and escaped(description),
        "context_window_size": int(window) if window else None,
        "max_output_tokens": int(output) if output else None,
    }
