"""The inspector's routes, and its page in headless Chromium."""

import asyncio
import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from support import turns
from support.captures import MALFORMED, TIDE_TOOLS
from support.deployment import deploy
from support.scripted import fail_at
from thinkrelay.cli.capture_flags import local_inspector
from thinkrelay.diagnostics.capture import Capture
from thinkrelay.diagnostics.replay import replay
from thinkrelay.router.api.inspector import recent

ADMIN_KEY = "admin-3f9c"
ADMIN, CLIENT = {"Authorization": f"Bearer {ADMIN_KEY}"}, {"Authorization": "Bearer client"}
HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script>\x1b[31m\u202e'
QUIET = "gpu quic background-networking component-update sync"
expect.set_options(timeout=60_000)


@pytest.fixture
async def live():
    async with deploy("qwen3.5", decode=2, inspector=True, admin_key=ADMIN_KEY, api_keys=("client",)) as live:
        yield live


@pytest.fixture(scope="module")
async def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("there is no chromium on PATH")
    flags = ["--no-first-run", *(f"--disable-{what}" for what in QUIET.split())]
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
async def page(browser, live):
    page, addresses, faults = await browser.new_page(), [], []
    page.set_default_timeout(60_000)
    page.on("request", lambda request: addresses.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: "Failed to load" in said.text or faults.append(said.text))
    yield page
    await page.close()
    assert not faults
    assert all(url.startswith(live.url) and ADMIN_KEY not in url.partition("#")[0] for url in addresses)


async def listed(live, done):
    async with asyncio.timeout(30):
        while True:
            async with live.http.get(f"{live.url}/inspector/api/answers", headers=ADMIN) as response:
                if done(answers := (await response.json())["answers"]):
                    return answers
            await asyncio.sleep(0.02)


async def texts(page, selector):
    return "".join(await page.locator(selector).all_text_contents())


async def test_all_but_the_empty_page_needs_the_admin_key(live):
    live.write(MALFORMED)
    await live.chat(headers=CLIENT)
    (answer,) = await listed(live, len)
    one = f"answers/{answer['key']}"
    for method, path in [("GET", "answers"), ("GET", one), ("GET", f"{one}/capture"), ("POST", "chat")]:
        for headers in ({}, CLIENT):
            url = f"{live.url}/inspector/api/{path}?key={ADMIN_KEY}"
            async with live.http.request(method, url, headers=headers) as response:
                assert response.status == 401
    async with live.http.get(f"{live.url}/inspector") as response:
        policy = response.headers["Content-Security-Policy"]
        assert (
            response.url.path == "/inspector/" and "default-src 'none'" in policy and "unsafe" not in policy
        )


async def test_the_list_is_bounded_and_ordinary_traffic_leaves_suspicious_answers_in_it(live, monkeypatch):
    monkeypatch.setattr(recent, "MOST_ANSWERS", 2)
    for output in (MALFORMED, *(f"</think>{n}{turns.END}" for n in range(4))):
        live.write(output)
        await live.chat(headers=CLIENT, tools=TIDE_TOOLS)
    answers = await listed(live, lambda answers: answers and answers[0]["preview"] == "3")
    assert [answer["suspicious"] or answer["preview"] for answer in answers] == [
        "3",
        "2",
        ["closer_recovered"],
    ]


async def test_the_page_shows_an_answers_workers_tokens_and_decisions(live, page):
    live.write(f"</think>Hello.{turns.END}")
    await live.chat(headers=CLIENT)
    live.write(MALFORMED, before_step=fail_at(4))
    await live.chat(headers=CLIENT, tools=TIDE_TOOLS, stream=True)

    await page.goto(f"{live.url}/inspector/#key={ADMIN_KEY}")
    await expect(page.locator(".answer")).to_have_count(2)
    assert page.url == f"{live.url}/inspector/"
    addresses = {shim.address for shim in live.shims}
    assert set(await page.locator(".worker.ready code").all_text_contents()) == addresses
    await page.check("#only-suspicious")
    await expect(page.locator(".answer")).to_have_count(1)
    await page.click(".answer.suspicious")

    await expect(page.locator(".banner")).to_contain_text("closer_recovered")
    assert set(await page.locator(".leg code").all_text_contents()) == addresses
    assert "crashed" in await texts(page, ".leg .bad")
    assert await texts(page, ".token.reasoning") == "Tides vary by port."
    assert await texts(page, ".token.arguments") == "portA Coruñadays2"
    number = await texts(page, ".output .badge.alarm")
    await page.hover(".output .badge.alarm")
    await expect(page.locator(".decisions li.lit")).to_contain_text(f"{number}closer_recovered")
    async with page.expect_download() as download:
        await page.click("text=Download capture")
    capture = Capture.loads((await (await download.value).path()).read_bytes())
    assert capture.suspicious == ["closer_recovered"] and not replay(capture).changes


async def test_the_box_streams_without_an_api_key_and_hostile_output_stays_text(live, page):
    rest = asyncio.Event()

    async def pause_after_the_thought(_, position):
        if position > len(live.encode(HOSTILE)):
            await rest.wait()

    call = f"<tool_call>\n<function=get_weather>\n<parameter=city>\n{HOSTILE}\n</parameter>\n</function>"
    live.write(
        f"{HOSTILE}</think>{HOSTILE}{call}\n</tool_call>{turns.END}", before_step=pause_after_the_thought
    )
    shown = HOSTILE.replace("\x1b", "\\x1b").replace("\u202e", "\\u{202e}")

    await page.goto(f"{live.url}/inspector/")
    await page.fill("#key", "client")
    await page.press("#key", "Enter")
    await expect(page.locator("#refusal")).to_have_text("The admin key is wrong.")
    await page.fill("#key", ADMIN_KEY)
    await page.press("#key", "Enter")

    await page.select_option("#tool-choice", "auto")
    await page.fill("#budget", "")
    await page.fill("#max-tokens", "")
    await page.click("#send")
    await expect(page.locator(".live .reasoning")).to_have_text(shown)
    assert await page.locator("#page :is(img, script)").count() == 0
    rest.set()
    await expect(page.locator("dd .name")).to_have_text("get_weather")
    assert await texts(page, ".token.content") == await texts(page, "dd .content") == shown
    assert await page.locator("#page :is(img, script)").count() == 0
    assert await page.title() == "thinkrelay inspector"

    await page.click("#show-json")
    await page.fill("#fields", '{"temperature": -1}')
    await page.click("#send")
    await expect(page.locator(".banner")).to_contain_text("temperature")


def test_serve_turns_it_on_for_loopback_and_prints_only_a_key_of_its_own():
    def inspector(host="127.0.0.1", inspector=None, admin_key=None):
        return local_inspector({"host": host, "inspector": inspector, "admin_key": admin_key})

    flags, path = inspector()
    key = path.removeprefix("/inspector/#key=")
    assert flags == ["--inspector", f"--admin-key={key}"] and len(key) == 32 and key not in inspector()[1]
    assert inspector(admin_key="mine") == (["--inspector"], "/inspector/")
    assert inspector(host="0.0.0.0") == inspector(inspector=False) == ([], None)
    assert "--inspector" in inspector(host="0.0.0.0", inspector=True)[0]
