import itertools
import shlex

from tests.support.gateway import document, provider_model
from tests.support.hub import hub_fixture  # noqa: F401
from tests.support.pages import visit


async def test_the_curl_lines_are_well_formed_requests(page, serve, backend, hub):
    models = [provider_model(name, backend) for name in ("MODEL", "NAME")]
    providers = {**document(*models)["providers"], "defaults": {"model": "NAME"}}
    gateway = await serve({"providers": providers})
    await visit(page, gateway, "api")
    answers = {}
    for line in await page.locator(".operation pre").all_text_contents():
        # The library is for local models, and NAME is a provider's here.
        filled = line.replace("127.0.0.1:8000", backend.endpoint).replace("library/NAME", "library/local")
        words = shlex.split(filled)
        after = dict(itertools.pairwise(words))
        method, url = after.get("-X", "GET"), next(word for word in words if word.startswith(gateway.url))
        owner = {"api-key": gateway.service.control.owner_token}
        answers[method, url] = await gateway.http.request(method, url, content=after.get("-d"), headers=owner)
    assert len(answers) > 30
    assert {call: it.text for call, it in answers.items() if it.status_code in (400, 401, 422)} == {}
