"""`prompt`: a model reads the request and names one of the candidates."""

import asyncio
import re
from typing import Any

from modelyard.classifiers.windows import sample
from modelyard.config.schema.routing.decisions import Decision
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.openai.chat.dialect import CHAT
from modelyard.protocols.openai.chat.questions import read_answer, write_question
from modelyard.routing.qualification import is_local
from modelyard.routing.selection.selector import Option, Selector
from modelyard.routing.signals.signal import SignalSetup
from modelyard.routing.signals.view import View

_LONGEST_ANSWER = 512
NOT_ASKED = "first in the list, as a preview asks no model"


class PromptSelector(Selector):
    reaches_out = True

    def __init__(self, decision: Decision, setup: SignalSetup) -> None:
        super().__init__(decision, setup)
        assert decision.algorithm.prompt is not None
        self._settings = decision.algorithm.prompt
        self._models = setup.models
        self._ask = setup.resources.ask

    async def rank(self, options: list[Option], view: View) -> list[Option]:
        if view.is_preview:
            options[0].note = NOT_ASKED
            return options
        settings = self._settings
        if (judge := self._models.find(settings.model, "text")) is None:
            return self.give_up(options, f'"{settings.model}" is not there now')
        # A local judge may first have to load, and no default timeout cuts that short.
        is_timed = "timeout_seconds" in settings.model_fields_set or not is_local(judge)
        try:
            async with asyncio.timeout(settings.timeout_seconds if is_timed else None):
                reply = await self._ask(judge, CHAT, self._question(options, view), view.caller)
            answer = read_answer(reply).casefold()
        except TimeoutError:
            return self.give_up(options, f'"{settings.model}" took over {settings.timeout_seconds:g}s')
        except GatewayError as error:
            return self.give_up(options, error.message)
        except (LookupError, TypeError, ValueError):
            return self.give_up(options, f'"{settings.model}" gave no readable answer')
        # The name that comes first; and where one starts another, as in "qwen" and "qwen-32b", the longer.
        by_name = {option.name.casefold(): option for option in reversed(options)}
        names = "|".join(map(re.escape, sorted(by_name, key=len, reverse=True)))
        if (named := re.search(rf"(?<![a-z0-9])(?:{names})(?![a-z0-9])", answer)) is None:
            return self.give_up(options, f'"{settings.model}" named no candidate')
        chosen = by_name[named[0]]
        chosen.note = f'chosen by "{settings.model}"'
        return [chosen, *(option for option in options if option is not chosen)]

    def _question(self, options: list[Option], view: View) -> dict[str, Any]:
        listed = "\n".join(f"- {it.name}: {it.model.card.description}".rstrip(": ") for it in options)
        instructions = (
            f"{self._settings.instructions}\n\nChoose the model that should answer the user's request. "
            f"Do not answer the request yourself. Reply with one of these names and nothing else:\n{listed}"
        )
        text = sample(view.ranking_text)
        question = write_question(instructions.strip(), text, max_completion_tokens=_LONGEST_ANSWER)
        return {"model": self._settings.model, **question}
