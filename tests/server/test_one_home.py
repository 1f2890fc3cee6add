"""Separate gateways on one MODELYARD_HOME."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from modelyard.base.problems import UserError
from modelyard.server.access.lan import lan_keys


def test_gateways_that_start_together_agree_on_their_lan_keys():
    with ThreadPoolExecutor(8) as threads:
        made = threads.map(lambda _: lan_keys().admin.key.get_secret_value(), range(8))
        assert len(set(made)) == 1


async def test_a_second_master_is_told_to_take_its_own_folder(serve):
    cluster = {"role": "master", "node_id": "a", "token": "a-token-that-is-long-enough"}
    await serve({"cluster": cluster})
    with pytest.raises(UserError, match=r"its own cluster\.store_dir"):
        await serve({"cluster": cluster})
    await serve({"cluster": cluster | {"store_dir": "other"}})
