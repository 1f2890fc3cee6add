"""A router with no sockets, and the pieces of its documents."""

import json

from modelyard.config.load import load_config_text
from modelyard.config.specs import Card
from modelyard.delivery.ask import ask
from modelyard.delivery.backend import Backend, Contract
from modelyard.delivery.model import Model
from modelyard.delivery.plan import Candidate, Plan
from modelyard.delivery.replicas.replica import Replica
from modelyard.gateway.directory import Directory
from modelyard.gateway.providers import Providers
from modelyard.local.yard import Yard
from modelyard.protocols.call import ANONYMOUS
from modelyard.protocols.openai.chat.dialect import CHAT
from modelyard.routing.decisions import recipe
from modelyard.routing.router import build_router
from modelyard.routing.signals.signal import Cost, Signal

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
TOOLS = [{"type": "function", "function": {"name": "run", "parameters": {"type": "object"}}}]


def model(name, **fields):
    return {"name": name, "backend_refs": [{"provider": "vllm", "endpoint": "127.0.0.1:9"}], **fields}


def leaf(kind, name, **fields):
    return {"type": kind, "name": name, **fields}


def tree(operator, *conditions, **fields):
    return {"operator": operator, "conditions": list(conditions), **fields}


def decision(name, rules=None, models=("a",), **fields):
    refs = [{"model": each} if isinstance(each, str) else each for each in models]
    return {"name": name, "modelRefs": refs, **({"rules": rules} if rules else {}), **fields}


def keywords(*names):
    """Rules that each match their own name."""
    return {"keywords": [{"name": name, "keywords": [name]} for name in names]}


def routing_document(*decisions, models="abc", default="a", top=None, **routing):
    providers = {"models": [model(each) if isinstance(each, str) else each for each in models]}
    if default:
        providers["defaults"] = {"model": default}
    return {"providers": providers, "routing": {"decisions": list(decisions), **routing}, **(top or {})}


def turns(*texts):
    """The user and the assistant, by turns."""
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def tool_round(call_id="c1"):
    call = {"id": call_id, "type": "function", "function": {"name": "run", "arguments": "{}"}}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": "ok"},
    ]


def chat_call(said="Hello", model="auto", headers=None, caller=ANONYMOUS, **fields):
    body = {"model": model, "messages": turns(said) if isinstance(said, str) else said, **fields}
    call = CHAT.read_call("POST", "/v1/chat/completions", headers or {}, json.dumps(body).encode())
    call.caller = caller
    return call


class Routes:
    def __init__(self, router, models):
        self.router = router
        self.models = models

    async def plan(self, *said, **fields):
        routed = await self.router.route(chat_call(*said, **fields))
        return Plan([routed]) if isinstance(routed, Candidate) else routed

    async def decision(self, *said, **fields):
        plan = await self.plan(*said, **fields)
        return plan.decision and plan.decision.settings.name

    async def ranked(self, *said, **fields):
        return [each.model.name for each in (await self.plan(*said, **fields)).candidates]

    def make_local(self, name, state="unloaded", wait=0.0, **card):
        engine = Engine(state, wait)
        self.models[name] = Model(name, [Replica(engine)], Card(**card))
        return engine


class Engine(Backend):
    """Stands for a local engine in a chosen state."""

    name = "local"
    is_private = True
    is_local = True
    state = "unloaded"
    was_warmed = False

    def __init__(self, state, wait):
        self.state, self._wait = state, wait

    def contract(self, call):
        return Contract("local", {"chat": "/v1/chat/completions"})

    async def lease(self, call):
        raise AssertionError("routing leases nothing")

    def expected_wait(self):
        return self._wait

    def warm(self):
        self.was_warmed = True


async def routes_for(config):
    yard = Yard()
    models = Providers(yard).build(config.models)
    return Routes(await build_router(config, Directory(models, yard), None, ask=ask), models)


async def routes(*decisions, **sections):
    return await routes_for(load_config_text(json.dumps(routing_document(*decisions, **sections))))


def script_signals(monkeypatch, **outcomes):
    """Have these types of signal give a chosen Reading, or raise. Returns the types as they are read."""
    read, real = [], recipe.signal_class

    def scripted(kind):
        class Scripted(Signal):
            cost = Cost.EMBEDDING
            guards = kind in ("pii", "jailbreak")

            @classmethod
            async def compile(cls, rules, setup):
                return cls()

            async def read(self, view):
                read.append(kind)
                if isinstance(outcomes[kind], Exception):
                    raise outcomes[kind]
                return outcomes[kind]

        return Scripted if kind in outcomes else real(kind)

    monkeypatch.setattr(recipe, "signal_class", scripted)
    return read
