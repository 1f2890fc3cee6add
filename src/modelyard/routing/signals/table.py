"""The implementation of each signal that the schema lists. Each is imported when a document uses it."""

from importlib import import_module

from modelyard.routing.signals.signal import Signal

SIGNAL_CLASSES = {
    "keyword": "keywords.Keywords",
    "structure": "structure.Structure",
    "event": "events.Events",
    "language": "language.Language",
    "conversation": "conversation.ConversationSignal",
    "stuck": "stuck.Stuck",
    "context": "facts.Context",
    "input_modality": "facts.InputModality",
    "metadata": "facts.Metadata",
    "authz": "facts.Authz",
    "embedding": "learned.similarity.Embedding",
    "complexity": "learned.similarity.Complexity",
    "reask": "learned.similarity.Reask",
    "preference": "learned.similarity.Preference",
    "kb": "learned.knowledge.Knowledge",
    "domain": "learned.verdicts.Domain",
    "fact_check": "learned.verdicts.FactCheck",
    "user_feedback": "learned.verdicts.UserFeedback",
    "modality": "learned.verdicts.Modality",
    "jailbreak": "learned.jailbreak.Jailbreak",
    "pii": "learned.pii.Pii",
    "safety": "learned.safety.Safety",
    "classifier": "learned.custom.CustomClassifier",
    "decision": None,  # not built, which loading reports
}


def signal_class(condition_type: str) -> type[Signal] | None:
    """None for a type that is not built. Raises KeyError for one that the table lacks."""
    if (path := SIGNAL_CLASSES[condition_type]) is None:
        return None
    module, _, name = path.rpartition(".")
    found: type[Signal] = getattr(import_module(f"{__package__}.{module}"), name)
    return found
