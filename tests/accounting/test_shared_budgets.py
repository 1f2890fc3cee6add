import asyncio
import sys

import pytest

from tests.support.accounts import new_key, priced
from tests.support.backend import after, says
from tests.support.gateway import document
from tests.support.valkey import running_valkey

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Valkey has no Windows build")


@pytest.mark.parametrize("max_tokens", [2, None])
async def test_replicas_pass_a_budget_by_one_request_at_most(serve, backend, cleanup, tmp_path, max_tokens):
    valkey = await cleanup.enter_async_context(running_valkey(tmp_path))
    backend.script(*[after(0.05, says("Hi"))] * 30)
    replicas = [await serve(document(priced("m", backend), **valkey.shared())) for _ in range(3)]
    key = await new_key(replicas[0], "ana", budget=0.02)
    for each in replicas:
        await each.service.gateway.keyring.refresh()
    asked = (each.chat("m", headers=key, max_tokens=max_tokens) for each in replicas * 10)
    assert sorted(each.status_code for each in await asyncio.gather(*asked)) == [200] * 3 + [429] * 27
