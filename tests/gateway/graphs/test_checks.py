import pytest

from modelyard.config.compat.prompt_template import Template
from tests.config.documents import load, only_error
from tests.gateway.graphs.models import branch, call, deciding, graph, looper, parallel, transform
from tests.support.routing import routing_document

AGAIN = {"type": "subgraph", "name": "again"}


@pytest.mark.parametrize(
    ("algorithm", "words"),
    [
        (graph(call("z")), 'no model "z"'),
        (graph(call("a"), {"type": "cal"}), '"cal" is not allowed'),
        (graph(call("a"), {"model": "a"}), "type"),
        (graph(call("a", decision="z")), 'no decision "z"'),
        (graph(call("a", fields={"stream": True})), "sets this itself"),
        (graph(call("a", fields={"max_tokens": "many"})), "max_tokens"),
        (graph(call("a", fallback={"per_attempt_timeout": "1h"})), "exceeds total_timeout"),
        (graph(call("a"), AGAIN), 'no subgraph "again"'),
        (graph(AGAIN, subgraphs={"again": [call("a"), AGAIN]}), "back to itself"),
        (graph(parallel({"type": "respond", "final": "a"})), "cannot respond"),
        (graph(parallel(call("a"), first_k=2)), "only 1 branches"),
        (graph({"type": "respond"}), "calls no model"),
        (graph(branch({}, call("a"), call("b"))), "exactly one thing"),
        (graph(branch({"content_matches": "("}, call("a"), call("b"))), "not a pattern"),
        (
            graph(branch({"signal": {"type": "keyword", "name": "z"}}, call("a"), call("b"))),
            "no keyword signal",
        ),
        (graph(call("a"), transform("prompt")), "needs options.template"),
        (looper("remom", breadth_schedule=[2], synthesis_template="{{.Nope}}"), "means nothing"),
        (looper("remom", breadth_schedule=[999]), "at most 256"),
        (looper("fusion", model="z"), 'no model "z"'),
        (looper("workflows"), "needs roles"),
        ({"type": "remom"}, "needs its settings"),
    ],
)
def test_a_bad_graph_is_refused_with_its_cause(algorithm, words):
    assert words in only_error(routing_document(deciding(algorithm))).message


@pytest.mark.parametrize(
    ("algorithm", "key"),
    [
        (looper("confidence", confidence_method="automix_entailment"), "confidence_method"),
        (looper("fusion", grounding={"enabled": True}), "grounding"),
        (looper("workflows", mode="dynamic", template="other"), "template"),
        (looper("ratings", max_concurent=2), "max_concurent"),
    ],
)
def test_a_setting_that_does_nothing_is_reported(algorithm, key):
    (warning,) = load(routing_document(deciding(algorithm))).warnings
    assert warning.key.endswith(key)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{{ original }} {{.OriginalContent}} {{len .ReferenceResponses}}", "q q 2"),
        ("{{range $i, $r := .ReferenceResponses}}{{add $i 1}}={{$r.Content}} {{end}}", "1=x 2=y "),
        ("{{range .ReferenceResponses -}}\n {{if .Model}}{{.Model}}{{else}}?{{end}} \n{{- end}}", "a?"),
        ('{{"{{"}}x}} {"a": {"b": 1}}{{/* note */}}', '{{x}} {"a": {"b": 1}}'),
    ],
)
def test_templates_render(text, expected):
    references = [{"Model": "a", "Content": "x"}, {"Model": "", "Content": "y"}]
    assert Template(text).render({"original": "q", "references": references}) == expected


@pytest.mark.parametrize("text", ["{{if original}}", "{{end}}", "{{$r.Content}}", "{{.Content}}", "{{}}"])
def test_a_broken_template_is_found_before_it_is_used(text):
    with pytest.raises(ValueError, match=r"closed|closes|means nothing"):
        Template(text)
