"""`providers.models[].pricing`: prices that take the place of the price table's, field by field."""

from typing import Annotated

from pydantic import Field

from modelyard.config.schema.section import Section, shaped

Price = Annotated[float, Field(ge=0)]


class Pricing(Section):
    currency: Annotated[str, shaped("^[A-Z]{3}$", "this is not a currency. Write one such as USD")] = "USD"
    """The three-letter currency of these prices. Currencies are never converted."""
    prompt_per_1m: Price | None = None
    """The price of a million input tokens. With this and `completion_per_1m` at 0, and no other price, the
    model is free."""
    completion_per_1m: Price | None = None
    """The price of a million output tokens."""
    cached_input_per_1m: Price | None = None
    """The price of a million input tokens read from the provider's cache."""
    cache_write_per_1m: Price | None = None
    """The price of a million tokens written to the provider's cache."""
    cache_write_1h_per_1m: Price | None = None
    """The price of a million tokens written to the provider's cache for an hour."""
    reasoning_per_1m: Price | None = None
    """The price of a million reasoning tokens, if it differs from that of other output."""
    audio_input_per_1m: Price | None = None
    """The price of a million input tokens of audio, if it differs from that of text."""
    audio_output_per_1m: Price | None = None
    """The price of a million output tokens of audio, if it differs from that of text."""
    image_input_per_1m: Price | None = None
    """The price of a million input tokens of images, if it differs from that of text."""
    image_output_per_1m: Price | None = None
    """The price of a million output tokens of images, if it differs from that of text."""
    characters_per_1m: Price | None = None
    """The price of turning a million characters into speech."""
    per_audio_minute: Price | None = None
    """The price of transcribing a minute of audio."""
    per_image: Price | None = None
    """The price of each generated image."""
    per_rerank: Price | None = None
    """The price of ranking up to 100 documents against one query."""
    per_request: Price | None = None
    """A fee for each request, on top of the other prices."""
    per_web_search: Price | None = None
    """The price of each web search that the provider runs."""
    per_file_search: Price | None = None
    """The price of each file search that the provider runs."""
    per_code_execution: Price | None = None
    """The price of each code sandbox that the provider runs."""

    @property
    def prices(self) -> dict[str, float]:
        """Those that are written."""
        return self.model_dump(exclude={"currency"}, exclude_none=True)
