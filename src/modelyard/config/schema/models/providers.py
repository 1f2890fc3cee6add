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
    provider: str = "vllm"
    # Out of the repr, since they may hold a password or a key by mistake.
    endpoint: str | None = Field(default=None, repr=False)
    base_url: str | None = Field(default=None, repr=False)
    protocol: Literal["http", "https"] = "http"
    weight: int = Field(default=1, ge=0, le=1_000_000)  # Envoy takes a sum of 32 bits
    api_key: SecretStr | None = None
    api_key_env: str | None = Field(default=None, repr=False)
    api_key_stored: Name | None = None  # the name of a key that was typed into the dashboard
    auth_header: HeaderName | None = None
    auth_prefix: HeaderText | None = None
    extra_headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    forward_headers: tuple[ForwardedHeader, ...] = ()
    api_version: Annotated[str, AfterValidator(_query_value)] | None = None
    chat_path: Annotated[str, AfterValidator(_request_path)] | None = None
    cloud_auth: bool | None = Field(
        default=None,
        description="Whether to use this machine's AWS, Google or Azure credentials; "
        "by default they go to the cloud's own hosts, if the backend names no key.",
    )
    region: Annotated[str, shaped(CLOUD_NAME, "this is not a region. Write one such as us-east-1")] | None = (
        Field(default=None, description="The region of Bedrock, or the location of Vertex AI.")
    )
    project: (
        Annotated[str, shaped(CLOUD_NAME, "this is not a project's ID. Write one such as my-app-123")] | None
    ) = Field(
        default=None,
        description="The Google Cloud project; by default, that of the credentials.",
    )
    profile: Name | None = Field(default=None, description="The AWS profile whose credentials sign requests.")
    credentials_file: DocumentPath | None = Field(
        default=None, description="A Google credentials file to use in place of the default credentials."
    )


class ModelLimits(Section):
    """What a model can take from all callers together. Past it, work goes to the next model."""

    requests_per_minute: PositiveInt | None = Field(default=None, description="The most requests a minute.")
    tokens_per_minute: PositiveInt | None = Field(
        default=None, description="The most input and output tokens a minute."
    )
    concurrency: PositiveInt | None = Field(default=None, description="The most requests at one time.")


class ProviderModel(Section):
    name: Name  # may be a pattern, such as `claude-*`
    catalog: str | None = None
    provider_model_id: Name | None = None  # each `*` stands for what that of the name matched
    external_model_ids: dict[str, Name] = Field(default_factory=dict)
    api_format: ApiFormat | None = None
    private: bool = False
    pricing: Pricing | None = None
    reasoning: ReasoningSettings | None = None
    reliability: Reliability = EMPTY
    limits: ModelLimits | None = Field(
        default=None, description="Its own rate and concurrency, past which work spills to the next model."
    )
    parameters: ModelParameters | None = Field(
        default=None, description="Request parameters to remove, fill in or set for this model."
    )
    unlisted: bool = Field(default=False, description="Whether to leave it out of lists of models.")
    backend_refs: tuple[BackendRef, ...] = ()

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
    reasoning_effort: str | None = None


class ProviderSettings(Section):
    defaults: ProviderDefaults = EMPTY
    models: tuple[ProviderModel, ...] = ()
