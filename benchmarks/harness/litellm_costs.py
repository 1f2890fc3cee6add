"""Run by LiteLLM's own Python for `benchmarks.costs`: streams each recording, and prints what it logs."""

import asyncio
import contextlib
import json
import sys

import litellm
from litellm.integrations.custom_logger import CustomLogger

HELLO = [{"role": "user", "content": "Hi"}]


class Logged(CustomLogger):
    entry = None

    async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
        logged = kwargs["standard_logging_object"]
        self.entry = {
            "cost": logged["response_cost"],
            "input_tokens": logged["prompt_tokens"],
            "output_tokens": logged["completion_tokens"],
            "prices": (logged["model_map_information"] or {}).get("model_map_value"),
            "parts": logged.get("cost_breakdown"),
        }


async def replay(recording, logged):
    logged.entry = None
    base = recording["url"] + ("" if recording["api"] == "anthropic" else "/v1")
    options = {"api_base": base, "api_key": recording["key"], "stream": True, "num_retries": 0}
    options["model"] = f"{recording['theirs']}/{recording['model']}"
    try:
        if recording["api"] == "responses":
            stream = await litellm.aresponses(input="Hi", **options)
        else:
            stream = await litellm.acompletion(messages=HELLO, **options)
        async for _ in stream:
            pass
    except Exception as error:
        return {"error": str(error)[:200]}
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(3):
            while logged.entry is None:
                await asyncio.sleep(0.01)
    return logged.entry or {"error": "nothing was logged"}


async def main():
    litellm.callbacks = [logged := Logged()]
    costs = {each["name"]: await replay(each, logged) for each in json.load(sys.stdin)}
    print(json.dumps(costs, default=str))


asyncio.run(main())
