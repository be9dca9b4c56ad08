"""The inspector's page in headless Chromium. The tests share one browser, and one router with two models."""

import asyncio
import json
import os
import re
import secrets
import shutil
import signal
from pathlib import Path

import pytest
from axe_playwright_python.async_playwright import Axe
from playwright.async_api import async_playwright, expect

from support.captures import MALFORMED, TIDE_TOOLS, pasted, saved
from support.deployment import deploy, model_folder, until
from support.processes import Processes, free_port
from support.scripted import fail_at
from support.turns import END
from thinkrelay.diagnostics.capture import Capture
from thinkrelay.diagnostics.replay import replay
from thinkrelay.router.api.inspector.recent import MOST_BYTES

ADMIN_KEY = "admin-3f9c"
HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script>\x1b[31m\u202e'
SPELLED_OUT = HOSTILE.replace("\x1b", "\\x1b").replace("\u202e", "\\u{202e}")
FENCED = f'Tides.\n</think>\n\n```json\n{{"name": "get_tide", "arguments": {{"port": "Brest"}}}}\n```{END}'
FROM_OSS = "<|channel|>final<|message|>From the other model.<|return|>"
VERSION_1 = Path(__file__).parent / "cases" / "qwen3.5-value-closer-missing.json"
PHONE, DESKTOP = {"width": 360, "height": 640}, {"width": 1280, "height": 640}
QUIET = "gpu quic background-networking component-update sync"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
async def context():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("there is no chromium on PATH")
    flags = ["--no-first-run", *(f"--disable-{what}" for what in QUIET.split())]
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=flags)
        context = await browser.new_context(viewport=DESKTOP)
        context.set_default_timeout(30_000)
        yield context


@pytest.fixture(scope="module")
async def live(context):
    """The model `qwen` has a prefill worker and two decode workers, and `oss` has a plain one."""
    async with deploy("gpt-oss", prefill=0, decode=0) as oss, deploy("qwen3.5", prefill=0, decode=0) as live:
        for role in ("prefill", "decode", "decode"):
            live.add_shim(role)
        oss.add_shim("plain")
        oss.write(FROM_OSS)
        models = [live.model_config("qwen", "alias"), oss.model_config("oss")]
        await live.add_router(
            models=models, inspector=True, keeps_requests=True, admin_key=ADMIN_KEY, api_keys=("client",)
        )
        await until(lambda: all(served.fleet.ready for served in live.router.models))
        live.oss = oss
        yield live


@pytest.fixture
async def page(context):
    page, addresses, faults = await context.new_page(), [], []
    page.on("request", lambda request: addresses.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: "Failed to load" in said.text or faults.append(said.text))
    yield page
    assert await page.title() == "thinkrelay inspector"
    assert await page.locator("body :is(img, script)").count() == 0
    assert ADMIN_KEY not in page.url
    await page.close()
    assert not faults
    assert all(re.match(r"http://127\.0\.0\.1:\d+/inspector/", url) for url in addresses)
    assert not any(ADMIN_KEY in url.partition("#")[0] for url in addresses)


async def ask(live, output=f"</think>Hello.{END}", caller="", model="qwen", before_step=None, **body):
    """Returns the router's id for the request."""
    live.write(output, before_step=before_step)
    headers = {"Authorization": "Bearer client", "X-Request-Id": caller}
    reply = await live.chat(headers=headers, model=model, tools=TIDE_TOOLS, **body)
    assert reply.status == 200, reply.text
    return reply.headers["Request-Id"]


async def enter(page, live, **address):
    await page.goto(
        f"{live.url}/inspector/#key={ADMIN_KEY}" + "".join(f"&{k}={v}" for k, v in address.items())
    )
    await expect(page.locator("#status")).to_have_text("ready")


def row(page, id):
    return page.locator(f'.answer[data-key="{id}-0"]')


async def texts(page, selector):
    return "".join(await page.locator(selector).all_text_contents())


def held_at(position):
    """A `before_step` that waits at that token, and the event that lets it go on."""
    go_on = asyncio.Event()

    async def step(_, at):
        if at >= position:
            await go_on.wait()

    return step, go_on


async def test_an_answer_shows_its_failover_tokens_and_decisions_and_downloads_as_a_capture(live, page):
    id = await ask(live, MALFORMED, before_step=fail_at(4), stream=True)
    await enter(page, live)
    for model, shims in enumerate([live.shims, live.oss.shims]):
        workers = page.locator(".model").nth(model).locator(".worker code")
        assert set(await workers.all_text_contents()) == {shim.address for shim in shims}
    await row(page, id).click()

    await expect(page.locator(".banner")).to_contain_text("closer_recovered")
    await expect(page.locator(".leg .role")).to_have_text(["prefill", "decode", "prefill", "decode"])
    assert set(await page.locator(".leg code").all_text_contents()) == {shim.address for shim in live.shims}
    notes = await page.locator(".leg small").all_text_contents()
    assert notes[0].startswith("relayed thinking open") and notes[1].startswith("crashed: ")
    assert notes[3] == "from token 4, stop: the model ended its turn"
    first, second = [await bar.bounding_box() for bar in await page.locator(".bar.decode").all()]
    assert first["x"] < second["x"]
    assert await texts(page, ".token.reasoning") == "Tides vary by port."
    assert await texts(page, ".token.arguments") == "portA Coruñadays2"
    number = await texts(page, ".output .badge.alarm")
    await page.hover(".output .badge.alarm")
    await expect(page.locator(".decisions li.lit")).to_contain_text(f"{number}closer_recovered")
    async with page.expect_download() as download:
        await page.click("text=Download capture")
    capture = Capture.loads((await (await download.value).path()).read_bytes())
    assert capture.suspicious == ["closer_recovered"] and not replay(capture).changes


async def test_a_plain_worker_has_one_row_and_no_hand_off(live, page):
    await enter(page, live, answer=f"{await ask(live, model='oss')}-0")
    await expect(page.locator(".leg .role")).to_have_text(["plain"])
    assert await texts(page, ".leg code") == live.oss.shims[0].address
    bars = await page.locator(".bar").evaluate_all("bars => bars.map((bar) => bar.classList[1])")
    assert bars == ["queue", "prefill", "decode"]


async def test_a_lost_call_is_found_by_either_id_and_shows_its_remedy_and_its_prompt(live, page):
    question = f"{'A long question. ' * 50}{HOSTILE}"
    id = await ask(live, FENCED, "Agent-run-7", messages=[{"role": "user", "content": question}])
    prompt = live.model.decode(live.script.prefills[0].prompt)
    await ask(live, caller="Agent-run-8")
    await enter(page, live)
    for text, found in [
        ("agent-RUN-", 2),
        (id[:10], 1),
        (f" chatcmpl-{id} ", 1),
        ("nobody", 0),
        ("Agent-run-7", 1),
    ]:
        await page.fill("#search", text)
        await expect(page.locator(".answer")).to_have_count(found)
        assert ("No answer here has that id" in await texts(page, "#none")) == (not found)
    await page.press("#search", "Enter")

    await expect(page.locator("h2.id")).to_have_text(id)
    assert await texts(page, ".caller code") == "Agent-run-7"
    assert "call_as_text" in await texts(page, ".banner") and "tool_choice" in await texts(page, ".remedy")
    await page.click("summary")
    await expect(page.locator(".prompt")).to_be_visible()
    assert await texts(page, ".prompt") == prompt.replace(HOSTILE, SPELLED_OUT) != prompt


async def test_filters_and_the_answer_stand_in_an_address_that_survives_a_reload(live, page):
    mark = secrets.token_hex(4)
    clean, recovered = await ask(live, caller=mark, model="alias"), await ask(live, MALFORMED, mark)
    cut, other = await ask(live, MALFORMED, mark, max_tokens=3), await ask(live, caller=mark, model="oss")
    await enter(page, live, search=mark)
    await expect(page.locator(".answer")).to_have_count(4)
    for reason, model, ids in [
        ("", "oss", [other]),
        ("", "qwen", [cut, recovered, clean]),
        ("any", "oss", []),
        ("any", "", [cut, recovered]),
        ("thought_cut", "qwen", [cut]),
    ]:
        await page.select_option("#reason", reason)
        await page.select_option("#model-filter", model)
        keys = await page.locator(".answer").evaluate_all("rows => rows.map((row) => row.dataset.key)")
        assert keys == [f"{id}-0" for id in ids]

    await row(page, cut).click()
    await page.reload()
    await expect(page.locator(".remedy")).to_contain_text("raise max_tokens")
    await expect(page.locator(".answer[aria-current=true]")).to_have_count(1)
    await expect(page.locator(".answer")).to_have_count(1)
    await expect(page.locator("#reason")).to_have_value("thought_cut")
    assert cut in page.url and ADMIN_KEY not in page.url
    await page.go_back()
    await expect(page.locator("#answer")).to_contain_text("Pick a recent answer")
    await page.goto(f"{live.url}/inspector/#answer=gone-0")
    await expect(page.locator("#answer")).to_contain_text("does not hold that answer")


async def test_the_key_screen_takes_the_printed_address_and_then_shows_the_linked_answer(live, page):
    id = await ask(live)
    await page.goto(f"{live.url}/inspector/#answer={id}-0")
    await expect(page.locator("#unlock")).to_contain_text("open the address that it printed")
    for text, refusal in [
        ("client", "The admin key is wrong."),
        (f"{live.url}/inspector/", "That address holds no key."),
        ("clé", "The admin key is wrong."),
    ]:
        await page.fill("#key", text)
        await expect(page.locator("#refusal")).to_be_empty()
        await page.press("#key", "Enter")
        await expect(page.locator("#refusal")).to_contain_text(refusal)
    await page.fill("#key", f"Inspect its answers at {live.url}/inspector/#key={ADMIN_KEY}")
    await page.press("#key", "Enter")
    await expect(page.locator("h2.id")).to_have_text(id)


async def test_a_capture_file_opens_at_an_address_and_a_bad_one_gets_a_sentence(live, page, tmp_path):
    await page.clock.install()
    await enter(page, live)
    assert json.loads(VERSION_1.read_bytes())["thinkrelay_capture"] == 1
    async with page.expect_file_chooser() as chooser:
        await page.click("#open-file")
    await (await chooser.value).set_files(VERSION_1)
    await expect(page.locator(".banner")).to_contain_text("closer_recovered")
    await page.reload()
    await expect(page.locator(".banner")).to_contain_text("closer_recovered")
    await expect(page.locator(".answer[aria-current=true] .file")).to_be_visible()

    (notes := tmp_path / "notes.json").write_text("{}")
    with (large := tmp_path / "large.json").open("wb") as file:
        file.truncate(MOST_BYTES + 1)
    for file, sentence in [(notes, "it is not a capture"), (large, "larger than the 32 MiB")]:
        await page.set_input_files("#file", file)
        await expect(page.locator("#notice")).to_contain_text(sentence)
    await page.clock.fast_forward(11_000)
    await expect(page.locator("#notice")).to_be_empty(timeout=5000)


async def test_every_text_of_a_file_stays_text_and_a_long_one_is_drawn_in_steps(live, page, tmp_path):
    times = {"position": 0, "queued": 0, "started": 0, "handed_off": 0, "ended": 0}
    attempt = times | dict.fromkeys(["prefill", "decode", "outcome", "message"], HOSTILE)
    attempt["hand_off"] = {"thinking": {"toString": HOSTILE}}
    request = {"choice": 0, "time": "2026-01-05T09:15:02Z", "streamed": True, "prompt_tokens": 1}
    request |= dict.fromkeys(["id", "caller_id", "api", "error"], HOSTILE)
    request["images"] = [{"sha256": "ab12", "bytes": 2048, "media_type": HOSTILE, "width": 64, "height": 48}]
    request["attempts"] = [attempt, attempt | {"hand_off": None}] * 100
    capture = pasted("qwen3.5", f"{'one two ' * 3500}</think>{HOSTILE} The end.")
    edits = {"request": request, "model": HOSTILE, "prompt_tail": HOSTILE, "returned": {"content": HOSTILE}}
    await page.set_viewport_size(PHONE)
    await enter(page, live)
    await page.set_input_files("#file", saved(capture, tmp_path / "odd.json", **edits))

    await expect(page.locator("h2.id")).to_have_text(SPELLED_OUT)
    await expect(page.locator(".answer[aria-current=true]")).to_contain_text(SPELLED_OUT)
    assert not {"\x1b", "\u202e"} & set(await texts(page, "body"))
    assert await page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    assert "The end." in await texts(page, ".changes") and "Prompt · only its end" in await texts(
        page, "summary"
    )
    assert await texts(page, "details dd") == f"{SPELLED_OUT}, 64 × 48, 2,048 bytes, SHA-256 ab12"
    assert await page.locator(".leg").count() == 40
    assert await page.locator(".token").count() <= 4000
    assert (await texts(page, ".output:not(.prompt)")).count("The end.") == 1
    await page.click(".output .gap button")
    assert (await texts(page, ".token.reasoning")).count("one two") == 3500


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
async def test_a_new_answer_moves_nothing(live, page, size):
    places = """() => [
        scrollY, ...["side", "work", "recent"].map((id) => document.getElementById(id).scrollTop),
        ...[".answer[aria-current=true]", "article"]
            .map((selector) => document.querySelector(selector).getBoundingClientRect().y),
    ]"""
    await ask(live, n=12)
    id = await ask(live, MALFORMED)
    await page.set_viewport_size(size)
    await enter(page, live, answer=f"{id}-0")
    await expect(page.locator("h2.id")).to_be_in_viewport()
    await row(page, id).click()
    await page.evaluate("recent.scrollTop = 300; work.scrollTop = 100; scrollTo(0, 400)")
    before = await page.evaluate(places)
    assert before[3] == 300 and before[0] + before[2] >= 100

    newest = await ask(live)
    await expect(page.locator("#newer")).to_have_text("Show 1 new answer")
    await expect(page.locator("#newer")).to_be_visible()
    assert await page.evaluate(places) == before
    await page.click("#newer")
    await expect(row(page, newest)).to_be_in_viewport()

    await page.evaluate("work.scrollTop = 100; scrollTo(0, 400)")
    before = await page.evaluate(places)
    await page.evaluate("document.activeElement.blur()")
    await expect(row(page, await ask(live))).to_be_attached()  # A list at its top takes answers in.
    after = await page.evaluate(places)
    assert (after[:4], after[5]) == (before[:4], before[5])


async def test_the_keyboard_reaches_everything_and_a_list_is_one_stop(live, page):
    await ask(live, n=12)
    older, newer = await ask(live, MALFORMED), await ask(live)
    await enter(page, live)
    await expect(row(page, newer)).to_be_visible()

    async def tab_to(selector, most):
        for _ in range(most):
            await page.keyboard.press("Tab")
            if await page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"{most} presses of Tab do not reach {selector}")

    await tab_to("#show-terms", 1)
    await page.keyboard.press("Enter")
    await expect(page.locator("#terms")).to_be_visible()
    await page.keyboard.press("Escape")
    await tab_to(".answer", 6)
    await page.keyboard.press("ArrowDown")
    await page.keyboard.press("Enter")
    await expect(page.locator("h2.id")).to_have_text(older)
    await tab_to("#message", 1)
    await tab_to(".output", 12)
    for key in ("ArrowRight", "ArrowRight"):
        await page.keyboard.press(key)
    await expect(page.locator(".readout")).to_have_text(
        f"token 1 · id {live.encode(MALFORMED)[1]} · reasoning"
    )
    await tab_to(".decisions button", 2)
    await page.keyboard.press("ArrowDown")
    await expect(page.locator(".output .lit")).to_have_text("2")


async def test_it_is_readable_in_both_schemes_and_at_360_px_and_explains_its_terms(live, page):
    async def faults():
        found = (await Axe().run(page)).response["violations"]
        return [
            (fault["id"], node["target"], node["failureSummary"])
            for fault in found
            for node in fault["nodes"]
        ]

    mark, output = secrets.token_hex(4), MALFORMED.replace("<tool_call>", "One moment.<tool_call>")
    id = await ask(live, output, mark, before_step=fail_at(4))
    await enter(page, live, answer=f"{id}-0", search=mark)
    await page.select_option("#thinking", "low")
    await page.click("summary")
    await page.set_viewport_size({"width": 1280, "height": 1600})
    assert await faults() == []
    await page.emulate_media(color_scheme="dark")
    await page.set_viewport_size(PHONE)
    await page.click("#show-json")
    assert await faults() == []
    overflowing = """() => [...document.querySelectorAll("body *")]
        .filter((node) => node.getBoundingClientRect().right > 360 && !node.closest(".track"))
        .map((node) => node.outerHTML.slice(0, 80))"""
    assert await page.evaluate(overflowing) == []

    await page.click("#show-terms")
    assert await page.evaluate(overflowing) == []
    explained = set(re.split(", ", ", ".join(await page.locator("#terms dt").all_text_contents())))
    used = {text.split()[0] for text in await page.locator(".swatch, .role").all_text_contents()}
    assert (
        len(used) >= 10 and used | {"suspicious", "capture", "require_reasoning", "constraint"} <= explained
    )


async def test_the_box_streams_from_the_chosen_model_and_hostile_output_stays_text(live, page):
    step, go_on = held_at(len(live.encode(HOSTILE)) + 1)
    call = f"<tool_call>\n<function=get_weather>\n<parameter=city>\n{HOSTILE}\n</parameter>\n</function>"
    live.write(f"{HOSTILE}</think>{HOSTILE}{call}\n</tool_call>{END}", before_step=step)
    await enter(page, live)
    await page.select_option("#tool-choice", "auto")
    await page.fill("#budget", "")
    await page.click("#send")
    await expect(page.locator(".live .reasoning")).to_have_text(SPELLED_OUT)
    assert await page.locator("body :is(img, script)").count() == 0
    go_on.set()
    await expect(page.locator("dd .name")).to_have_text("get_weather")
    assert await texts(page, ".token.content") == await texts(page, "dd .content") == SPELLED_OUT
    assert await texts(page, "h2.id") in page.url

    await page.select_option("#model", "oss")
    await page.press("#message", "Enter")
    await expect(page.locator("dd .content")).to_have_text("From the other model.")

    await page.click("#show-json")
    for fields, problem in [
        ('{"temperature": -1}', "temperature"),
        ("{", "must be JSON"),
        ('{"tmp": 1}', "tmp"),
    ]:
        await page.fill("#fields", fields)
        await expect(page.locator("#box-problem")).to_be_empty()
        await page.click("#send")
        await expect(page.locator("#box-problem")).to_contain_text(problem)
        await expect(page.locator("#send")).to_be_enabled()


async def test_a_double_click_sends_once_and_stop_always_works(live, page):
    script = live.write(MALFORMED, before_step=held_at(3)[0])
    await enter(page, live)
    await page.dblclick("#send")
    await expect(page.locator(".live .reasoning")).to_contain_text("Tides")
    assert len(script.decodes) == len(live.busy()) == 1
    await page.fill("#message", "")  # A form that is not valid must not stand in Stop's way.
    await page.fill("#max-tokens", "-1")
    await page.click("#stop")
    await until(lambda: not live.busy())
    await expect(page.locator("dd .bad")).to_have_text("client_left")

    live.write(MALFORMED, before_prefill=held_at(0)[0])
    await page.fill("#max-tokens", "")
    await page.fill("#message", "Again")
    await page.press("#message", "Enter")
    await until(lambda: live.busy("prefill"))
    await page.press("#message", "Escape")
    await until(lambda: not live.busy("prefill"))
    await expect(page.locator("#send")).to_be_enabled()


async def test_settings_that_have_no_effect_say_so(live, page):
    effects = page.locator("#effects")
    await enter(page, live)
    await expect(effects).to_be_empty()
    await page.select_option("#thinking", "high")
    await expect(effects).to_contain_text("Thinking “high” has no effect on this model")
    await page.select_option("#thinking", "off")
    await expect(effects).to_have_text("Budget has no effect, because the model will not think.")
    await page.select_option("#model", "oss")
    await page.select_option("#thinking", "high")
    await expect(effects).to_be_empty()

    await page.click("#show-json")
    await page.fill("#tools", json.dumps(TIDE_TOOLS))
    await page.click("#show-json")
    await expect(effects).to_contain_text("These tools have no effect while Tools is “not offered”")
    await page.select_option("#tool-choice", "auto")
    await expect(effects).to_be_empty()
    await page.click("#show-json")
    await page.fill("#fields", '{"reasoning_effort": "low"}')
    await expect(effects).to_have_text(
        "Thinking has no effect, because the other fields set reasoning_effort."
    )


async def test_a_whole_answer_that_failed_shows_only_its_error_and_a_stream_what_was_sent(live, page):
    returned = page.get_by_role("group", name="Returned").locator("dt")
    for stream, parts in [(False, ["error"]), (True, ["content", "error"])]:
        live.write(f"</think>It is noon.{END}")  # This breaks the strict schema.
        schema = {"name": "n", "strict": True, "schema": {"type": "integer"}}
        reply = await live.chat(
            headers={"Authorization": "Bearer client"},
            model="qwen",
            stream=stream,
            response_format={"type": "json_schema", "json_schema": schema},
        )
        assert '"error"' in reply.text and ("noon" in reply.text) == stream
        await enter(page, live, answer=f"{reply.headers['Request-Id']}-0")
        await expect(returned).to_have_text(parts)
        assert await texts(page, ".token.content") == "It is noon."


async def test_the_search_takes_an_id_as_it_was_sent_and_an_exact_match_wins(live, page):
    callers = ["job#7 (retry)", "tâche №7", "req-1", "REQ-1", "req-10", "job#7 (retry) 2"]
    ids = {caller: await ask(live, caller=caller) for caller in callers}
    await enter(page, live)
    await expect(row(page, ids[callers[-1]])).to_be_visible()
    for caller, id in ids.items():
        await page.fill("#search", caller)
        await page.press("#search", "Enter")
        await expect(page.locator("h2.id")).to_have_text(id)


async def test_an_answer_and_its_capture_name_the_served_model(live, page):
    await enter(page, live, answer=f"{await ask(live, model='alias')}-0")
    await expect(page.locator(".heading")).to_contain_text(" · qwen · ")
    assert f" · {live.model.name} · " not in await texts(page, ".heading")
    async with page.expect_download() as download:
        await page.click("text=Download capture")
    capture = Capture.loads((await (await download.value).path()).read_bytes())
    assert (capture.model, capture.checkpoint) == ("qwen", live.model.name)


async def test_a_shared_address_takes_any_of_an_answers_ids_and_scrolls_to_its_row(live, page):
    id = await ask(live, caller=(caller := secrets.token_hex(4)), n=2)
    await ask(live, n=12)
    for name in (f"{id}-0", id, f"chatcmpl-{id}", caller):
        await page.goto("about:blank")
        await enter(page, live, answer=name)
        await expect(page.locator("h2.id")).to_have_text(id)
        await expect(row(page, id)).to_be_in_viewport(ratio=0.9)
        assert page.url.endswith(f"#answer={id}-0")
    await page.goto(f"{live.url}/inspector/#answer={id}-2")
    await expect(page.locator("#answer")).to_contain_text("does not hold that answer")
    await page.goto(f"{live.url}/inspector/#answer={id}-1")
    await expect(page.locator(".answer[aria-current=true]")).to_be_in_viewport(ratio=0.9)


@pytest.mark.parametrize("written", ["Tides " * 20, "Tides.</think>I will now call " + "get_tide " * 20])
async def test_a_cut_forced_call_is_not_advised_to_do_what_it_did(live, page, written):
    id = await ask(live, written, tool_choice="required", thinking_token_budget=500, max_tokens=12)
    await enter(page, live, answer=f"{id}-0")
    await expect(page.locator(".banner").last).to_contain_text("forced_call_cut")
    advice = await texts(page, ".remedy")
    assert "raise max_tokens" in advice and "lower the thinking budget from 500" in advice
    assert "force the call" not in advice and "set a thinking budget" not in advice


async def test_at_360_px_the_view_and_the_focus_follow_a_sent_or_found_answer(live, page):
    id = await ask(live)
    live.write(MALFORMED, before_step=held_at(3)[0])
    await page.set_viewport_size(PHONE)
    await enter(page, live)
    await page.evaluate("send.scrollIntoView({block: 'end'})")
    await page.click("#send")
    await expect(page.locator(".live .reasoning")).to_be_in_viewport(ratio=1)
    await expect(page.locator("#stop")).to_be_in_viewport(ratio=1)
    await page.click("#stop")

    await page.fill("#search", id)
    await page.press("#search", "Enter")
    await expect(page.locator("h2.id")).to_have_text(id)
    await expect(page.locator("#answer")).to_be_focused()
    await page.keyboard.press("Tab")
    await expect(page.locator("h2.id a")).to_be_focused()
    await expect(page.locator("h2.id")).to_be_in_viewport(ratio=1)


async def test_back_and_forward_return_to_a_live_answer(live, page):
    earlier, (step, go_on) = await ask(live), held_at(3)
    live.write(MALFORMED, before_step=step)
    await enter(page, live)
    await page.click("#send")
    thought = page.locator(".live .reasoning")
    await expect(thought).to_contain_text("Tides")
    await page.go_back()
    await expect(page.locator("#answer")).to_contain_text("Pick a recent answer")
    await page.go_forward()
    await row(page, earlier).click()
    await expect(page.locator("h2.id")).to_have_text(earlier)
    await page.go_back()
    await expect(thought).to_contain_text("Tides")

    await page.go_forward()
    go_on.set()  # It ends while another is shown, and takes nothing over.
    await expect(page.locator("#send")).to_be_enabled()
    await expect(page.locator("h2.id")).to_have_text(earlier)
    await page.go_back()
    await expect(page.locator("h2.id")).not_to_have_text(earlier)
    assert await texts(page, ".token.reasoning") == "Tides vary by port."


@pytest.mark.parametrize("reloads", [False, True])
async def test_a_link_with_a_stale_key_leaves_a_good_key_in_place(live, page, reloads):
    id = await ask(live)
    await enter(page, live)
    if reloads:
        await page.goto("about:blank")
    await page.goto(f"{live.url}/inspector/#key=stale&answer={id}-0")
    await expect(page.locator("#notice")).to_contain_text("keeps the key that it had")
    await expect(page.locator("h2.id")).to_have_text(id)
    await page.reload()
    await expect(page.locator("#status")).to_have_text("ready")


async def test_a_turn_says_that_it_was_exact_or_where_and_why_it_missed_the_cache(live, page):
    question, mark = {"role": "user", "content": secrets.token_hex()}, secrets.token_hex(4)
    call = MALFORMED.replace("Coruña\n", "Coruña\n</parameter>\n")
    live.write(call)
    first = await live.chat(
        headers={"Authorization": "Bearer client"}, model="qwen", tools=TIDE_TOOLS, messages=[question]
    )
    calls = json.loads(first.text)["choices"][0]["message"]["tool_calls"]
    later = [
        {"role": "assistant", "tool_calls": calls},
        {"role": "tool", "tool_call_id": calls[0]["id"], "content": "Noon."},
    ]
    edited = await ask(live, caller=mark, messages=[question | {"content": HOSTILE}, *later])
    exact = await ask(live, caller=mark, messages=[question, *later])

    await enter(page, live, answer=f"{exact}-0", search=mark)
    await expect(page.locator("article .chip")).to_have_text("exact")
    assert "restored 1 thought" in await texts(page, ".cache")
    await expect(page.locator(".answer")).to_have_count(2)
    await page.select_option("#reason", "edited_turn")
    await page.click(".answer")
    await expect(page.locator("h2.id")).to_have_text(edited)
    assert re.search(
        r"leaves the conversation's last turn at token \d+\. The client changed", await texts(page, ".cache")
    )
    assert "send each message back unchanged" in await texts(page, ".cache-remedy")
    assert (await texts(page, ".parting mark")).startswith(f"▶{SPELLED_OUT[:40]}")
    assert (await Axe().run(page)).response["violations"] == []


async def test_a_workers_state_is_written_out(live, page):
    await enter(page, live)
    await expect(page.locator(".worker .muted")).to_have_text(["ready · 0 open"] * 4)


async def start_router(processes, live, page):
    """Starts a router for `oss` as a process of its own, and opens its page."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    flags = [f"--model={model_folder('gpt-oss')}", f"--port={port}", f"--worker={live.oss.shims[0].address}"]
    router = processes.start("router", *flags, "--inspector", f"--admin-key={ADMIN_KEY}")
    await asyncio.to_thread(processes.wait_until_ready, url)
    await page.goto(f"{url}/inspector/#key={ADMIN_KEY}")
    await expect(page.locator(".ready")).to_have_count(2)
    return router


async def test_a_router_that_drains_says_so_and_its_live_answer_ends(live, page):
    step, go_on = held_at(5)
    live.oss.write(FROM_OSS, before_step=step)
    with Processes() as processes:
        router = await start_router(processes, live, page)
        await page.click("#send")
        await expect(page.locator(".live .content")).to_contain_text("From")
        router.terminate()
        await expect(page.locator("#outage")).to_contain_text("was told to shut down")
        await expect(page.locator("#status")).to_have_text("shutting down")
        go_on.set()
        await expect(page.locator("#answer h3")).to_have_text("Ended")
    live.oss.write(FROM_OSS)


async def test_a_frozen_or_stopped_router_is_plain_and_the_page_recovers_by_itself(live, page):
    status, outage, green = page.locator("#status"), page.locator("#outage"), page.locator(".ready")
    live.oss.write(FROM_OSS, before_step=held_at(5)[0])
    with Processes() as processes:
        router = await start_router(processes, live, page)

        router.send_signal(signal.SIGSTOP)
        await page.click("#send")
        await expect(outage).to_contain_text("It may be frozen")
        await expect(status).to_have_text("not answering")
        assert await green.count() == 0 and "unknown" in await texts(page, ".worker")
        await page.click("#stop")
        await expect(page.locator("#answer h3")).to_have_text("Stopped")
        router.send_signal(signal.SIGCONT)
        await expect(outage).to_be_empty()
        await expect(green).to_have_count(2)

        await page.click("#send")
        await expect(page.locator(".live .content")).to_contain_text("From")
        router.kill()
        await expect(outage).to_contain_text("It may have stopped")
        await expect(page.locator("#answer h3")).to_have_text("Cut off")
        assert await green.count() == 0
        await page.click("#send")
        await expect(page.locator("#notice")).to_have_text(
            "The router cannot be reached. It may have stopped."
        )
    live.oss.write(FROM_OSS)
