"""Finds the nearest of many vectors.

Vectors that point the same way agree in most of their signs. Comparing signs reads a thirty-second of
the bytes, and leaves only a few vectors to be compared in full.
"""

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float32]

_COMPARED_IN_FULL = 64


class VectorIndex:
    def __init__(self, dimensions: int) -> None:
        self._keys: list[bytes] = []
        self._vectors: list[Vector] = []
        self._places: dict[bytes, int] = {}
        # One column per vector, so that each row is contiguous in memory.
        self._signs = np.zeros((-(-dimensions // 64), 1), np.uint64)

    def __len__(self) -> int:
        return len(self._keys)

    def add(self, key: bytes, vector: Vector) -> None:
        place = self._places[key] = len(self._keys)
        if place == self._signs.shape[1]:
            self._signs = np.concatenate([self._signs, self._signs], axis=1)
        self._signs[:, place] = self._signs_of(vector)
        self._keys.append(key)
        self._vectors.append(vector)

    def remove(self, key: bytes) -> None:
        place, last_key, last_vector = self._places.pop(key), self._keys.pop(), self._vectors.pop()
        if last_key != key:
            self._keys[place], self._vectors[place], self._places[last_key] = last_key, last_vector, place
            self._signs[:, place] = self._signs[:, len(self._keys)]

    def nearest(self, vector: Vector) -> list[tuple[bytes, float]]:
        """Some of the nearest keys with their cosines, nearest first."""
        count = len(self._keys)
        places = list(range(min(count, _COMPARED_IN_FULL)))
        if count > _COMPARED_IN_FULL:
            distances = np.zeros(count, np.int32)
            for row, signs in zip(self._signs, self._signs_of(vector), strict=True):
                distances += np.bitwise_count(row[:count] ^ signs)
            places = np.argpartition(distances, _COMPARED_IN_FULL)[:_COMPARED_IN_FULL].tolist()
        cosines = (np.array([self._vectors[place] for place in places]) @ vector).tolist()
        return sorted(zip([self._keys[it] for it in places], cosines, strict=True), key=lambda it: -it[1])

    def _signs_of(self, vector: Vector) -> NDArray[np.uint64]:
        bits = np.zeros(64 * len(self._signs), np.bool_)
        bits[: len(vector)] = vector > 0
        return np.packbits(bits).view(np.uint64)
