"""The conversation dialects that backends speak. A new one is added here."""

from collections.abc import Collection

from modelyard.protocols.anthropic.dialect import MESSAGES
from modelyard.protocols.engine_apis.infill import LLAMA_INFILL
from modelyard.protocols.openai.chat.dialect import CHAT, COMPLETIONS, FIM
from modelyard.protocols.openai.responses.dialect import RESPONSES
from modelyard.protocols.quirks.target import Target, Traits

BACKEND_DIALECTS = {
    dialect.name: dialect for dialect in (CHAT, COMPLETIONS, FIM, LLAMA_INFILL, MESSAGES, RESPONSES)
}


def target_for(model: str, dialects: Collection[str], traits: Traits | None = None) -> Target:
    traits = traits or Traits()
    return Target(model, dialects, traits, BACKEND_DIALECTS, traits.profile(model))
