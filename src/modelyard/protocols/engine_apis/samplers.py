"""Clients made for local engines send many samplers and stop sequences. Hosted APIs refuse most of them."""

from abc import ABC

from msgspec.structs import replace

from modelyard.protocols.call import Call
from modelyard.protocols.conversation import Conversation
from modelyard.protocols.engine_apis.stopping import Stopping
from modelyard.protocols.errors import invalid_request
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.quirks.sampling import keep_sampling
from modelyard.protocols.quirks.target import Target

# KoboldCpp's samplers that llama.cpp has under another name.
LLAMA_NAME_OF = {
    "rep_pen": "repeat_penalty",
    "rep_pen_range": "repeat_last_n",
    "typical": "typical_p",
    "sampler_seed": "seed",
    "nsigma": "top_n_sigma",
    "ban_eos_token": "ignore_eos",
}
_HOSTED_SAMPLERS = ("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty")
_MOST_HOSTED_STOPS = 4
_MOST_STOPS = 256
_LONGEST_STOP = 256


class EngineConversation(Conversation, ABC):
    """Its requests name samplers as llama.cpp does."""

    def inexpressible(self, call: Call, target: Target) -> list[str]:
        is_whole = self.name in target.dialects or _is_engine(call, target)
        return super().inexpressible(call if is_whole else _for_hosted_api(call, target), target)

    def translate(self, call: Call, target: Target) -> Exchange:
        if _is_engine(call, target):
            exchange = super().translate(call, target)
            if exchange.body is not None and (penalty := exchange.body.get("repeat_penalty")):
                exchange.body["repetition_penalty"] = penalty  # vLLM's name for it
            if exchange.body is not None and (grammar := exchange.body.get("grammar")):
                exchange.body["structured_outputs"] = {"grammar": grammar}  # and for this
            return exchange
        hosted, stops = _for_hosted_api(call, target), call.request.stop
        if hosted.request.stop == stops:
            return super().translate(hosted, target)
        if len(stops) > _MOST_STOPS or max(map(len, stops)) > _LONGEST_STOP:
            raise invalid_request(f"Send at most {_MOST_STOPS} stop sequences of {_LONGEST_STOP} characters.")
        return Stopping(self, stops).translate(hosted, target)


def stop_sequences(written: list[str] | str) -> list[str]:
    return [each for each in ([written] if isinstance(written, str) else written) if each]


def _is_engine(call: Call, target: Target) -> bool:
    return target.is_engine and ("chat" in target.dialects or call.request.is_raw_prompt)


def _for_hosted_api(call: Call, target: Target) -> Call:
    request, dropped = call.request, list(call.request.dropped)
    sampling = keep_sampling(request, _HOSTED_SAMPLERS, dropped)
    # OpenAI takes four, Anthropic none that is blank, and Responses none at all.
    takes_stops = ("chat" in target.dialects and target.takes_stop) or "messages" in target.dialects
    hosted = replace(
        request,
        sampling=sampling,
        stop=[stop for stop in request.stop if takes_stops and stop.strip()][:_MOST_HOSTED_STOPS],
        dropped=[key for key in dropped if key != "grammar"],
        untranslatable=request.untranslatable + (["grammar"] if request.sampling.get("grammar") else []),
    )
    return call.with_request(hosted)
