"""KoboldCpp keeps its last image and shows it to anyone. This tracks who may own that image."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from modelyard.protocols.call import Call

_Maker = tuple[str, str | None]  # a key, and a user behind it


class LastImages:
    def __init__(self) -> None:
        self._drawing: Counter[_Maker] = Counter()
        self._makers: dict[str | None, set[_Maker]] = {}  # by model

    @contextlib.contextmanager
    def drawing(self, call: Call) -> Iterator[None]:
        maker = _maker(call)
        self._drawing[maker] += 1
        try:
            yield
        except BaseException:
            # It may have made an image, or left the one before.
            self._makers.setdefault(call.trace.model, set()).add(maker)
            raise
        else:
            self._makers[call.trace.model] = {maker}
        finally:
            self._drawing -= Counter([maker])

    def may_see(self, call: Call, model: str | None) -> bool:
        return {*self._makers.get(model, ()), *self._drawing} <= {_maker(call)}


def _maker(call: Call) -> _Maker:
    return call.caller.key_id, call.caller.user
