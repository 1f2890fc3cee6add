"""When a credential is fetched, and who waits for it."""

import asyncio
import threading

import pytest

from modelyard.config.identity import CloudIdentity
from modelyard.delivery.clouds.credential import Credential
from modelyard.delivery.clouds.keeper import Keeper
from modelyard.protocols.errors import GatewayError
from tests.support.gateway import eventually


class Cloud:
    remedy = "Log in."

    def __init__(self):
        self.now, self.fetches, self.error = 1000.0, 0, None
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.keeper = Keeper(CloudIdentity("azure", "scope"), lambda identity: self, lambda: self.now)

    def fetch(self):
        assert threading.current_thread() is not threading.main_thread()
        self.fetches += 1
        self.may_answer.wait(20)
        if self.error:
            raise self.error
        return Credential(None, 3600, str(self.fetches))

    async def serial(self):
        return int((await self.keeper.credential()).project)


async def test_many_waiters_share_one_fetch_which_outlives_those_who_give_up():
    cloud = Cloud()
    cloud.may_answer.clear()
    first, *others = [asyncio.create_task(cloud.serial()) for _ in range(50)]
    await eventually(lambda: cloud.fetches)
    first.cancel()
    cloud.may_answer.set()
    assert (set(await asyncio.gather(*others)), cloud.fetches) == ({1}, 1)


async def test_a_credential_is_renewed_while_the_old_one_serves():
    cloud = Cloud()
    await cloud.serial()
    cloud.now += 1799
    assert (await cloud.serial(), cloud.fetches) == (1, 1)
    cloud.may_answer.clear()
    cloud.now += 2
    assert await cloud.serial() == 1
    await eventually(lambda: cloud.fetches == 2)
    cloud.now += 1800
    waiting = asyncio.create_task(cloud.serial())
    cloud.may_answer.set()
    assert await waiting == 2


async def test_a_failed_renewal_matters_only_after_expiry_and_quotes_nothing(caplog):
    cloud = Cloud()
    await cloud.serial()
    cloud.error = ValueError("AADSTS7000215: the secret hunter2 is wrong")
    cloud.now += 2000
    assert await cloud.serial() == 1
    await eventually(lambda: "AADSTS7000215" in caplog.text)
    assert await cloud.serial() == 1
    cloud.now += 2000
    for _ in range(3):
        with pytest.raises(GatewayError, match=r"\(ValueError, AADSTS7000215\)\. Log in\.$"):
            await cloud.serial()
    assert (cloud.fetches, "hunter2" in caplog.text) == (3, False)
    cloud.error, cloud.now = None, cloud.now + 5
    assert await cloud.serial() == 4


async def test_a_refused_credential_is_replaced_unless_it_is_new():
    cloud = Cloud()
    await cloud.serial()
    cloud.keeper.note_refusal()
    await cloud.serial()
    await asyncio.sleep(0.05)
    assert cloud.fetches == 1
    cloud.now += 5
    cloud.keeper.note_refusal()
    await cloud.serial()
    await eventually(lambda: cloud.fetches == 2)
