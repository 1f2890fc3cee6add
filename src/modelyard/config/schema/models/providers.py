"""`providers`: the models that are called rather than started."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PositiveInt, SecretStr

from modelyard.config.catalog import ApiFormat
from modelyard.config.report import Report
from modelyard.config.schema.models.headers import ForwardedHeader, HeaderName, HeaderText, HeaderValue
from modelyard.config.schema.models.parameters import ModelParameters
from modelyard.config.schema.models.pricing import Pricing
from modelyard.config.schema.models.reasoning import ReasoningSettings
from modelyard.config.schema.models.reliability import Reliability
from modelyard.config.schema.section import EMPTY, DocumentPath, Name, Section, shaped


def _request_path(path: str) -> str:
    if not re.fullmatch(r"/[!-\"$-~]*", path):
        raise ValueError("this is not a request path. Start it with / and percent-encode spaces and the like")
    return path


def _query_value(text: str) -> str:
    if not re.fullmatch(r"[\w.~-]+", text, re.ASCII):
        raise ValueError("this is not a version. Write one such as 2024-10-21")
    return text


CLOUD_NAME = "^[a-z0-9][a-z0-9.:-]*$"  # a region or a project, which goes into a host name or a path


class BackendRef(Section):
    name: Name | None = None
    """What logs and metrics call this backend. Default: `backend-N`."""
    provider: str = "vllm"
    """The service or engine, which gives the default address, paths, key header and reasoning format.
    `openai-compatible` and `anthropic-compatible` suit unlisted services. `local` is the `.kcpps` that
    `provider_model_id` names."""
    # Out of the repr, since they may hold a password or a key by mistake.
    endpoint: str | None = Field(default=None, repr=False)
    """The server, as `HOST:PORT` or a URL. A path in it replaces `/v1`. Default: the provider's own
    address."""
    base_url: str | None = Field(default=None, repr=False)
    """Another name for `endpoint`. Set only one of the two."""
    protocol: Literal["http", "https"] = "http"
    """The scheme for an address that has none."""
    weight: int = Field(default=1, ge=0, le=1_000_000)  # Envoy takes a sum of 32 bits
    """This replica's share of the model's requests, relative to the others."""
    api_key: SecretStr | None = None
    """The key sent to the backend. To keep it out of the file, use `api_key_env`."""
    api_key_env: str | None = Field(default=None, repr=False)
    """The name of the environment variable that holds the key. If that is not set, there is a warning and no
    key is sent."""
    api_key_stored: Name | None = None
    """The name of a key that was entered in the dashboard."""
    auth_header: HeaderName | None = None
    """The header that carries the key. Default: the provider's."""
    auth_prefix: HeaderText | None = None
    """The word before the key in its header, such as `Bearer`; `""` sends the bare key. Default: the
    provider's."""
    extra_headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    """Headers to send with every request. They override the provider's defaults."""
    forward_headers: tuple[ForwardedHeader, ...] = ()
    """Names of client headers to pass on, beyond those that the protocol needs. Headers that carry a client's
    key cannot be listed."""
    api_version: Annotated[str, AfterValidator(_query_value)] | None = None
    """The `api-version` query parameter of `azure-openai`. With a date here and a bare host, the path names
    the deployment."""
    chat_path: Annotated[str, AfterValidator(_request_path)] | None = None
    """The whole path for Chat Completions, in place of the provider's."""
    cloud_auth: bool | None = None
    """Whether to send this machine's AWS, Google or Azure credentials. Unset, they go only to the cloud's own
    hosts, and only if the backend names no key. `profile` and `credentials_file` imply true."""
    region: Annotated[str, shaped(CLOUD_NAME, "this is not a region. Write one such as us-east-1")] | None = (
        None
    )
    """The region of Bedrock, or the location of Vertex AI. Default: that in the address, else `AWS_REGION`
    for Bedrock, and `GOOGLE_CLOUD_LOCATION` or `global` for Vertex AI."""
    project: (
        Annotated[str, shaped(CLOUD_NAME, "this is not a project's ID. Write one such as my-app-123")] | None
    ) = None
    """The Google Cloud project. Default: `GOOGLE_CLOUD_PROJECT`, or that of the credentials."""
    profile: Name | None = None
    """The AWS profile whose credentials sign requests."""
    credentials_file: DocumentPath | None = None
    """A Google credentials file to use in place of the default credentials."""


class ModelLimits(Section):
    """What a model can take from all callers together. Past it, work goes to the next model."""

    requests_per_minute: PositiveInt | None = None
    """The most requests in a minute. Unset, there is no limit."""
    tokens_per_minute: PositiveInt | None = None
    """The most input and output tokens in a minute. A request holds its estimated input until the true count
    is known. Unset, there is no limit."""
    concurrency: PositiveInt | None = None
    """The most requests running at once. Unset, there is no limit."""


class ProviderModel(Section):
    name: Name
    """The name that clients and decisions use. It may be a pattern, such as `claude-*`."""
    catalog: str | None = None
    """The ID of a built-in model, which brings its card, reasoning settings and provider IDs.
    `modelyard catalog WORD` searches them."""
    provider_model_id: Name | None = None
    """What the backend calls the model. Each `*` stands for what the `*` in `name` matched. Default: the
    catalog's ID for that provider, else the requested name."""
    external_model_ids: dict[str, Name] = Field(default_factory=dict)
    """What each provider calls the model, by provider. It overrides `provider_model_id`."""
    api_format: ApiFormat | None = None
    """The API that the backends are called with: Chat Completions (`openai`), Responses or Messages
    (`anthropic`). Default: the provider's. It does not choose the provider."""
    private: bool = False
    """The backends are yours, so requests that must stay private may go to them. An address alone never makes
    a model private."""
    pricing: Pricing | None = None
    """Your own prices, which override the price table's field by field. Local and self-hosted models are free
    without them."""
    reasoning: ReasoningSettings | None = None
    """How reasoning is switched on and off for this model. Without this or `catalog`, a decision's reasoning
    settings do nothing. It cannot be set together with `catalog`."""
    reliability: Reliability = EMPTY
    """Timeouts, retries, load balancing and health checks for this model's backends."""
    limits: ModelLimits | None = None
    """What the model can take from all callers together. Past a limit, a request goes to the next model, or
    gets 429 if there is none."""
    parameters: ModelParameters | None = None
    """Parameters to remove, fill in or set in every request to this model. Write them as for Chat
    Completions; a dot reaches into an object, as in `chat_template_kwargs.enable_thinking`."""
    unlisted: bool = False
    """Serve the model, but leave it out of model lists."""
    backend_refs: tuple[BackendRef, ...] = ()
    """The servers of this model. Several make a pool of replicas, which may differ only in port, weight and,
    over plain HTTP, host. For two providers, make two models and put them in a group."""

    def check(self, report: Report) -> None:
        if (self.provider_model_id or "").count("*") > self.name.count("*"):
            report.at("provider_model_id").error(
                "it has a * that the name lacks", 'Write a pair such as "openai/*" and "*", or a whole ID.'
            )
        if self.reliability.consecutive_5xx and len(self.backend_refs) < 2:
            report.at("reliability", "consecutive_5xx").warning(
                "ejection needs two or more replicas", "Add one, or remove this."
            )


class ProviderDefaults(Section):
    model: str | None = None
    """The model that answers when no decision matches: a provider model or a `.kcpps` ID."""
    reasoning_effort: str | None = None
    """The effort when a decision switches reasoning on without naming one, for models that offer it. Default:
    that of the model's reasoning family."""


class ProviderSettings(Section):
    defaults: ProviderDefaults = EMPTY
    """The model and reasoning effort to use when routing chooses none."""
    models: tuple[ProviderModel, ...] = ()
    """The models to call, each with a name and its backends."""
