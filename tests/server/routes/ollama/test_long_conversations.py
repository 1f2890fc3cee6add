"""As in Ollama, a conversation goes on after it has outgrown the context."""

import ollama
import pytest

from modelyard.protocols.errors import ContextOverflow
from modelyard.protocols.ollama.context import read_context, write_context
from modelyard.protocols.ollama.forgetting import positions_kept
from tests.support.stand_ins import write_kcpps

TURNS = [turn for number in range(30) for turn in (("user", f"{number:030}"), ("assistant", "Noted."))]
CHAT = [{"role": role, "content": text} for role, text in (*TURNS, ("user", "Hi"))]
BRIEF = {"num_predict": 1}


@pytest.fixture
async def gateway(serve, tmp_path, llama_server, chat_gguf):
    write_kcpps(tmp_path / "kcpps", "m", model_param=str(chat_gguf), contextsize=256, threads=1)
    return await serve({"backend": {"mode": "llama_sdcpp"}, "llama": {"binary_path": str(llama_server)}})


async def test_the_oldest_turns_are_left_out(gateway, ollama_client):
    client = ollama_client(gateway)
    whole = await client.chat("m:latest", CHAT, options=BRIEF)
    *_, streamed = [piece async for piece in await client.chat("m", CHAT, options=BRIEF, stream=True)]
    assert whole.model == "m:latest" and 64 < whole.prompt_eval_count == streamed.prompt_eval_count < 256

    context = write_context([("system", "Be brief."), *TURNS])
    system, *kept, asked, _ = read_context(
        (await client.generate("m", "Hi", context=context, options=BRIEF)).context
    )
    assert (system, asked) == (("system", "Be brief."), ("user", "Hi"))
    assert kept and kept == TURNS[-len(kept) :] != TURNS


async def test_nothing_is_cut_from_the_last_turn_or_against_the_clients_wish(gateway, ollama_client):
    for messages, options in (
        ([*CHAT, {"role": "user", "content": "1" * 300}], {}),
        (CHAT, {"num_ctx": 4096}),
    ):
        with pytest.raises(ollama.ResponseError, match=r'raise contextsize in the \.kcpps of "m"'):
            await ollama_client(gateway).chat("m", messages, options=options)
    reply = await gateway.http.post("/api/chat", json={"model": "m", "messages": CHAT, "truncate": False})
    assert reply.status_code == 400 and "256 tokens" in reply.text


@pytest.mark.parametrize("numbers", [(900, 800), (None, None)])
def test_system_messages_stay_and_tool_results_go_with_their_calls(numbers):
    roles = [
        "system",
        "user",
        "assistant",
        "tool",
        "tool",
        "system",
        "assistant",
        "user",
        "assistant",
        "user",
    ]
    assert positions_kept(roles, [90] * 10, ContextOverflow("", *numbers)) == [0, 5, 7, 8, 9]


def test_turns_in_a_row_are_cut_at_the_same_place():
    def first_kept(turns):
        roles = ["user", "assistant"] * turns + ["user"]
        return positions_kept(roles, [50] * len(roles), ContextOverflow("", 50 * len(roles), 4080))[0]

    assert {first_kept(turns) for turns in range(41, 51)} == {42}


def test_no_turn_goes_to_make_room_for_an_output_cap():
    roles = ["assistant", "user", "assistant", "user"]
    assert positions_kept(roles, [90] * 4, ContextOverflow("", 360, 800, 4000)) == [0, 1, 2, 3]
