import asyncio
import base64

import openai
import pytest

from tests.support.backend import responds
from tests.support.gateway import document, eventually, provider_model

TXT2IMG = "/sdapi/v1/txt2img"
SELECTORS = [
    lambda name: {"json": {"model": name}},
    lambda name: {"json": {"sd_model_checkpoint": name}},
    lambda name: {"json": {"override_settings": {"sd_model_checkpoint": name}}},
    lambda name: {"params": {"model": name}},
    lambda name: {"params": {"sd_model_checkpoint": name}},
    lambda name: {"headers": {"X-Tensors-Model": name}},
]


@pytest.fixture
async def gateway(machine):
    machine.add("a", "sdmodel")
    machine.add("b", "sdmodel")
    return await machine.serve("llama_sdcpp")


def joined(*choices):
    options = {"json": {"prompt": "a cat"}}
    for choice in choices:
        for key, value in choice.items():
            options[key] = {**options.get(key, {}), **value}
    return options


async def test_each_selector_chooses_the_model_and_beats_those_after_it(gateway, machine):
    for rank, selector in enumerate(SELECTORS):
        earlier = [blank(" ") for blank in SELECTORS[: min(rank, 5)]]
        later = [other("a-a") for other in SELECTORS[rank + 1 :]]
        reply = await gateway.http.post(TXT2IMG, **joined(*earlier, selector("b-b"), *later))
        assert reply.json()["images"], rank
    assert machine.starts == ["b"]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ('{"model": 1}', "model must be a string"),
        ('{"sd_model_checkpoint": []}', "sd_model_checkpoint must be a string"),
        ('{"override_settings": "x"}', "override_settings must be an object"),
        ('{"model": "a-a", "override_settings": 3}', "override_settings must be an object"),
        (b'{"model": "\xff"}', "not valid"),
        ("[]", "JSON object"),
        ("", "JSON object"),
        ("{}", "model is required"),
    ],
)
async def test_a_bad_selector_is_the_clients_error(gateway, machine, content, complaint):
    reply = await gateway.http.post(TXT2IMG, content=content)
    assert (reply.status_code, complaint in reply.json()["error"]["message"]) == (400, True)
    assert machine.starts == []


async def test_a_backend_gets_its_own_name_in_every_selector(serve, backend):
    backend.default = responds({"created": 1, "data": []})
    gateway = await serve(document(provider_model("alias", backend, provider_model_id="served")))
    await gateway.http.post("/v1/images/generations", **joined(*(each("alias") for each in SELECTORS)))
    assert backend.requests[0].json == joined(*(each("served") for each in SELECTORS))["json"]
    assert backend.requests[0].headers["x-tensors-model"] == "served"


async def test_the_sdk_generates_and_edits(gateway, machine):
    picture = bytes(range(256)) + b"\r\n--\r\n"
    async with openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key="none", max_retries=0) as client:
        made = await client.images.generate(model="a-a", prompt="a cat")
        await client.images.edit(model="b-b", prompt="a dog", image=("cat.png", picture))
    assert base64.b64decode(made.data[0].b64_json).startswith(b"\x89PNG")
    (edit,) = machine.requests("sd-server", "/v1/images/edits")
    assert (edit["model"], picture.decode("latin-1") in edit["body"]) == ("b", True)


async def test_a_front_end_connects_with_nothing_loaded_and_then_chooses(gateway, machine):
    async def get(name):
        return (await gateway.http.get(f"/sdapi/v1/{name}")).raise_for_status().json()

    listed = [(each["title"], each["filename"], each["config"]) for each in await get("sd-models")]
    assert listed == [("a-a", "a.gguf", "a.kcpps"), ("b-b", "b.gguf", "b.kcpps")]
    assert (await get("options"))["sd_model_checkpoint"] == ""
    assert "Euler a" in [each["name"] for each in await get("samplers")]
    assert (await get("loras"), (await get("progress"))["progress"]) == ([], 0)
    assert machine.starts == []

    await gateway.http.post("/sdapi/v1/options", json={"sd_model_checkpoint": "b-b", "other": 1})
    assert machine.engines["sd-server"].running == ["b"]
    assert (await get("options"))["sd_model_checkpoint"] == "b-b"
    assert (await get("samplers"), (await get("progress"))["progress"]) == ([{"name": "b"}], 0)
    await gateway.http.post(TXT2IMG, json={"prompt": "a cat"})
    assert [each["model"] for each in machine.requests("sd-server", TXT2IMG)] == ["b"]


async def test_a_job_holds_its_engine_and_its_result_outlives_it(machine, tmp_path):
    machine.add("a", "sdmodel", {"answer_gate": tmp_path / "gate"})
    machine.add("b", "sdmodel")
    gateway = await machine.serve("llama_sdcpp", auth={"inference_keys": ["one-key", "other-key"]})
    gateway.http.headers["x-api-key"] = "one-key"
    submitted = await gateway.http.post("/sdcpp/v1/img_gen", json={"model": "a-a", "prompt": "a cat"})
    assert submitted.status_code == 202
    poll_url = submitted.json()["poll_url"]

    rival = asyncio.create_task(gateway.http.post(TXT2IMG, json={"model": "b-b"}))
    await eventually(lambda: gateway.service.gateway.yard.supervisor.scheduler.queued)
    polls = len(machine.requests("sd-server", "/sdcpp/v1/jobs"))
    await eventually(lambda: len(machine.requests("sd-server", "/sdcpp/v1/jobs")) > polls + 1)
    assert ((await gateway.http.get(poll_url)).json()["status"], machine.starts) == ("generating", ["a"])

    (tmp_path / "gate").touch()
    assert (await rival).is_success
    done = (await gateway.http.get(poll_url)).json()
    assert (done["id"], done["status"]) == (submitted.json()["id"], "completed")
    assert done["result"]["images"]
    assert (await gateway.http.get(poll_url, headers={"x-api-key": "other-key"})).status_code == 404


async def test_a_front_end_gives_its_key_as_a_password_but_only_for_inference(machine):
    gateway = await machine.serve("kobold", auth={"inference_keys": ["a:key"], "admin_keys": ["admin-key"]})

    async def status(path, **options):
        return (await gateway.http.get(path, **options)).status_code

    for password, expected in (("a:key", 200), ("wrong", 401), ("", 401)):
        assert await status("/sdapi/v1/options", auth=("any", password)) == expected
    assert await status("/sdapi/v1/options", headers={"authorization": "Basic x"}) == 401
    assert await status("/router/v1/config", auth=("any", "admin-key")) == 401


async def test_a_cancelled_job_lets_go_of_its_engine(machine, tmp_path):
    machine.add("a", "sdmodel", {"answer_gate": tmp_path / "never"})
    machine.add("b", "sdmodel")
    gateway = await machine.serve("llama_sdcpp")
    job = (await gateway.http.post("/sdcpp/v1/vid_gen", json={"model": "a-a"})).json()
    assert (await gateway.http.post(f"{job['poll_url']}/cancel")).json()["status"] == "cancelled"
    assert (await gateway.http.post(TXT2IMG, json={"model": "b-b"})).is_success


async def test_comfyui_reaches_koboldcpp_by_exact_paths_only(machine):
    machine.add("a", "sdmodel")
    gateway = await machine.serve("kobold")
    prompt_id = (await gateway.http.post("/prompt?model=a-a", json={"prompt": {}})).json()["prompt_id"]
    assert (await gateway.http.get(f"/history/{prompt_id}")).is_success
    picture = await gateway.http.get("/view?filename=a/b.png&x=/api/admin/list_options&model=a-a")
    assert (picture.headers["content-type"], picture.content[:4]) == ("image/png", b"\x89PNG")
    for path in ("/history/props", "/object_info/x%2Fprops", "/api/admin/list_options"):
        assert (await gateway.http.get(path)).status_code == 404
    paths = [each["path"] for each in machine.requests("koboldcpp")]
    assert paths == ["/prompt", f"/history/{prompt_id}", "/view?filename=a%2Fb.png"]


async def test_comfyuis_queue_and_interrupt_start_nothing(machine):
    machine.add("a", "sdmodel")
    gateway = await machine.serve("kobold")
    assert (await gateway.http.get("/queue")).json() == {"queue_running": [], "queue_pending": []}
    assert (await gateway.http.post("/interrupt")).is_success
    assert machine.starts == []


async def test_an_unknown_image_model_is_pointed_to_the_list_of_image_models(gateway):
    for body in ({}, {"model": "nothing like it"}):
        assert "GET /sdapi/v1/sd-models lists them" in (await gateway.http.post(TXT2IMG, json=body)).text


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/sdcpp/v1/img_gen", {"model": "a-a"}),
        ("/sdapi/v1/options", {"sd_model_checkpoint": "a-a"}),
        ("/api/generate", {"model": "text"}),
        ("/v1/messages/count_tokens", {"model": "text", "messages": [{"role": "user", "content": "Hi"}]}),
    ],
)
async def test_jobs_loads_and_counts_keep_to_the_rate_limits(machine, path, body):
    machine.add("a", "sdmodel")
    machine.add("text")
    limits = {"providers": [{"rules": [{"name": "one", "unit": "hour", "requests_per_unit": 1}]}]}
    gateway = await machine.serve("llama_sdcpp", **{"global": {"services": {"ratelimit": limits}}})
    first, second = [await gateway.http.post(path, json=body) for _ in range(2)]
    assert (first.is_success, second.status_code) == (True, 429)


@pytest.mark.parametrize("path", ["/prompt", TXT2IMG])
async def test_comfyuis_last_image_is_shown_only_to_its_maker(machine, path):
    machine.add("a", "sdmodel")
    gateway = await machine.serve("kobold", auth={"inference_keys": ["key-of-ana", "key-of-ben"]})
    ana, ben = ({"authorization": f"Bearer key-of-{name}"} for name in ("ana", "ben"))
    for maker, other in ((ana, ben), (ben, ana)):
        assert (await gateway.http.post(f"{path}?model=a-a", json={"prompt": {}}, headers=maker)).is_success
        for result in ("/history", "/view?filename=a.png"):
            replies = [await gateway.http.get(result, headers=each) for each in (maker, other)]
            assert [each.status_code for each in replies] == [200, 404]
