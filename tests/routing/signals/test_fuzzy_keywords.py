import random

from rapidfuzz.distance.Levenshtein import distance

from modelyard.config.schema.routing.signals import KeywordRule
from modelyard.routing.signals.near_words import Fuzzy


def fuzzy(keywords, edits=2):
    return Fuzzy([KeywordRule(name="k", keywords=keywords, method="fuzzy", fuzzy_threshold=edits)])


def test_ruling_keywords_out_by_their_pieces_loses_no_hit():
    chance = random.Random(0)

    def words(count):
        return ["".join(chance.choices("abcé", k=chance.randint(4, 9))) for _ in range(count)]

    for edits in (1, 2, 3):
        keywords = words(200)
        finder = fuzzy(keywords, edits)
        for text in (words(3) for _ in range(50)):
            near = {n for n, it in enumerate(keywords) if any(distance(it, word) <= edits for word in text)}
            assert finder.hits(" ".join(text)) == near


def test_keywords_that_cannot_be_misspelt_leave_nothing_to_find():
    assert not fuzzy(["你好", "++"]).hits("hello")
