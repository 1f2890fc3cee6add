"""Generated inputs for running a company's gateway: a document, keys, usage, and files to import or fit."""

import json
import random
import time
from dataclasses import dataclass

from modelyard.base.yaml_output import to_yaml
from modelyard.stores.access.audit import entry_for
from modelyard.stores.access.keys import Change, SqliteKeys, StoredKey
from modelyard.stores.access.teams import add_team
from modelyard.stores.access.terms import KeyTerms, read_terms
from modelyard.stores.usage import DAY, Sums, UsageStore
from modelyard.telemetry.record import Totals
from tests.support.model_files import write_model


@dataclass(frozen=True)
class Size:
    models: int = 100
    decisions: int = 10  # and as many groups
    keys: int = 500
    teams: int = 10
    prompts: int = 1000
    nodes: int = 10

    def times(self, factor):
        return Size(*(factor * count for count in vars(self).values()))


def company_document(size, backend_port):
    """Each model has a secret of its own, which an editor has to hide."""
    models = [
        {
            "name": f"model-{n}",
            "pricing": {"prompt_per_1m": 1 + n % 5},
            "backend_refs": [{"endpoint": f"127.0.0.1:{backend_port}", "api_key": f"key-of-{n:08}"}],
        }
        for n in range(size.models)
    ]
    numbers = range(size.decisions)
    keywords = [{"name": f"topic-{n}", "keywords": [f"subject{n}"]} for n in numbers]
    decisions = [
        {
            "name": f"decision-{n}",
            "rules": {"type": "keyword", "name": f"topic-{n}"},
            "modelRefs": [{"model": "model-1"}],
        }
        for n in numbers
    ]
    return to_yaml(
        {
            "providers": {"defaults": {"model": "model-0"}, "models": models},
            "model_groups": {f"group-{n}": {"models": [f"model-{n}", f"model-{n + 1}"]} for n in numbers},
            "routing": {"signals": {"keywords": keywords}, "decisions": decisions},
        }
    )


def write_local_models(home, count):
    """Each .kcpps names a file of its own."""
    weights = write_model(home / "weights.gguf")
    (home / "kcpps").mkdir()
    for number in range(count):
        (own := home / f"{number}.gguf").hardlink_to(weights)
        (home / "kcpps" / f"local-{number}.kcpps").write_text(json.dumps({"model_param": str(own)}))


async def fill_keys(size):
    """Each has a team, a budget and an audit entry."""
    store, chance = SqliteKeys(), random.Random(0)
    for number in range(size.teams):
        await add_team(store, {"name": f"team-{number}", "budget": 1000})
    for number in range(size.keys):  # `issue_key` would read every key each time
        terms = read_terms(KeyTerms, {"name": f"key-{number}", "team": team_of(number, size), "budget": 50})
        key = StoredKey(chance.randbytes(32), "hint", terms, int(time.time()))
        await store.commit(size.teams + number, Change(entry_for(None, "key.new", terms.name, {}), key))
    await store.close()


def team_of(key, size):
    return f"team-{key % size.teams}"


async def fill_usage(size):
    """A month in which each key is used every fifth day, for one model, one end user and one tag."""
    store, totals = UsageStore(), Totals(requests=9, input_tokens=9000, output_tokens=900, cost={"USD": 0.05})
    for day in reversed(range(30)):
        sums = []
        for n in range(day % 5, size.keys, 5):
            names = f"key-{n}", f"model-{n % size.models}"
            plain = Sums(time.time() - day * DAY, *names, totals, team_of(n, size), f"decision-{n % 10}")
            labels = ("end_user", f"user-{n}"), ("tag", f"tag-{n % 20}")
            sums += [plain, *(plain._replace(label_kind=kind, label=label) for kind, label in labels)]
        await store.add(sums, [])
    await store.close()


def write_files_to_import(folder, size):
    """Two of LiteLLM's deployments share each name."""
    deployments = [
        {
            "model_name": f"model-{n // 2}",
            "litellm_params": {"model": "openai/served", "api_base": f"http://127.0.0.1:1/{n}", "rpm": 60},
        }
        for n in range(size.models)
    ]
    (folder / "litellm.yaml").write_text(to_yaml({"model_list": deployments}))
    swapped = {
        f"model-{n}": {"cmd": f"llama-server --port ${{PORT}} -m /models/{n}.gguf -c 8192", "ttl": 300}
        for n in range(size.models)
    }
    (folder / "llama-swap.yaml").write_text(to_yaml({"models": swapped}))


def write_prompts(file, size):
    prompts = ({"prompt": f"Name capital {n}.", "expected": "Paris"} for n in range(size.prompts))
    file.write_text("\n".join(map(json.dumps, prompts)))


def write_outcomes(file, size):
    """Prompts of 60 words. The cheaper model fails most of those that name a decision's subject."""
    chance, words = random.Random(0), [f"word{n}" for n in range(5000)]
    with file.open("w") as lines:
        for _ in range(size.prompts):
            is_hard = chance.random() < 0.3
            subject = f"subject{chance.randrange(size.decisions)}" if is_hard else "anything"
            outcomes = {
                "model-0": {"score": int(chance.random() < (0.3 if is_hard else 0.9)), "cost": 0.0001},
                "model-1": {"score": int(chance.random() < 0.9), "cost": 0.002},
            }
            prompt = " ".join([subject, *chance.choices(words, k=59)])
            print(json.dumps({"prompt": prompt, "outcomes": outcomes}), file=lines)
