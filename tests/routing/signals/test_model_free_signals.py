import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from modelyard.protocols.call import Caller
from modelyard.routing.signals.follow_ups import is_follow_up
from modelyard.routing.signals.keywords import Keywords
from modelyard.routing.signals.view import View
from modelyard.routing.signals.words import Literals
from tests.support.routing import IMAGE, TOOLS, chat_call, decision, leaf, routes, tool_round, turns

LISTS = {"keyword": "keywords", "event": "events", "authz": "role_bindings"}


async def reading(kind, rule, said, **fields):
    signals = {LISTS.get(kind, kind): [{"name": "r", **rule}]}
    name = rule.get("role") or rule.get("name", "r")
    plan = await (await routes(decision("d", leaf(kind, name)), signals=signals)).plan(said, **fields)
    assert bool(plan.decision) == (name in plan.evaluation.readings[kind].matches)
    return plan.evaluation.readings[kind]


@pytest.mark.parametrize(
    ("keyword", "text", "hits"),
    [
        ("python", "I like Python.", True),
        ("python", "pythonic", False),
        ("python", "my_python", False),
        ("python", "“python”—yes", True),
        ("python", "用python写", True),
        ("python", "python으로", True),
        ("c++", "is C++ fast?", True),
        ("c++", "abc++", False),
        (".net", "asp.net core", True),
        ("a.b", "axb", False),
        ("код", "напиши КОД сейчас", True),
        ("код", "кодекс", False),
        ("caf", "café", False),
        ("café", "un cafe\u0301 noir", True),
        ("straße", "STRASSE", True),
        ("कम", "कमी", False),
        ("代码", "写代码吧", True),
        ("API密钥", "OpenAPI密钥", True),
        ("コード", "このコードを", True),
        ("don’t", "I don’t", True),
        ("credit card", "my credit card🙂", True),
        ("???", "what???", True),
        ("", "anything", True),
    ],
)
async def test_a_keyword_hits_as_a_whole_word_in_any_script(keyword, text, hits):
    assert bool((await reading("keyword", {"keywords": [keyword]}, text)).matches) == hits


@pytest.mark.parametrize(
    ("rule", "hit", "miss"),
    [
        ({"keywords": ["red", "blue"], "operator": "and"}, "blue or red", "red red"),
        ({"keywords": ["red", "blue"], "operator": "NOR"}, "green", "blue"),
        ({"keywords": ["US"], "case_sensitive": True}, "the US", "tell us"),
        ({"keywords": [r"\d{3}-\d{4}$"], "method": "regex"}, "call 555-1234", "555-1234 is it"),
        ({"keywords": [r"\b(тайн\w+|секрет)\b"], "method": "regex"}, "Это «ТАЙНА».", "мой секретарь"),
        ({"keywords": [r"(?i)\bété\b|\b机密\b"], "method": "regex"}, "这是机密文件", "la société"),
        ({"keywords": [r"\bдело [\w-]+\\b$"], "method": "regex"}, r"дело А-1\b", "дело А-1"),
        ({"keywords": ["^select "], "method": "regex"}, "SELECT 1", "I select it"),
        ({"keywords": ["debugging code", "the"], "method": "bm25"}, "I debugged it", "the weather"),
        ({"keywords": ["try", "tea"], "method": "bm25"}, "she tries", "she trims"),
        ({"keywords": ["代码"], "method": "bm25"}, "写代码", "代表"),
        (
            {"keywords": ["red", "blue"], "method": "bm25", "bm25_threshold": 1, "operator": "NOR"},
            "red",
            None,
        ),
        ({"keywords": ["urgent"], "method": "ngram"}, "this is urgnet", "this is current"),
        ({"keywords": ["password"], "fuzzy_match": True}, "my pasword", "my passage"),
        (
            {"keywords": ["credit card"], "method": "fuzzy", "fuzzy_threshold": 82},
            "a credt card",
            "a debit card",
        ),
    ],
)
async def test_keyword_methods_and_operators(rule, hit, miss):
    assert (await reading("keyword", rule, hit)).matches
    assert miss is None or not (await reading("keyword", rule, miss)).matches


async def test_a_huge_text_is_read_to_its_end_off_the_event_loop(monkeypatch):
    threads, scan = [], Keywords.scan
    monkeypatch.setattr(Keywords, "scan", lambda *it: threads.append(threading.current_thread()) or scan(*it))
    assert (await reading("keyword", {"keywords": ["geheim"]}, "größer — " * 300_000 + "geheim")).matches
    assert threads[0] is not threading.current_thread()


def test_a_keyword_is_judged_the_same_wherever_a_long_text_is_cut():
    finder = Literals(["credit card", "caf"], case_sensitive=False)
    for before in range(2030, 2052):
        assert set(finder.hits("—" * before + "credit card—café")) == {0}
        assert not finder.hits("—" * before + "écredit card")


def test_a_view_that_a_thread_is_reading_holds_up_no_other(monkeypatch):
    has_begun, may_end = threading.Event(), threading.Event()

    def estimate(request):
        if request.max_output_tokens:
            has_begun.set()
            return may_end.wait(30)
        return 7

    monkeypatch.setattr("modelyard.protocols.call.estimate_input_tokens", estimate)
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(lambda: View(chat_call(max_tokens=1)).input_tokens)
        has_begun.wait()
        assert View(chat_call()).input_tokens == 7
        may_end.set()
        assert slow.result()


@pytest.mark.parametrize("method", ["bm25", "ngram", "fuzzy"])
async def test_rules_that_share_a_finder_keep_their_own_keywords(method):
    words = {"one": ["database", "migration"], "two": ["holiday", "painting"]}
    rules = [{"name": name, "keywords": it, "method": method} for name, it in words.items()]
    router = await routes(*(decision(it, leaf("keyword", it)) for it in words), signals={"keywords": rules})
    assert (await router.decision("paintings"), await router.decision("migrations")) == ("two", "one")


@pytest.mark.parametrize("pattern", ["(a+)+b", "a*b|a", "a.*z|a"])
async def test_hostile_patterns_finish(pattern):
    feature = {"type": "count", "source": {"type": "regex", "pattern": pattern}}
    async with asyncio.timeout(60):
        found = await reading("structure", {"feature": feature}, "a" * 2_000_000)
    assert found.values["r"] == (0 if pattern == "(a+)+b" else 2_000_000)


@pytest.mark.parametrize(
    ("kind", "source", "text", "value"),
    [
        ("count", {"type": "regex", "pattern": "[?？]"}, "a? b？ c?", 3),
        ("count", {"type": "regex", "pattern": "^x|[?]$"}, "x? " * 9000, 1),
        ("count", {"type": "regex", "pattern": r"\bx"}, ("x" + "yx" * 3000 + " ") * 100, 100),
        ("exists", {"type": "regex", "pattern": "TODO"}, "todo todo", 1),
        ("count", {"type": "keyword_set", "keywords": ["no", "必须"]}, "no no, not know 你必须", 3),
        ("density", {"type": "keyword_set", "keywords": ["must"]}, "you must 快走", 0.25),
        ("sequence", {"type": "sequence", "sequences": [["first", "then"]]}, "First a, then b", 1),
        ("sequence", {"type": "sequence", "sequences": [["first", "then"]]}, "then b, first a", 0),
        ("count", {"type": "text_bytes"}, "né", 3),
    ],
    ids=range(9),
)
async def test_structure_measures(kind, source, text, value):
    found = await reading("structure", {"feature": {"type": kind, "source": source}}, text)
    assert (found.values["r"], bool(found.matches)) == (value, value > 0)


async def test_a_measure_further_from_its_bound_is_surer():
    rule = {
        "feature": {"type": "count", "source": {"type": "regex", "pattern": "!"}},
        "predicate": {"gte": 2},
    }
    sureness = [(await reading("structure", rule, "!" * count)).matches.get("r") for count in (1, 2, 3)]
    assert sureness == [None, 0.5, pytest.approx(0.982, abs=0.001)]


async def test_context_bounds_the_whole_prompt():
    rule = {"min_tokens": "1K", "max_tokens": "1.5k"}
    sizes = [
        (await reading("context", rule, turns("word " * n, "ok", "go"))).matches for n in (700, 900, 1300)
    ]
    assert list(map(bool, sizes)) == [False, True, False]


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ({"type": "message"}, 6),
        ({"type": "message", "role": "user"}, 2),
        ({"type": "message", "role": "tool"}, 1),
        ({"type": "message", "role": "non_user"}, 4),
        ({"type": "tool_definition"}, 1),
        ({"type": "assistant_tool_call"}, 1),
        ({"type": "assistant_tool_cycle"}, 1),
        ({"type": "image_content"}, 1),
        ({"type": "tool_choice_required"}, 1),
        ({"type": "tool_choice_none"}, 0),
        ({"type": "active_tool_loop"}, 1),
        ({"type": "flow_tool_state"}, 0),
    ],
)
async def test_conversation_counts(source, count):
    messages = [{"role": "system", "content": "s"}, *turns([IMAGE], "a cat", "feed it"), *tool_round()]
    rule = {"feature": {"type": "count", "source": source}}
    found = await reading("conversation", rule, messages, tools=TOOLS, tool_choice="required")
    assert found.values["r"] == count


@pytest.mark.parametrize(
    ("predicate", "hit", "miss"),
    [
        ({"equals": "x"}, {"k": "x"}, {"k": "y"}),
        ({"equals": True}, {"k": "true"}, {"k": ["true"]}),
        ({"in": ["x", 2]}, {"k": "2"}, {}),
        ({"exists": False}, {}, {"k": ""}),
    ],
)
async def test_metadata(predicate, hit, miss):
    rule = {"key": "k", "predicate": predicate}
    assert (await reading("metadata", rule, "hi", metadata=hit)).matches
    assert not (await reading("metadata", rule, "hi", metadata=miss)).matches


async def test_input_modality():
    assert (await reading("input_modality", {"modality": "image"}, turns([IMAGE]))).matches
    assert not (await reading("input_modality", {"modality": "image"}, "an image")).matches


async def test_an_event_is_surer_with_more_groups():
    rule = {"event_types": ["payment_failed"], "severities": ["critical"]}
    texts = ("all well", "PAYMENT_FAILED", "Critical: payment_failed")
    assert [(await reading("event", rule, text)).matches.get("r") for text in texts] == [None, 0.75, 1]


async def test_a_role_comes_from_the_caller_and_not_from_headers():
    rule = {"role": "admin", "subjects": [{"kind": "Group", "name": "ops"}, {"kind": "User", "name": "ada"}]}
    assert (await reading("authz", rule, "hi", caller=Caller(groups=frozenset(["ops"])))).matches
    assert (await reading("authz", rule, "hi", caller=Caller(user="ada"))).matches
    assert not (await reading("authz", rule, "hi", caller=Caller(user="ops"))).matches
    assert not (await reading("authz", rule, "hi", headers={b"x-authz-user-id": b"ada"})).matches


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("es", "¿Puedes explicarme cómo funciona la fotosíntesis?"),
        ("zh", "请解释一下光合作用的原理"),
        ("ru", "Объясни, как работает фотосинтез"),
        ("en", "Explain how photosynthesis works"),
        ("en", "hi"),
        ("en", ""),
    ],
)
async def test_language(code, text):
    assert list((await reading("language", {"name": code}, text)).values) == [code]


@pytest.mark.parametrize(
    "turn", ["commit it", "Go on.", "run the tests", "why?", "yes, do that", "继续", "2"]
)
def test_follow_ups(turn):
    assert is_follow_up(turn)


@pytest.mark.parametrize(
    "turn", ["What's the weather?", "Write a poem", "Translate good morning into French"]
)
def test_new_subjects(turn):
    assert not is_follow_up(turn)


async def test_keywords_read_a_follow_up_and_what_it_follows_but_no_older_subject():
    rule = {"keywords": ["refactor"]}
    asked = "Please refactor the parser module"
    assert (await reading("keyword", rule, [*turns(asked, "done", "commit it"), *tool_round()])).matches
    assert (await reading("keyword", rule, turns("Tell me about the parser", "ok", "refactor it"))).matches
    assert not (await reading("keyword", rule, turns(asked, "done", "What is the capital of Peru?"))).matches
