"""Clients made for local engines send many samplers. Hosted APIs refuse most of them."""

from abc import ABC

from msgspec.structs import replace

from modelyard.protocols.call import Call
from modelyard.protocols.conversation import Conversation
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


class EngineConversation(Conversation, ABC):
    """Its requests name samplers as llama.cpp does."""

    def inexpressible(self, call: Call, target: Target) -> list[str]:
        is_whole = self.name in target.dialects or _is_engine(call, target)
        return super().inexpressible(call if is_whole else _for_hosted_api(call), target)

    def translate(self, call: Call, target: Target) -> Exchange:
        if _is_engine(call, target):
            exchange = super().translate(call, target)
            if exchange.body is not None and (penalty := exchange.body.get("repeat_penalty")):
                exchange.body["repetition_penalty"] = penalty  # vLLM's name for it
            if exchange.body is not None and (grammar := exchange.body.get("grammar")):
                exchange.body["structured_outputs"] = {"grammar": grammar}  # and for this
            return exchange
        return super().translate(_for_hosted_api(call), target)


def stop_sequences(written: list[str] | str) -> list[str]:
    return [each for each in ([written] if isinstance(written, str) else written) if each]


def is_from_sillytavern(call: Call) -> bool:
    return call.body is not None and "api_type" in call.body


def _is_engine(call: Call, target: Target) -> bool:
    return target.is_engine and ("chat" in target.dialects or call.request.is_raw_prompt)


def _for_hosted_api(call: Call) -> Call:
    request, dropped = call.request, list(call.request.dropped)
    sampling = keep_sampling(request, _HOSTED_SAMPLERS, dropped)
    hosted = replace(
        request,
        sampling=sampling,
        dropped=[key for key in dropped if key != "grammar"],
        untranslatable=request.untranslatable + (["grammar"] if request.sampling.get("grammar") else []),
    )
    return call.with_request(hosted)
