"""A target has `seeds`, `words` to mutate them with, and a `check` that raises if an input shows a fault."""

import traceback
from random import Random

from fuzz.bodies import CompressedBodies, Translations
from fuzz.files import Documents, KcppsFiles
from fuzz.importing import LiteLLMFiles, LlamaSwapFiles, Modelfiles
from fuzz.learning import OutcomeFiles, RouterFiles
from fuzz.mutation import mutate
from fuzz.replies import Events, Replies
from fuzz.requests import Heads, Requests
from fuzz.stored import Backups, PriceFiles
from fuzz.texts import PersonalData, Placeholders

TARGETS = {
    "yaml": Documents,
    "kcpps": KcppsFiles,
    "sse": Events,
    "replies": Replies,
    "requests": Requests,
    "heads": Heads,
    "translations": Translations,
    "compressed": CompressedBodies,
    "litellm": LiteLLMFiles,
    "llama-swap": LlamaSwapFiles,
    "modelfiles": Modelfiles,
    "outcomes": OutcomeFiles,
    "routers": RouterFiles,
    "prices": PriceFiles,
    "backups": Backups,
    "placeholders": Placeholders,
    "personal-data": PersonalData,
}


def seeded_inputs(target, count, seed=0):
    random = Random(seed)
    yield from target.seeds
    for _ in range(count):
        data = random.choice(target.seeds)
        for _ in range(random.choice([1, 1, 2, 3])):
            data = mutate(data, random, target.seeds, target.words)
        yield data


def fault_in(target, data):
    """The kind of error and where it arose, or None."""
    try:
        target.check(data)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if "/modelyard/" in frame.filename] or frames
        places = (f"{frame.filename.rpartition('/modelyard/')[2]}:{frame.lineno}" for frame in own[-3:])
        return f"{type(error).__name__} at {' > '.join(places)}"
    return None
