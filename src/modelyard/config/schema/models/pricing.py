"""`providers.models[].pricing`: prices that take the place of the price table's, field by field."""

from typing import Annotated

from pydantic import Field

from modelyard.config.schema.section import Section, shaped

Price = Annotated[float, Field(ge=0)]


class Pricing(Section):
    currency: Annotated[str, shaped("^[A-Z]{3}$", "this is not a currency. Write one such as USD")] = Field(
        default="USD", description="The currency of these prices, which is never converted."
    )
    prompt_per_1m: Price | None = Field(default=None, description="For a million input tokens.")
    completion_per_1m: Price | None = Field(default=None, description="For a million output tokens.")
    cached_input_per_1m: Price | None = Field(
        default=None, description="For a million tokens read from a cache."
    )
    cache_write_per_1m: Price | None = Field(
        default=None, description="For a million tokens written to a cache."
    )
    cache_write_1h_per_1m: Price | None = Field(
        default=None, description="For a million tokens cached for an hour."
    )
    reasoning_per_1m: Price | None = Field(default=None, description="For a million reasoning tokens.")
    audio_input_per_1m: Price | None = Field(default=None, description="For a million input tokens of audio.")
    audio_output_per_1m: Price | None = Field(
        default=None, description="For a million output tokens of audio."
    )
    image_input_per_1m: Price | None = Field(
        default=None, description="For a million input tokens of images."
    )
    image_output_per_1m: Price | None = Field(
        default=None, description="For a million output tokens of images."
    )
    characters_per_1m: Price | None = Field(
        default=None, description="For a million characters that are spoken."
    )
    per_audio_minute: Price | None = Field(
        default=None, description="For a minute of audio that is transcribed."
    )
    per_image: Price | None = Field(default=None, description="For each image that is made.")
    per_rerank: Price | None = Field(
        default=None, description="For ranking up to 100 documents by one query."
    )
    per_request: Price | None = Field(
        default=None, description="For each request, on top of the other prices."
    )
    per_web_search: Price | None = Field(
        default=None, description="For each web search that the provider runs."
    )
    per_file_search: Price | None = Field(
        default=None, description="For each file search that the provider runs."
    )
    per_code_execution: Price | None = Field(
        default=None, description="For each sandbox that the provider runs."
    )

    @property
    def prices(self) -> dict[str, float]:
        """Those that are written."""
        return self.model_dump(exclude={"currency"}, exclude_none=True)
