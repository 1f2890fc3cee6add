"""`header_mutation`: headers on the request to the backend."""

from modelyard.config.schema.routing import plugins
from modelyard.delivery.model import Model
from modelyard.protocols.call import Call
from modelyard.protocols.exchange import Edit, Exchange
from modelyard.routing.plugins.plugin import Plugin


class HeaderMutation(Plugin[plugins.HeaderMutationSettings]):
    async def load(self) -> None:
        self._deleted = [name.encode() for name in self.settings.delete if not plugins.is_reserved(name)]
        self._updated = dict(_encoded(self.settings.update))
        self._added = _encoded(self.settings.add)

    async def edit(self, call: Call, model: Model) -> Edit:
        return self._edit

    def _edit(self, exchange: Exchange) -> None:
        headers = exchange.headers
        for name in self._deleted:
            headers.pop(name, None)
        headers.update(self._updated)
        for name, value in self._added:
            headers[name] = b"%b, %b" % (headers[name], value) if name in headers else value


def _encoded(headers: tuple[plugins.Header, ...]) -> list[tuple[bytes, bytes]]:
    kept = (each for each in headers if not plugins.is_reserved(each.name))
    return [(each.name.encode(), each.value.get_secret_value().encode()) for each in kept]
