"""Keywords that also match inflections and misspellings: `bm25`, `ngram` and `fuzzy`."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, compress, pairwise
from operator import le

import re2

from modelyard.config.schema.routing.signals import LARGEST_EDIT_DISTANCE, KeywordRule
from modelyard.routing.signals.words import Patterns, folded, is_unspaced, words_of

_K1, _B = 1.2, 0.75
_LONGEST_WORD = 64
_LONGEST_WHOLE_TEXT = 256
_WORDS_REMEMBERED = 1 << 14
_MOST_EDITS = 254  # distances are held in bytes
_STOP_WORDS = frozenset(
    """a about after all am an and any are as at be been before being but by can did do does for from had has
    have he her him his how i if in into is it its just me more most my no not of off on once only or other
    our out over own s she should so some such t than that the their them then there these they this those to
    too under up very was we were what when where which while who whom why will with you your""".split()  # noqa: SIM905
)


def near_finders(rules: Sequence[KeywordRule]) -> "Iterator[tuple[Bm25 | Ngrams | Fuzzy, list[int]]]":
    """Yields each finder with the indices of its rules. A finder numbers their keywords consecutively."""
    groups: dict[tuple[type[Bm25 | Ngrams | Fuzzy], object], list[int]] = defaultdict(list)
    for number, rule in enumerate(rules):
        if rule.method == "bm25":
            groups[Bm25, None].append(number)
        elif rule.method == "ngram":
            groups[Ngrams, (rule.ngram_arity, rule.case_sensitive)].append(number)
        if rule.method == "fuzzy" or rule.fuzzy_match:
            groups[Fuzzy, None].append(number)
    for (kind, _), numbers in groups.items():
        yield kind([rules[number] for number in numbers]), numbers


def _words(text: str, case_sensitive: bool = False) -> Iterator[str]:
    return chain.from_iterable(words_of(folded(text, case_sensitive)))


def _distinct_words(text: str, case_sensitive: bool = False) -> set[str]:
    return {word for word in _words(text, case_sensitive) if len(word) <= _LONGEST_WORD}


@lru_cache(maxsize=_WORDS_REMEMBERED)
def _stem(word: str) -> str:
    from snowballstemmer.english_stemmer import EnglishStemmer

    return str(EnglishStemmer().stemWord(word))  # a stemmer has state, so threads cannot share one


class Bm25:
    """Each keyword is a document, and the text is the query."""

    def __init__(self, rules: Sequence[KeywordRule]) -> None:
        self._thresholds: list[float] = []
        self._weights: dict[str, list[tuple[int, float]]] = defaultdict(list)
        # Stemming is slow, and changes only the end of a word: only words that start like these are stemmed.
        self._starts: set[str] = set()
        for rule in rules:
            self._add(rule)

    def _add(self, rule: KeywordRule) -> None:
        terms = [
            [] if is_unspaced(keyword) else [word for word in _words(keyword) if word not in _STOP_WORDS]
            for keyword in rule.keywords
        ]
        documents = [Counter(map(_stem, words)) for words in terms]
        holders = Counter(chain.from_iterable(documents))
        mean_length = sum(map(len, terms)) / max(len(terms), 1)
        for index, document in enumerate(documents, len(self._thresholds)):
            for stem, count in document.items():
                rarity = math.log(1 + (len(documents) - holders[stem] + 0.5) / (holders[stem] + 0.5))
                damping = _K1 * (1 - _B + _B * document.total() / mean_length)
                self._weights[stem].append((index, rarity * count * (_K1 + 1) / (count + damping)))
        self._thresholds += [rule.bm25_threshold] * len(documents)
        self._starts.update(word[:3] for word in chain(holders, *terms))
        self._starts.update(stem[:2] for stem in holders if len(stem) <= 3)

    def hits(self, text: str) -> list[int]:
        words, starts = _distinct_words(text) - _STOP_WORDS, self._starts
        scores: dict[int, float] = defaultdict(float)
        for stem in {_stem(word) for word in words if word[:3] in starts or word[:2] in starts}:
            for index, weight in self._weights.get(stem, ()):
                scores[index] += weight
        return [index for index, score in scores.items() if score >= self._thresholds[index]]


class Ngrams:
    def __init__(self, rules: Sequence[KeywordRule]) -> None:
        self._arity, self._case_sensitive = rules[0].ngram_arity, rules[0].case_sensitive
        self._thresholds = [rule.ngram_threshold for rule in rules for _ in rule.keywords]
        grams = [self._grams(folded(it, self._case_sensitive)) for rule in rules for it in rule.keywords]
        self._sizes = [len(each) for each in grams]
        self._holders: dict[str, list[int]] = defaultdict(list)
        for index, each in enumerate(grams):
            for gram in each:
                self._holders[gram].append(index)
        self._similar_to = lru_cache(maxsize=_WORDS_REMEMBERED)(self._compare)

    def hits(self, text: str) -> set[int]:
        case_sensitive = self._case_sensitive
        hits = {hit for word in _distinct_words(text, case_sensitive) for hit in self._similar_to(word)}
        if len(text) <= _LONGEST_WHOLE_TEXT:
            hits.update(self._compare(folded(text, case_sensitive)))
        return hits

    def _grams(self, word: str) -> set[str]:
        size = self._arity
        padded = word.center(len(word) + 2 * (size - 1))
        return {padded[start : start + size] for start in range(len(padded) - size + 1)}

    def _compare(self, word: str) -> list[int]:
        grams, similar = self._grams(word), []
        for index, shared in Counter(it for gram in grams for it in self._holders.get(gram, ())).items():
            in_either = len(grams) + self._sizes[index] - shared
            if 1 - (1 - shared / in_either) ** 2 >= self._thresholds[index]:
                similar.append(index)
        return similar


class Fuzzy:
    """Matches by edit distance. A keyword of n words is compared with every run of n words.

    If a keyword that allows k edits is cut into k + 1 pieces, any match contains one piece unchanged. One
    pass that searches for the pieces therefore rules out most keywords, and the rest are compared in bulk.
    """

    def __init__(self, rules: Sequence[KeywordRule]) -> None:
        self._phrases: dict[int, tuple[str, int, int]] = {}  # with their words and edits, by index
        holders: dict[str, list[int]] = defaultdict(list)
        written = [(keyword, rule.fuzzy_threshold) for rule in rules for keyword in rule.keywords]
        for index, (keyword, edits) in enumerate(written):
            words = list(_words(keyword))
            phrase = " ".join(words)
            if edits > LARGEST_EDIT_DISTANCE:
                edits = len(phrase) * (100 - edits) // 100
            if words and not is_unspaced(keyword):
                edits = min(edits, len(phrase) - 1, _MOST_EDITS)
                self._phrases[index] = phrase, len(words), edits
                for start, end in pairwise(len(phrase) * cut // (edits + 1) for cut in range(edits + 2)):
                    holders[phrase[start:end]].append(index)
        self._pieces = Patterns(list(map(re2.escape, holders)))
        self._holders = list(holders.values())
        self._most_words = max((length for _, length, _ in self._phrases.values()), default=1)
        _least_distances([""], [""], 1)  # its libraries load now, and not in a request

    def hits(self, text: str) -> set[int]:
        hits: set[int] = set()
        words: list[str] = []
        for batch in words_of(folded(text, False)):
            words = words[-self._most_words :] + batch
            by_length: dict[int, list[int]] = defaultdict(list)
            pieces = self._pieces.hits(" ".join(words))
            for index in {index for piece in pieces for index in self._holders[piece]} - hits:
                by_length[self._phrases[index][1]].append(index)
            for length, indices in by_length.items():
                hits.update(self._near(indices, _runs(words, length)))
        return hits

    def _near(self, indices: list[int], runs: list[str]) -> Iterator[int]:
        if runs:
            phrases, _, edits = zip(*map(self._phrases.__getitem__, indices), strict=True)
            yield from compress(indices, map(le, _least_distances(phrases, runs, max(edits)), edits))


def _runs(words: list[str], length: int) -> list[str]:
    shifted = (words[skip:] for skip in range(length))
    return list(set(words if length == 1 else map(" ".join, zip(*shifted, strict=False))))


def _least_distances(phrases: Sequence[str], runs: Sequence[str], most: int) -> list[int]:
    """The edit distance from each phrase to its nearest run. Distances over `most` are not exact."""
    from numpy import uint8
    from rapidfuzz.distance.Levenshtein import distance
    from rapidfuzz.process import cdist

    least: list[int] = cdist(phrases, runs, scorer=distance, score_cutoff=most, dtype=uint8).min(1).tolist()
    return least
