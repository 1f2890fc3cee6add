"""A provider model whose backends are all `provider: local`."""

from typing import Any

from modelyard.config.specs import Card
from modelyard.delivery.model import Model
from modelyard.local.yard import Yard


class LocalAlias(Model):
    """Its card is the document's, completed from its `.kcpps` on every read, since that file may change."""

    def __init__(self, yard: Yard, config_id: str, *args: Any, **kwargs: Any) -> None:
        self._yard = yard
        self._config_id = config_id
        super().__init__(*args, **kwargs)

    @property
    def card(self) -> Card:
        local = self._yard.find(self._config_id, "text")
        return local.card.under(self._declared) if local else self._declared

    @card.setter
    def card(self, card: Card) -> None:
        self._declared = card
