"""An offer carries an engine's traits among its dialects, in the form that the first release uses."""

import pytest

from modelyard.cluster.messages import read_traits, write_dialects
from modelyard.delivery.backend import Contract
from modelyard.local.engines import routes


@pytest.mark.parametrize(
    ("paths", "traits"),
    [
        (routes.LLAMA_TEXT, routes.LLAMA_TRAITS),
        (routes.KOBOLDCPP, routes.KOBOLDCPP_TRAITS),
        (routes.VLLM_GENERATE, routes.ENGINE_TRAITS),
        (routes.OPENAI_COMPATIBLE, routes.ENGINE_TRAITS),
    ],
)
def test_a_text_engine_is_known_for_what_it_is_across_the_cluster(paths, traits):
    dialects = write_dialects(Contract("m", paths, traits=traits))
    assert dialects.split() == [*paths, "raw_prompt"]
    assert read_traits(dialects) == traits


def test_a_first_release_node_is_understood():
    dialects = "chat completions raw_prompt llama_completion llama_tokenize llama_detokenize props"
    assert read_traits(dialects) == routes.LLAMA_TRAITS
    assert not read_traits("whisper_inference").is_engine
