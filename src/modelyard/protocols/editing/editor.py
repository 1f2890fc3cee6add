"""The edits that a dialect can make to a request in its wire format."""

from collections.abc import Callable, Collection, Sequence
from typing import Literal

from modelyard.protocols.errors import GatewayError
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.neutral.request import Tool
from modelyard.protocols.quirks.reasoning import Family, ReasoningSetting

ToolFilter = Callable[[str, str], bool]  # by a tool's namespace on the wire, or "", and its name there
CacheTarget = Literal["instructions", "tools"]


class UnsupportedEdit(GatewayError):
    def __init__(self, dialect: str, need: str) -> None:
        message = (
            f"This route needs {need}, which cannot be done through the chosen model's {dialect} API. "
            "Route it to a model with another API."
        )
        super().__init__(400, "unsupported_capability", message)


class WireEditor:
    """Edits one exchange's body. Members that an edit does not touch stay undecoded.

    Every edit is refused unless the dialect's subclass makes it, so no limit is ever silently skipped.
    """

    def __init__(self, exchange: Exchange) -> None:
        assert exchange.body is not None, "a conversation is JSON"
        self.exchange = exchange
        self.body = exchange.body

    def prepend_system(self, prompt: str, *, replaces: bool) -> None:
        raise self._unsupported("a system prompt added")

    def keep_tools(self, keeps: ToolFilter) -> None:
        """A choice that forces a removed tool is removed with it."""
        raise self._unsupported("tools removed")

    def add_tools(self, tools: Sequence[Tool]) -> None:
        """The client's own tool wins where names clash."""
        raise self._unsupported("tools added")

    def drop_tool_history(self) -> None:
        raise self._unsupported("past tool calls removed")

    def cap_output(self, limit: int) -> None:
        """Set the output cap, unless it is already at most `limit`."""
        raise self._unsupported("its output capped")

    def limit_output(self, limit: int, *, is_unset: bool) -> None:
        """As `cap_output`, and leave no other member by which a client could get more."""
        raise self._unsupported("its output limited")

    def remove_parameters(self, names: Collection[str]) -> None:
        raise self._unsupported("parameters removed")

    def limit_answers(self, most: int) -> None:
        raise self._unsupported("the number of answers limited")

    def mark_for_cache(self, targets: Sequence[CacheTarget], ttl: str) -> None:
        raise self._unsupported("prompt caching")

    def has_reasoning_controls(self, family: Family) -> bool:
        raise self._unsupported("reasoning switched on or off")

    def set_reasoning(self, setting: ReasoningSetting) -> None:
        """Replaces the client's own controls."""
        raise self._unsupported("reasoning switched on or off")

    def _unsupported(self, need: str) -> UnsupportedEdit:
        return UnsupportedEdit(self.exchange.dialect.name, need)
