"""`general_settings` and `litellm_settings`: access, logs, and advice on what is done another way here."""

from typing import Any

from modelyard.config.importing.litellm.variables import Variables
from modelyard.config.importing.rendering import Shared
from modelyard.config.importing.source import Settings

_NOT_NEEDED = (
    *(
        "drop_params",
        "modify_params",
        "set_verbose",
        "telemetry",
        "turn_off_message_logging",
        "suppress_debug_info",
    ),
    *("redact_user_api_key_info", "enable_pre_call_checks", "proxy_batch_write_at", "disable_error_logs"),
    *(
        "database_connection_pool_limit",
        "database_connection_timeout",
        "disable_database",
        "service_callback",
    ),
)
_UNCHECKED = (
    "REQUESTS ARE NOT CHECKED by this",
    "For personal data and jailbreaks, see docs/routing/classifiers.md.",
)
_VALKEY = ("one machine needs no Redis", "For replicas to share keys and limits, set global.stores.valkey.")
_CACHE = ("answers are not cached", "For that, give a group a response_cache.")
_CACHE_SECONDS = 60  # LiteLLM's default
_BUDGET = ("THIS BUDGET IS NOT ENFORCED", "Give a key or a team one: `modelyard keys new NAME --budget N`.")
_DATABASE = (
    "LiteLLM's database is not read",
    "Bring its keys, teams and spending with `modelyard keys import`, and add its models by hand.",
)
_COOLDOWN = ("a group passes over a model after its first failure, and tries it last", "")
_RETRIES = ("retries follow num_retries alone", "See reliability.retry_on.")
_ADVICE = {
    **dict.fromkeys(("guardrails", "policies", "banned_keywords_list", "blocked_user_list"), _UNCHECKED),
    **dict.fromkeys(("redis_host", "redis_url"), _VALKEY),
    **dict.fromkeys(("cache", "cache_responses"), _CACHE),
    **dict.fromkeys(("max_budget", "max_end_user_budget", "max_internal_user_budget"), _BUDGET),
    **dict.fromkeys(("provider_budget_config", "tag_budget_config"), _BUDGET),
    **dict.fromkeys(("database_url", "store_model_in_db"), _DATABASE),
    **dict.fromkeys(("allowed_fails", "allowed_fails_policy"), _COOLDOWN),
    **dict.fromkeys(("retry_policy", "model_group_retry_policy"), _RETRIES),
    "alerting": ("these alerts are not sent", "For budgets, set global.services.budget_webhook.url."),
    "custom_auth": ("CALLERS ARE NOT CHECKED by this code", "Give each a key with `modelyard keys new`."),
    "enable_jwt_auth": ("tokens are not accepted", "Give each caller a key with `modelyard keys new`."),
    "content_policy_fallbacks": ("a refusal on content goes back to the client", ""),
}
# These belong to a setting that has advice, and need none of their own.
_DETAILS = ("cache_params", "redis_port", "redis_password", "redis_db", "budget_duration", "litellm_jwtauth")


def access(general: Settings, variables: Variables) -> dict[str, Any]:
    key = variables.value(general, "master_key")
    if key is None and "LITELLM_MASTER_KEY" in variables.defined:
        key = variables.named("LITELLM_MASTER_KEY")
    if key is None:
        general.lose(
            "master_key",
            "the file sets none, so only this machine is served",
            "If it is in a variable, write master_key: os.environ/LITELLM_MASTER_KEY and import again.",
        )
    return {
        "server": {"allowed_cidrs": general.texts("allowed_ips")},
        "auth": key and {"admin_keys": [key], "require_key": True},
    }


def response_cache(module: Settings) -> dict[str, Any] | None:
    """For every group. None if LiteLLM caches no chat by default, as when Redis only counts requests."""
    if not module.is_on("cache"):
        return None
    details = module.section("cache_params")
    kinds, mode = details.texts("supported_call_types"), details.text("mode")
    seconds = details.number("ttl") or details.number("default_in_redis_ttl") or _CACHE_SECONDS
    details.discard()
    if "supported_call_types" in details and not kinds:
        return None
    if mode == "default_off" or (kinds and not any("completion" in each for each in kinds)):
        module.lose("cache", *_CACHE)
        return None
    module.lose(
        "cache",
        "only chat is cached, for identical requests from one key, and not for patterns",
        "See scope and mode under each group's response_cache.",
    )
    return Shared("cache", {"ttl_seconds": max(int(seconds), 1)})


def observability(general: Settings, module: Settings) -> dict[str, Any]:
    has_traces = False
    for key in ("callbacks", "success_callback", "failure_callback"):
        for callback in module.texts(key):
            has_traces |= callback == "otel"
            if callback not in ("otel", "prometheus"):  # /metrics is always there
                module.lose(
                    key, f"{callback} is not called", "There are logs, /metrics and OpenTelemetry traces."
                )
    wants_json = [each.is_on("json_logs") for each in (general, module)]
    return {
        "logging": {"format": "json" if any(wants_json) else None},
        "global": {"services": {"observability": {"tracing": {"enabled": has_traces or None}}}},
    }


def advise(settings: Settings) -> None:
    settings.not_needed(*_NOT_NEEDED)
    for key in settings.leftovers():
        if key in _ADVICE:
            settings.lose(key, *_ADVICE[key])
        elif key in _DETAILS:
            settings.take(key)
