"""Embeds fitting text as the router does, and keeps the result between runs."""

import sqlite3
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from modelyard.classifiers.built_in import ENGLISH, BuiltInModel
from modelyard.classifiers.embedding import Embedded, LocalEmbedder
from modelyard.classifiers.inference.encoder import Encoder
from modelyard.classifiers.inference.model_files import find_files
from modelyard.config.schema.services.model_catalog import Admission


@cache
def embedder(model: BuiltInModel) -> LocalEmbedder:
    return LocalEmbedder(
        "embedder", Encoder(find_files(model.source, model.weights)), Admission(), model.scale
    )


def embed(texts: Sequence[str], model: BuiltInModel = ENGLISH) -> list[Embedded]:
    store = sqlite3.connect(Path(tempfile.gettempdir()) / f"modelyard-fitting-{model.source.revision}.sqlite")
    store.execute("CREATE TABLE IF NOT EXISTS texts (text PRIMARY KEY, vector, tokens)")
    found = []
    for text in texts:
        row = store.execute("SELECT vector, tokens FROM texts WHERE text = ?", (text,)).fetchone()
        if row is None:
            row = [part.tobytes() for part in embedder(model).compute(text)]
            store.execute("INSERT INTO texts VALUES (?, ?, ?)", (text, *row))
        found.append(Embedded(np.frombuffer(row[0], np.float32), np.frombuffer(row[1], np.int32)))
    store.commit()
    store.close()
    return found
