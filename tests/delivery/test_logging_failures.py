from tests.support.backend import fails
from tests.support.gateway import document, provider_model


async def test_a_message_that_may_quote_the_prompt_reaches_the_client_but_not_the_log(serve, backend, caplog):
    backend.script(fails(500, "cannot parse: my diagnosis"), fails(503, "still warming up"))
    gateway = await serve(document(provider_model("m", backend)))
    first, _ = [await gateway.chat("m") for _ in range(2)]
    assert ("my diagnosis" in first.text, "my diagnosis" in caplog.text) == (True, False)
    assert ("failed with 500" in caplog.text, "still warming up" in caplog.text) == (True, True)
