"""`parameters`: what a model takes out of, and puts into, every request that it is sent."""

from pydantic import Field, JsonValue

from modelyard.config.report import Report
from modelyard.config.schema.section import Section

# The gateway reads these to choose a backend and to read its reply.
RESERVED_PARAMETERS = ("model", "stream")


class ModelParameters(Section):
    """A name with dots, such as `chat_template_kwargs.enable_thinking`, reaches into an object."""

    remove: tuple[str, ...] = ()
    """Parameters to remove from each request. `model` and `stream` cannot be changed here."""
    defaults: dict[str, JsonValue] = Field(default_factory=dict)
    """Parameters to add where the request lacks them."""
    set: dict[str, JsonValue] = Field(default_factory=dict)
    """Parameters to send, whatever the request says."""

    def check(self, report: Report) -> None:
        for key in ("remove", "defaults", "set"):
            for name in getattr(self, key):
                if name.partition(".")[0] in RESERVED_PARAMETERS:
                    report.at(key).error(f"{name} cannot be changed here", "Take it out.")
