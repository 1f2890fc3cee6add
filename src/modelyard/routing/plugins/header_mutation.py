"""`header_mutation`: headers on the request to the backend."""

from modelyard.config.schema.routing import plugins
from modelyard.protocols.call import Call
from modelyard.protocols.editing.edits import RequestEdit
from modelyard.protocols.exchange import Exchange
from modelyard.routing.plugins.plugin import Plugin
from modelyard.routing.signals.view import View


class HeaderMutation(Plugin[plugins.HeaderMutationSettings]):
    async def load(self) -> None:
        self._edit = _MutateHeaders(self.settings)

    async def edits(self, view: View, so_far: Call) -> list[RequestEdit]:
        return [self._edit]


class _MutateHeaders(RequestEdit):
    def __init__(self, settings: plugins.HeaderMutationSettings) -> None:
        self._deleted = [name.encode() for name in settings.delete if not plugins.is_reserved(name)]
        self._updated = dict(_encoded(settings.update))
        self._added = _encoded(settings.add)

    def __call__(self, exchange: Exchange) -> None:
        headers = exchange.headers
        for name in self._deleted:
            headers.pop(name, None)
        headers.update(self._updated)
        for name, value in self._added:
            headers[name] = b"%b, %b" % (headers[name], value) if name in headers else value


def _encoded(headers: tuple[plugins.Header, ...]) -> list[tuple[bytes, bytes]]:
    kept = (each for each in headers if not plugins.is_reserved(each.name))
    return [(each.name.encode(), each.value.get_secret_value().encode()) for each in kept]
