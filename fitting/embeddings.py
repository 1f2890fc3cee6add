"""Embeds fitting text as the router does, and keeps the result between runs."""

import sqlite3
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from modelyard.classifiers.calibration import BUILT_IN
from modelyard.classifiers.embedding import Embedded, LocalEmbedder
from modelyard.classifiers.encoder import Encoder
from modelyard.classifiers.model_files import find_files
from modelyard.classifiers.runtime import EMBEDDING_MODEL
from modelyard.config.schema.services.model_catalog import Admission

_CACHE = Path(tempfile.gettempdir()) / f"modelyard-fitting-{EMBEDDING_MODEL.revision}.sqlite"


@cache
def _embedder() -> LocalEmbedder:
    return LocalEmbedder("embedder", Encoder(find_files(EMBEDDING_MODEL)), Admission(), BUILT_IN)


def embed(texts: Sequence[str]) -> list[Embedded]:
    store = sqlite3.connect(_CACHE)
    store.execute("CREATE TABLE IF NOT EXISTS texts (text PRIMARY KEY, vector, tokens)")
    found = []
    for text in texts:
        row = store.execute("SELECT vector, tokens FROM texts WHERE text = ?", (text,)).fetchone()
        if row is None:
            row = [part.tobytes() for part in _embedder().compute(text)]
            store.execute("INSERT INTO texts VALUES (?, ?, ?)", (text, *row))
        found.append(Embedded(np.frombuffer(row[0], np.float32), np.frombuffer(row[1], np.int32)))
    store.commit()
    store.close()
    return found
