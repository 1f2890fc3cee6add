import asyncio

from modelyard.server.routes.media import image_jobs


async def test_one_keys_results_do_not_push_out_anothers(machine, monkeypatch):
    machine.add("a", "sdmodel")
    gateway = await machine.serve("llama_sdcpp", auth={"inference_keys": ["quiet-key", "busy-key"]})

    async def poll(key, url):
        return await gateway.http.get(url, headers={"x-api-key": key})

    async def finished_job(key):
        job = await gateway.http.post("/sdcpp/v1/img_gen", json={"model": "a-a"}, headers={"x-api-key": key})
        async with asyncio.timeout(30):
            while (report := await poll(key, job.json()["poll_url"])).json()["status"] != "completed":
                await asyncio.sleep(0.05)
        return key, job.json()["poll_url"], len(report.content)

    jobs = [await finished_job("quiet-key")]
    monkeypatch.setattr(image_jobs, "MOST_KEPT_BYTES", 2.5 * jobs[0][2])
    jobs += [await finished_job("busy-key") for _ in range(2)]
    assert [(await poll(key, url)).status_code for key, url, _ in jobs] == [200, 404, 200]
