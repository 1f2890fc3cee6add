import asyncio

import numpy as np

from modelyard.classifiers.runtime import ClassifierRuntime
from modelyard.config.schema.services.model_catalog import ModelCatalog
from modelyard.protocols.call import ANONYMOUS
from tests.support.interpreter import run_python


async def test_a_reload_takes_over_the_loaded_model():
    first = ClassifierRuntime(ModelCatalog(), None)
    embedder = await first.embedder()
    assert await ClassifierRuntime(ModelCatalog(), None, first).embedder() is embedder


async def test_an_embedding_does_not_depend_on_other_requests():
    texts = ["hello there my friend", "what is the capital of France?", "", "\ud800 broken"]
    busy, quiet = ClassifierRuntime(ModelCatalog(), None), ClassifierRuntime(ModelCatalog(), None)
    together = await busy.embed(texts, ANONYMOUS)
    alone = [(await quiet.embed([text], ANONYMOUS))[0] for text in texts]
    assert np.array_equal(together, alone)
    assert np.allclose(np.linalg.norm(together, axis=1), 1)


def test_nothing_heavy_is_imported_until_a_model_is_needed():
    code = (
        "import sys, modelyard.routing.signals.learned\n"
        "print({'numpy', 'onnxruntime', 'tokenizers', 'huggingface_hub'} & set(sys.modules))"
    )
    assert run_python(code) == "set()"


def test_a_downloaded_model_needs_no_network():
    asyncio.run(ClassifierRuntime(ModelCatalog(), None).embedder())
    code = (
        "import asyncio, sys\n"
        "sys.addaudithook(lambda event, _: event == 'socket.getaddrinfo' and print('contacted'))\n"
        "from modelyard.classifiers.runtime import ClassifierRuntime, ModelCatalog\n"
        "asyncio.run(ClassifierRuntime(ModelCatalog(), None).embedder())\n"
        "print('loaded')"
    )
    assert run_python(code) == "loaded"
