import pytest

from modelyard.local import process_specs, yard
from modelyard.local.machine.hardware import Gpu, Hardware, MemoryUse
from modelyard.local.machine.memory import Estimate
from modelyard.local.running import engine_process, supervisor
from tests.support.local import loaded

GB = 2**30
OUT_OF_MEMORY = "allocating 4155.99 MiB on device 0: cudaMalloc failed: out of memory"


@pytest.fixture
def card(monkeypatch):
    """A 24 GB card with so much free, and models of the given size."""

    def set_up(free, size, **estimate):
        hardware = Hardware(64 * GB, 64 * GB, (Gpu("nvidia", "card", 24 * GB, free * GB),))
        for module in (engine_process, supervisor):
            monkeypatch.setattr(module, "detect_hardware", lambda: hardware)
        for module in (engine_process, supervisor, yard):
            monkeypatch.setattr(module, "this_machine", lambda: hardware)
        guess = Estimate(size * GB, **{"cache_per_token": 1, "can_spill": True, **estimate})
        monkeypatch.setattr(process_specs, "estimate_config", lambda *_: guess)

    return set_up


async def problems(gateway):
    return (await gateway.http.get("/router/v1/runtimes")).json()["problems"]


@pytest.mark.parametrize(
    ("free", "size", "remedy"), [(4, 8, "Close other programs"), (24, 30, "smaller quant")]
)
async def test_a_model_that_spills_to_the_cpu_is_reported_until_it_is_unloaded(
    machine, serve, card, caplog, free, size, remedy
):
    card(free, size)
    machine.model("a")
    gateway = await serve(machine.document())
    assert (await gateway.chat("a")).status_code == 200
    [warning] = await problems(gateway)
    assert warning.startswith('Model "a" runs partly on the CPU') and remedy in warning
    assert warning in caplog.text
    await gateway.http.post("/router/v1/unload", json={})
    assert await problems(gateway) == []


@pytest.mark.parametrize(
    ("free", "estimate"),
    [(10, {}), (4, {"can_spill": False}), (0, {"gpu_share": 0}), (4, {"visible_vram": 0})],
)
async def test_a_model_that_fits_or_is_placed_by_hand_is_not_reported(machine, serve, card, free, estimate):
    card(free, 8, **estimate)
    machine.model("a")
    gateway = await serve(machine.document())
    assert (await gateway.chat("a")).status_code == 200
    assert await problems(gateway) == []


async def test_a_load_that_fails_on_a_full_card_blames_what_holds_it(machine, serve, card):
    card(3, 8, can_spill=False)
    machine.model("a", fail_load=OUT_OF_MEMORY)
    reply = await (await serve(machine.document())).chat("a")
    assert "8.0 GB of VRAM, and 3.0 GB was free. Close other programs" in reply.text


async def test_a_model_that_once_spilled_gets_its_whole_room_at_the_next_load(
    machine, serve, card, monkeypatch
):
    def measure(ram, vram):
        monkeypatch.setattr(supervisor, "memory_use", lambda pid: MemoryUse(ram * GB, vram * GB))

    machine.model("a")
    machine.model("b")
    card(free=4, size=14)
    measure(ram=11, vram=3)
    gateway = await serve(machine.document(models={"memory_budget": "auto"}))
    await gateway.chat("a")
    assert await problems(gateway)
    await gateway.http.post("/router/v1/unload", json={})

    card(free=24, size=14)
    measure(ram=1, vram=14)
    await gateway.chat("b")
    card(free=10, size=14)
    await gateway.chat("a")
    assert await loaded(gateway) == ["a"]
