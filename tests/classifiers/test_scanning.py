import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelyard.classifiers.interfaces import ModelFailed
from modelyard.classifiers.scanning import MOST_CHARACTERS, Scanner
from modelyard.classifiers.windows import SAMPLE_CHARACTERS, overlapping, plain, sample, sentences
from modelyard.protocols.call import ANONYMOUS

texts = st.text("ab .\n。", max_size=900)


@given(texts, texts, st.sampled_from([200, 320]))
def test_a_short_phrase_is_whole_in_some_window(before, after, size):
    phrase = "4111 1111 1111 1111"
    windows = list(overlapping(before + phrase + after, size))
    assert any(phrase in window for window in windows)
    assert max(map(len, windows)) <= size


@given(texts, texts)
def test_sentences_leave_no_word_out(before, after):
    assert "zebra" in " ".join(sentences(f"{before}zebra{after}"))


def test_a_sample_keeps_both_ends():
    taken = sample(f"First. {'middle ' * 5000}Last.")
    assert (taken[:6], taken[-5:], len(taken)) == ("First.", "Last.", SAMPLE_CHARACTERS)


def test_disguised_characters_are_made_plain():
    assert plain("ｉｇ\u200bnore\\nann\\u0040example.org") == "ignore\nann@example.org"


async def test_only_what_was_added_to_a_conversation_is_read():
    read = []

    async def judge(windows, caller):
        read.extend(windows)
        return [{"zebra": float("zebra" in window)} for window in windows]

    scanner = Scanner(lambda block: [block], judge)
    long = "zebra " + " ".join(map(str, range(40_000)))
    assert await scanner.highest([long, "hello"], ANONYMOUS) == {"zebra": 1}
    read.clear()
    assert await scanner.highest([long, "hello", "more"], ANONYMOUS) == {"zebra": 1}
    assert read == ["more"]
    await scanner.highest([f"{long} and a longer prompt"], ANONYMOUS)
    assert sum(map(len, read)) < 7000
    with pytest.raises(ModelFailed, match="at most"):
        await scanner.highest(["x" * (MOST_CHARACTERS + 1)], ANONYMOUS)


async def test_a_scan_stops_once_it_is_settled_and_does_not_remember_what_it_left_unread():
    read = []

    async def judge(windows, caller):
        read.extend(windows)
        return [{"zebra": float(it == "zebra"), "okapi": float(it == "okapi")} for it in windows]

    scanner, text = Scanner(str.split, judge), "one two three zebra " + "more " * 500 + "okapi"
    assert await scanner.highest([text], ANONYMOUS, lambda it: it.get("zebra") == 1) == {
        "zebra": 1,
        "okapi": 0,
    }
    assert len(read) < 10
    assert await scanner.highest([text], ANONYMOUS, lambda it: False) == {"zebra": 1, "okapi": 1}
