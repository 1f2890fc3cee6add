import json
import math

import ollama
import openai
import pytest

from tests.support.backend import responds
from tests.support.gateway import HELLO, document, events_of, provider_model
from tests.support.stand_ins import write_kcpps

GREEDY = {"prompt": "The capital of France is", "temperature": 0}


@pytest.mark.engine
async def test_ollama_kobold_and_llama_cpp_clients_share_a_real_llama_server(
    serve, tmp_path, llama_server, chat_gguf, embedding_gguf, ollama_client
):
    write_kcpps(tmp_path / "kcpps", "smol", model_param=chat_gguf, contextsize=512, threads=1)
    write_kcpps(tmp_path / "kcpps", "mini", embeddingsmodel=embedding_gguf, threads=1)
    gateway = await serve({"backend": {"mode": "llama_sdcpp"}, "llama": {"binary_path": str(llama_server)}})
    client, options = ollama_client(gateway), {"temperature": 0, "num_predict": 8}

    async def post(path, **body):
        return (await gateway.http.post(path, json=body)).raise_for_status()

    shown = await client.show("smol:latest")
    assert (shown.details.quantization_level, shown.modelinfo["llama.context_length"]) == ("Q8_0", 512)
    question = [{"role": "user", "content": "What is the capital of France?"}]
    pieces = [piece async for piece in await client.chat("smol", question, stream=True, options=options)]
    assert "Paris" in "".join(piece.message.content for piece in pieces)
    assert (pieces[-1].done_reason, pieces[-1].eval_count) == ("length", 8)
    schema = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"]}
    shaped = await client.generate("smol", "Hi", format=schema, options={**options, "num_predict": 30})
    assert json.loads(shaped.response)["a"] == 1

    samplers = {"rep_pen": 1, "rep_pen_range": 320, "dry_sequence_breakers": '["*"]', "sampler_seed": -1}
    kobold = await post("/api/v1/generate", **GREEDY, **samplers, max_length=4)
    native = events_of(await post("/completion", **GREEDY, n_predict=4, stream=True))
    assert kobold.json()["results"][0]["text"] == "".join(event["content"] for event in native) != ""
    assert (kobold.json()["results"][0]["finish_reason"], native[-1]["model"]) == ("length", "smol")

    tokens = (await post("/tokenize", content="北京 is big")).json()["tokens"]
    assert (await post("/tokenize", prompt="北京 is big")).json()["count"] == len(tokens)
    assert (await post("/api/extra/tokencount", prompt="北京 is big")).json()["ids"] == tokens
    assert (await post("/detokenize", tokens=tokens)).json()["content"] == "北京 is big"
    assert (await post("/api/extra/detokenize", ids=tokens)).json()["result"] == "北京 is big"
    for stranger in ("x", 10**9):
        assert (await gateway.http.post("/detokenize", json={"tokens": [stranger]})).status_code == 400
    properties = await gateway.http.get("/props")
    assert ("im_start" in properties.json()["chat_template"], str(chat_gguf) in properties.text) == (
        True,
        False,
    )

    embedded = await client.embed("mini:latest", ["a cat", "a dog"])
    assert [len(vector) for vector in embedded.embeddings] == [384, 384]
    older = await client.embeddings("mini", "a dog")
    assert older.embedding == pytest.approx(embedded.embeddings[1], abs=0.01)
    async with openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key="none", max_retries=0) as sdk:
        start = [number / math.hypot(*older.embedding[:8]) for number in older.embedding[:8]]
        for encoding in ({}, {"encoding_format": "float"}):  # left to itself, the SDK asks for base64
            made = await sdk.embeddings.create(model="mini", input="a dog", dimensions=8, **encoding)
            assert (made.model, made.data[0].embedding) == ("mini", pytest.approx(start, abs=0.01))
        for size, complaint in ((385, "at most 384"), (0, "above 0")):
            with pytest.raises(openai.BadRequestError, match=complaint):
                await sdk.embeddings.create(model="mini", input="a dog", dimensions=size)
    short, long = (await client.embed("mini", ["a dog", "unbelievably " * 900], dimensions=8)).embeddings
    assert (len(short), len(long), math.hypot(*long)) == (8, 8, pytest.approx(1))
    with pytest.raises(ollama.ResponseError, match=r"512 tokens.*400"):
        await client.embed("mini", "word " * 900, truncate=False)


async def test_vectors_that_vllm_packs_in_another_type_are_left_as_they_are(serve, backend):
    entries = [{"index": 0, "embedding": "zThmOg=="}]  # 0.6 and 0.8
    backend.script(responds({"data": entries}))
    gateway = await serve(document(provider_model("m", backend)))
    packing = {"dimensions": 2, "encoding_format": "base64", "embed_dtype": "float16"}
    reply = await gateway.http.post("/v1/embeddings", json={"model": "m", "input": "a", **packing})
    assert reply.json()["data"] == entries


async def test_llama_cpps_routes_work_on_koboldcpp(machine):
    machine.add("a", contextsize=1024)
    gateway = await machine.serve("kobold")
    properties = (await gateway.http.get("/props")).json()
    assert (properties["default_generation_settings"], machine.starts) == ({"n_ctx": 1024}, [])
    whole = (await gateway.http.post("/completion", json=GREEDY)).json()
    assert (whole["content"], whole["stop_type"], whole["tokens_predicted"]) == ("a 1 2", "eos", 3)
    events = events_of(await gateway.http.post("/completion", json={**GREEDY, "stream": True}))
    assert [(each["content"], each["stop"]) for each in events[-2:]] == [(" 2", False), ("", True)]
    assert (await gateway.http.post("/tokenize", json={"content": "ab"})).json()["tokens"] == [97, 98]


async def test_rerank_has_one_path_upstream(serve, backend):
    backend.default = responds({"model": "served", "results": []})
    gateway = await serve(document(provider_model("alias", backend, provider_model_id="served")))
    for path in ("/rerank", "/v2/rerank", "/v1/reranking"):
        reply = await gateway.http.post(path, json={"model": "alias", "query": "q", "documents": []})
        assert reply.json() == {"model": "alias", "results": []}
    assert {(each.path, each.json["model"]) for each in backend.requests} == {("/v1/rerank", "served")}


async def test_vllm_is_sent_only_the_routes_of_its_task(machine, tmp_path):
    (tmp_path / "weights").mkdir()
    settings = {"snapshot": {"path": tmp_path / "weights"}, "task": "classify"}
    write_kcpps(tmp_path / "kcpps", "judge", vllm=settings)
    gateway = await machine.serve("vllm")
    await gateway.http.post("/classify", json={"input": "a"})
    assert (await gateway.http.post("/v2/embed", json={"model": "judge"})).status_code == 400
    assert [each["path"] for each in machine.requests("vllm")] == ["/classify"]


async def test_open_webui_loads_and_unloads_with_an_admin_key_only(machine):
    machine.add("a")
    gateway = await machine.serve(
        "llama_sdcpp", auth={"inference_keys": ["user-key"], "admin_keys": ["admin-key"]}
    )
    for action, running in (("load", ["a"]), ("unload", [])):
        for key, status in (("user-key", 401), ("admin-key", 200)):
            reply = await gateway.http.post(
                f"/models/{action}", json={"model": "a"}, headers={"x-api-key": key}
            )
            assert reply.status_code == status
        assert machine.engines["llama-server"].running == running


async def test_a_listener_with_a_list_of_models_neither_shows_nor_loads_others(machine):
    machine.add("a")
    machine.add("b")
    gateway = await machine.serve("llama_sdcpp", listeners=[{"port": 0, "models": ["a"]}])
    assert [each["name"] for each in (await gateway.http.get("/api/tags")).json()["models"]] == ["a"]
    assert (await gateway.http.get("/api/v1/model")).json() == {"result": "koboldcpp/a"}
    for path in ("/api/show", "/api/generate", "/models/load", "/api/v1/generate", "/sdapi/v1/options"):
        assert (await gateway.http.post(path, json={"model": "b"})).status_code == 404
    assert (await gateway.http.post("/api/chat", json={"model": "b", "messages": HELLO})).status_code == 403
    assert machine.starts == []


async def test_vllm_is_given_a_grammar_under_its_own_name(serve, backend):
    gateway = await serve(document(provider_model("m", backend)))
    await gateway.http.post("/completion", json={"prompt": "Hi", "grammar": 'root ::= "a"'})
    assert backend.requests[0].json["structured_outputs"] == {"grammar": 'root ::= "a"'}


async def test_sillytaverns_text_completion_works_as_llama_cpp_and_is_told_so_otherwise(serve, backend):
    backend.default = responds({"choices": [{"index": 0, "text": "Paris", "finish_reason": "stop"}]})
    gateway = await serve(document(provider_model("only", backend)))
    sent = {**GREEDY, "api_type": "llamacpp", "n": 1, "grammar": ""}
    for pairs, biases in (([], None), ([[15, 1.5], [16, False]], {"15": 1.5, "16": -100})):
        reply = await gateway.http.post("/completion", json={**sent, "logit_bias": pairs})
        assert (reply.json()["content"], backend.requests[-1].json.get("logit_bias")) == ("Paris", biases)
    assert (await gateway.http.post("/completion", json={**sent, "n": 2})).status_code == 400
    refusal = await gateway.http.post("/v1/completions", json={**sent, "api_type": "koboldcpp"})
    assert (refusal.status_code, "API Type to llama.cpp" in refusal.text) == (400, True)
