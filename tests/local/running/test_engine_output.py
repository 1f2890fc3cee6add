import pytest

from tests.support.gateway import eventually

OUTPUT = "Segmentation fault"  # what the stand-in prints as it crashes
ADMIN = {"authorization": "Bearer key-of-admin"}
ACCESS = {"security": {"profile": "trusted_lan"}, "auth": {"admin_keys": ["key-of-admin"]}}


@pytest.mark.parametrize("stream", [False, True])
async def test_only_an_admin_reads_what_a_crashed_engine_printed(machine, serve, caplog, stream):
    machine.model("a", crash_after=2)
    gateway = await serve(machine.document(**ACCESS))
    reply = await gateway.chat("a", stream=stream)
    assert "exited with code 139" in reply.text and "`modelyard logs a`" in reply.text
    await eventually(lambda: "exited with code 139" in caplog.text)
    status = await gateway.http.get("/router/v1/runtimes", headers=ADMIN)
    assert '"crashed"' in status.text
    assert OUTPUT not in reply.text + status.text + caplog.text

    assert (await gateway.http.get("/router/v1/logs?model=a")).status_code == 401
    assert OUTPUT in (await gateway.http.get("/router/v1/logs?model=a", headers=ADMIN)).text


@pytest.mark.parametrize(
    ("output", "advice"),
    [
        ("unknown model architecture: toaster", "Update the engine"),
        ("gguf_init_from_file_ptr: invalid magic characters: 'toaster'", "is not a GGUF"),
        ("toaster: out of memory", "smaller quant"),
    ],
)
async def test_a_failed_load_is_quoted_in_the_gateways_log_and_explained_to_the_client(
    machine, serve, caplog, output, advice
):
    machine.model("a", fail_load=output)
    gateway = await serve(machine.document(**ACCESS))
    reply = await gateway.chat("a")
    assert advice in reply.text and output in caplog.text
    assert "toaster" not in reply.text + (await gateway.http.get("/router/v1/runtimes")).text


@pytest.mark.parametrize(
    ("output", "is_blamed"),
    [
        ("0.02.311.207 E CUDA error: out of memory", True),
        ("0.02.311.207 E CUDA error: the resource allocation failed", True),
        ("prompt: why am I out of memory", False),
    ],
)
async def test_a_gpu_that_fills_up_during_an_answer_is_named_as_the_cause(machine, serve, output, is_blamed):
    machine.model("a", crash_after=0, crash_output=output)
    reply = await (await serve(machine.document())).chat("a")
    assert reply.status_code == 503
    assert ("ran out of memory" in reply.text) == is_blamed
