import asyncio

from playwright.async_api import expect

from tests.support.backend import chunk, fails, says, sse, stalls, streams
from tests.support.gateway import document, eventually, provider_model, routed
from tests.support.pages import press, say, shows, visit

HOSTILE = """# Title

**bold**, [a link](http://127.0.0.1:9/page), [script](javascript:alert(1)) and [sign in](#token=stolen)

![secret](http://127.0.0.1:9/pixel.png) ![own](logo.svg)

<img src=x onerror=alert(1)><style>body{display:none}</style><script>alert(1)</script>

| left | right |
|---|--:|
| 1 | 2 |

3. three

4. four

```html
<b>code</b>
```
"""
DISTANCE_TO_END = "log => log.scrollHeight - log.scrollTop - log.clientHeight"


def sent(backend):
    return [(it["role"], it["content"]) for it in backend.requests[-1].json["messages"]]


def fed_from(queue):
    async def behave(served):
        await served.start_stream()
        while (text := await queue.get()) is not None:
            await served.write(chunk({"content": text}))
        await served.write(chunk({}, "stop") + sse("[DONE]"))
        await served.end_stream()

    return behave


async def ended(page):
    await expect(page.get_by_role("button", name="Try again")).to_be_visible()


async def test_the_reason_for_the_model_is_from_the_requests_record(page, serve, backend, start_backend):
    flaky = await start_backend()
    flaky.script(fails(503))
    gateway = await serve(routed([provider_model("flaky", flaky), provider_model("steady", backend)]))
    await visit(page, gateway, "playground")
    models = page.locator(".reasons").first.locator("li")
    await say(page, "First")
    await expect(models).to_have_text(["flaky503it failed", "steady200the request fell back to it"])
    await shows(page, "it takes every request")
    await say(page, "Second")
    await expect(models).to_have_text(["steady200the conversation is on it", "flakynot needed"])


async def test_what_is_shown_is_sent_and_replies_that_are_not_whole_are_marked(page, serve, backend):
    gateway = await serve(document(provider_model("mine", backend)))
    await visit(page, gateway, "playground")
    last = page.locator(".reply").last
    backend.script(stalls)
    await say(page, "One")
    await eventually(lambda: backend.requests)
    await press(page, "Stop")
    await expect(last).to_contain_text("Stopped. There is no answer")
    await eventually(backend.requests[-1].hung_up.is_set)
    for behaviour, mark in (
        (streams(chunk({"content": "Cut"}, "length"), sse("[DONE]")), "reached the limit"),
        (streams(chunk({"content": "Held"}, "content_filter"), sse("[DONE]")), "Filtered"),
        (streams(chunk({"content": "Broken"}), then="reset"), "Failed"),
        (fails(400, "too rude"), "too rude"),
    ):
        backend.script(behaviour)
        await say(page, "More")
        await expect(last).to_contain_text(mark)
    await press(page, "Edit my message")
    backend.script(streams(chunk({"content": "Half"}), then="stall"))
    await page.keyboard.type(", please\n")
    await shows(page, "Half")
    await page.keyboard.type("Draft")
    await page.reload()
    await expect(last).to_contain_text("Half")
    await expect(last).to_contain_text("Stopped by a reload")
    await page.get_by_label("Message", exact=True).press("Enter")
    await ended(page)
    await expect(page.locator(".reply")).to_have_count(6)
    await expect(last.locator(".notice")).to_have_count(0)
    said = ["One\n\nMore", "Cut", "More", "Held", "More", "Broken", "More, please", "Half", "Draft"]
    assert sent(backend) == list(zip(["user", "assistant"] * 5, said, strict=False))
    await press(page, "Sign out")
    await shows(page, "Ask anything")


async def test_markdown_is_loaded_late_streams_as_it_ends_and_can_do_no_harm(page, serve, backend):
    gateway = await serve(document(provider_model("mine", backend)))
    urls, pieces = [], asyncio.Queue()
    page.on("request", lambda request: urls.append(request.url))
    await visit(page, gateway, "playground")
    assert not any(url.endswith("markdown.js") for url in urls)
    backend.script(fed_from(pieces))
    await say(page, "Go")
    reply = page.locator(".markdown")
    await page.wait_for_function("() => window.markdownit")
    for start in range(0, len(HOSTILE), 7):
        pieces.put_nowait(HOSTILE[start : start + 7])
        await page.evaluate("() => new Promise(requestAnimationFrame)")
    await expect(reply.locator("pre")).to_have_text("<b>code</b>")
    streaming = await reply.inner_text()
    await expect(reply.locator("ol[start='3'] > li")).to_have_text(["three", "four"])
    pieces.put_nowait(None)
    await ended(page)
    assert await reply.inner_text() == streaming
    await expect(reply.locator("h1, strong, td[align=right]")).to_have_text(["Title", "bold", "2"])
    await expect(reply).to_contain_text("<style>body{display:none}</style>")
    await expect(reply.locator("img, style, script, [style]")).to_have_count(0)
    links = await reply.locator("a[href]").evaluate_all("all => all.map(it => [it.href, it.target])")
    assert links == [["http://127.0.0.1:9/page", "_blank"], ["http://127.0.0.1:9/pixel.png", "_blank"]]
    assert all(url.startswith(gateway.url) for url in urls)


async def test_a_long_reply_is_parsed_a_bounded_number_of_times_and_followed_unless_scrolled_up(
    page, serve, backend
):
    gateway = await serve(document(provider_model("mine", backend)))
    await visit(page, gateway, "playground")
    await say(page, "Load the renderer")
    await page.wait_for_function("() => window.markdownit")
    await page.evaluate("""() => {
        const kind = Object.getPrototypeOf(markdownit()), parse = kind.parse;
        window.parsed = 0;
        kind.parse = function (text, env) { parsed += text.length; return parse.call(this, text, env); };
    }""")
    await ended(page)
    pieces, log, lines = asyncio.Queue(), page.locator(".turns"), ("x" * 99 + "\n") * 4
    backend.script(fed_from(pieces))
    await say(page, "Go")
    pieces.put_nowait("```\n")
    for _ in range(100):
        pieces.put_nowait(lines)
        await page.evaluate("() => new Promise(requestAnimationFrame)")
    pieces.put_nowait("first mark\n")
    await expect(log.locator("pre")).to_contain_text("first mark")
    assert 0 < await page.evaluate("parsed") < 20 * 100 * len(lines)  # parsing it all each time would be 50
    assert await log.evaluate(DISTANCE_TO_END) < 2
    pieces.put_nowait("```\n" + "A paragraph.\n\n" * 300)
    await expect(log.locator(".blocks")).not_to_have_count(0)
    for _ in range(20):
        pieces.put_nowait("Another.\n\n" * 10)
        await page.evaluate("() => new Promise(requestAnimationFrame)")
    pieces.put_nowait("second mark")
    await expect(page.get_by_text("second mark")).to_be_in_viewport()
    await log.press("Home")
    await page.wait_for_function("() => document.querySelector('.turns').scrollTop === 0")
    pieces.put_nowait(lines)
    pieces.put_nowait(None)
    await ended(page)
    assert await log.evaluate("log => log.scrollTop") == 0
    await say(page, "Next")
    await expect(page.locator(".reply")).to_have_count(3)
    await ended(page)
    assert await log.evaluate(DISTANCE_TO_END) < 2


async def test_two_models_side_by_side_each_keep_their_own_history(page, serve, start_backend):
    left, right = await start_backend(says("From left")), await start_backend(says("From right"))
    gateway = await serve(document(provider_model("left", left), provider_model("right", right)))
    await visit(page, gateway, "playground")
    await press(page, "Compare")
    for count, message in ((2, "One"), (4, "Two")):
        await say(page, message)
        await expect(page.locator(".markdown p")).to_have_count(count)
        await ended(page)
    assert sent(left) == [("user", "One"), ("assistant", "From left"), ("user", "Two")]
    assert sent(right) == [("user", "One"), ("assistant", "From right"), ("user", "Two")]
    await page.locator(".reply > button").last.press("Enter")
    await expect(page.locator(".facts")).to_contain_text("Answered byright")


async def test_a_model_that_was_left_out_is_no_failure_and_a_cost_keeps_its_digits(page, serve, backend):
    own = provider_model("own", backend, private=True, pricing={"prompt_per_1m": 25_000})
    gateway = await serve(routed([provider_model("hosted", backend), own], private_only=True))
    await visit(page, gateway, "playground")
    await say(page, "Hello")
    await shows(page, "it came next, after what was skipped")
    await shows(page, "$0.125")


async def test_a_deep_quote_stays_in_its_own_reply(page, serve, backend):
    backend.script(says("> " * 90 + "deep"))
    await visit(page, await serve(document(provider_model("m", backend))), "playground")
    await say(page, "hi")
    await expect(page.locator("blockquote")).to_have_count(90)
    assert await page.locator(".turns").evaluate("it => it.scrollWidth <= it.clientWidth")
