"""The soak's team: its keys, budgets, groups, conversations and backups must stay right throughout."""

import asyncio
import itertools
import sqlite3
from contextlib import closing

import pytest

from modelyard.base.folders import state_folder
from modelyard.stores.backup import back_up, restore
from tests.support.accounts import look, priced
from tests.support.backend import says
from tests.support.gateway import provider_model

PRICE = 0.009  # of one answer from a priced model
ADMIN_KEY = "a-key-for-the-soak"


def counts_messages(served):
    return says(f"{len(served.json['messages'])} messages")(served)


def team_settings(steady, broken):
    return {
        "auth": {"admin_keys": [ADMIN_KEY]},
        "providers": {"models": [priced("steady", steady), provider_model("broken", broken)]},
        "model_groups": {"any": {"models": ["broken", "a"], "fallbacks": ["steady"], "cooldown": "0.2s"}},
    }


def as_holder_of(key):
    return {"x-api-key": key["key"]}


class Team:
    def __init__(self, gateway, folder, seen):
        self.gateway, self.folder, self.seen = gateway, folder, seen
        self.numbers, self.paid_answers = itertools.count(), 0
        self.key_names, self.response_ids = [], []

    async def found(self):
        await self.change("POST", "teams", name="team", budget=1e6, budget_period="total")
        self.member = as_holder_of(await self.change("POST", "keys", name="member", team="team"))

    async def change(self, method, path, **body):
        response = await self.gateway.http.request(method, f"/router/v1/{path}", json=body)
        assert response.is_success, response.text
        return response.json()

    async def status_for(self, key):
        response = await self.gateway.chat("steady", headers=as_holder_of(key), max_tokens=2)
        self.paid_answers += response.is_success
        return response.status_code

    async def ask_group(self):
        """One member always fails, and the other is killed and unloaded, but the fallback is sound."""
        response = await self.gateway.chat("any", headers=self.member, max_tokens=2)
        assert response.status_code == 200, response.text
        self.paid_answers += response.json()["choices"][0]["message"]["content"] == "1 messages"
        self.seen["group"] += 1

    async def use_up_a_key(self):
        name = f"key-{next(self.numbers)}-"
        key = await self.change(
            "POST", "keys", name=name, team="team", budget=PRICE * 1.5, budget_period="total"
        )
        self.key_names.append(name)
        statuses = await asyncio.gather(*(self.status_for(key) for _ in range(4)))
        assert sorted(statuses) == [200, 200, 429, 429]
        await self.change("PATCH", f"keys/{name}", budget=PRICE * 2.5)
        rotated = await self.change("POST", f"keys/{name}/rotate", overlap="0")
        assert [await self.status_for(each) for each in (key, rotated, rotated)] == [401, 200, 429]
        await self.change("DELETE", f"keys/{name}")
        assert await self.status_for(rotated) == 401
        self.seen["key"] += 1

    async def change_budget(self):
        self.seen["budget"] += 1
        await self.change("PATCH", "teams/team", budget=1e6 + self.seen["budget"])

    async def converse(self):
        body = {"model": "steady", "input": "Go on", "previous_response_id": [None, *self.response_ids][-1]}
        response = await self.gateway.http.post("/v1/responses", json=body, headers=self.member)
        assert f'"{2 * len(self.response_ids) + 1} messages"' in response.text
        self.paid_answers += 1
        self.response_ids.append(response.json()["id"])
        self.seen["turn"] += 1

    async def back_up(self):
        confirmed = [*self.key_names, *self.response_ids]
        stored = await asyncio.to_thread(self._rows_of_a_restored_backup)
        assert [each for each in confirmed if each not in stored] == []
        self.seen["backup"] += 1

    def _rows_of_a_restored_backup(self):
        back_up(state_folder(), self.folder / "backup.zip")
        names, rows = restore(self.folder / "backup.zip", self.folder / "restored").files, []
        for name in (each for each in names if each.suffix in (".db", ".sqlite")):
            with closing(sqlite3.connect(self.folder / "restored" / name)) as database:
                rows += database.iterdump()
        return "\n".join(rows)

    async def check_books(self):
        await self.gateway.service.gateway.recorder.save()
        (team,), usage = (
            (await look(self.gateway, "teams"))["data"],
            await look(self.gateway, "usage", team="team"),
        )
        assert team["spent"] == pytest.approx(self.paid_answers * PRICE)
        assert usage["total"]["cost"]["USD"] == pytest.approx(team["spent"])
        assert (team["keys"], team["budget"]) == (["member"], 1e6 + self.seen["budget"])
        for name in self.key_names:
            assert len((await look(self.gateway, "audit", subject=name))["data"]) == 4
