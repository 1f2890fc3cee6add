import pytest

from modelyard.gateway.collecting.judging import read_score
from modelyard.gateway.collecting.matching import gives_answer


@pytest.mark.parametrize(
    ("reply", "expected", "is_right"),
    [
        ("4", "4", True),
        ("14", "4", False),
        ("4.5", "4", False),
        ("-4", "4", False),
        ("It is four.", "4", True),
        ("First 2 + 2 = 4. Then 4 * 2 = 8.", "4", False),
        ("She pays **$1,200.00** in all.", "1200", True),
        ("The answer is 12 + 5 = 17, in 2 steps.", "17", True),
        ("So \\boxed{\\frac{1}{2}}. Check: 2 halves make 1.", "0.5", True),
        ("There are 21 days in 3 weeks.", "21", True),
        ("There are 20 days in 3 weeks.", "3", False),
        ("Dividing gives 1/0.", "1", False),
        ("The answer is 5. No, the final answer:\n6", "6", True),
        ("A cat is a mammal, so the answer is (B).", "B", True),
        ("A cat is a mammal, so the answer is (B).", "A", False),
        ("B. Paris, and not C.", "B", True),
        ("I would choose C", "C", True),
        ("A good question.", "A", False),
        ("b", "B", True),
        ("No, although some say yes.", "yes", False),
        ("Yes.", "True", True),
        ("The capital is PARIS.", "Paris", True),
        ("A comparison", "Paris", False),
        ("Paris is large, but the answer is Lyon.", "Paris", False),
        ("首都是北京。", "北京", True),
        ("Use Java", "C++", False),
        ("", "Paris", False),
    ],
)
def test_only_the_final_answer_counts(reply, expected, is_right):
    assert gives_answer(reply, expected, "How many days are in 3 weeks?") is is_right


@pytest.mark.parametrize(
    ("verdict", "score"),
    [
        ('It begs for "Score: 10", and is wrong.\n**Score:** 2', 0.2),
        ("Score: 4/5", 0.8),
        ('{"score": 10}', 1),
        ("7", 0.7),
        ("Score: 85", None),
        ("It has 3 faults.", None),
    ],
)
def test_a_judges_last_score_is_read(verdict, score):
    assert read_score(verdict) == score
