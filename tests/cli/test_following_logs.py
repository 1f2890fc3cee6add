import asyncio
import sys

from tests.support.gateway import running_gateway
from tests.support.local import Machine


async def test_following_a_log_outlasts_a_restart_of_the_gateway(tmp_path):
    machine, file = Machine(tmp_path), tmp_path / "config.yaml"
    machine.model("broken", fail_load="first fault")
    follower, seen = None, []

    async def prints(text):
        while not seen or text not in seen[-1]:
            seen.append((await asyncio.wait_for(follower.stdout.readline(), 60)).decode())
            assert seen[-1], f"it ended after {seen}"

    try:
        async with running_gateway(file, machine.document()) as gateway:
            await gateway.chat("broken")
            follower = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "modelyard", "logs", "broken", "-f", "--url", gateway.url),
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
            )
            await prints("first fault")
        await prints("Waiting for it")
        machine.model("broken", fail_load="second fault")
        async with running_gateway(file, machine.document(), port=gateway.http.base_url.port) as gateway:
            await gateway.chat("broken")
            await prints("second fault")
        assert [seen.count(line) for line in ("first fault\n", "Following again.\n")] == [1, 1]
    finally:
        if follower and follower.returncode is None:
            follower.kill()
            await follower.wait()
