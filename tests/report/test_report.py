"""The report, in headless Chromium."""

import shutil
import subprocess
import sys

import pytest

from parallel_synthesis.report.page import write_report
from parallel_synthesis.store.folder import RunFolder
from tests.support.run_folders import contents, make_row, write_paper_run, write_run

HOSTILE = '</script><img src=x onerror="window.owned=1"><a href="javascript:window.owned=1">x</a><!--<script>{{7*7}}'
LONG = "tide " * 3000 + "é the end"


@pytest.fixture(scope="module")
async def browser():
    from playwright.async_api import async_playwright

    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    async with async_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic", "--disable-gpu"]
        yield await playwright.chromium.launch(executable_path=program, args=offline)


@pytest.fixture
async def show(browser):
    page = await browser.new_page()
    page.set_default_timeout(10_000)
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(("file:", "blob:")) or faults.append(request.url))

    async def open_report(folder, other=None, fragment="", **options):
        path = write_report(RunFolder(folder), other and RunFolder(other), **options)
        await page.goto("about:blank")
        await page.goto(path.as_uri() + fragment)
        return page

    yield open_report
    await page.close()
    assert not faults


@pytest.fixture
def folder(tmp_path):
    rows = [
        make_row("t1", observations=[LONG], ttft_sec=3),
        make_row("t2", workers=("8", "8", "7"), level=2, question="Which lighthouse?", ttft_sec=10),
        make_row("t3", "8", ttft_sec=2),
        make_row("t4", "", ("1", "2", "3"), ["Error"], ok=False),
    ]
    return write_run(tmp_path / "run", rows, planned_samples=9)


async def listed(page):
    return await page.locator("#tasks a").all_inner_texts()


async def test_the_first_screen(show, folder):
    text = " ".join((await (await show(folder)).inner_text("body")).split())
    for said in (
        "Accuracy: 50.0% (2/4; 95% interval 15% to 85%)",
        "Level 2 100.0%",
        "Single worker 41.7% Majority vote 50.0% Synthesizer 50.0% Any worker right 75.0%",
        "Rescued: the majority was wrong 1 Lost: the majority was right 1",
        "Wrong answer 1 Tool errors 1",
        "unfinished: 4 of 9",
        "may not be republished",
    ):
        assert said in text


async def test_search_filters_and_sorting(show, folder):
    page = await show(folder)
    await page.get_by_role("button", name="TTFT").click()
    assert await listed(page) == ["t4", "t3", "t1", "t2"]
    await page.keyboard.press("/")
    await page.keyboard.type("LIGHTHOUSE")
    assert await listed(page) == ["t2"]
    await page.get_by_role("button", name="Lost").click()
    assert await listed(page) == ["t3"]


async def test_a_task_has_its_own_link_and_works_by_keyboard(show, folder):
    page = await show(folder, fragment="#task=t1")
    tops = [(await page.locator(".agent").nth(n).bounding_box())["y"] for n in range(4)]
    assert tops[0] == tops[1] == tops[2] < tops[3]
    assert await page.locator(".timeline .fill.warn").count() == 3
    await page.locator("summary").first.press("Enter")
    await page.get_by_text("é the end").wait_for()
    await page.keyboard.press("j")
    await page.locator(".asked", has_text="lighthouse").wait_for()
    await page.keyboard.press("Escape")
    await page.locator("#tasks a:focus", has_text="t2").wait_for()


async def test_light_and_dark(show, folder):
    page = await show(folder)
    background = "getComputedStyle(document.body).backgroundColor"
    light = await page.evaluate(background)
    await page.emulate_media(color_scheme="dark")
    assert await page.evaluate(background) != light
    await page.click("#theme")
    assert await page.evaluate(background) == light


async def test_model_and_web_text_is_inert(show, tmp_path):
    row = make_row(
        HOSTILE, HOSTILE, [HOSTILE], [HOSTILE], question=HOSTILE, gold=HOSTILE, files=[HOSTILE], error=HOSTILE
    )
    row.agents[0].name = row.agents[0].tool_calls[0].name = HOSTILE
    page = await show(write_run(tmp_path / "run", [row], model_name=HOSTILE), include_prompts=True)
    await page.click("#tasks a")
    assert await page.locator(".asked").inner_text() == HOSTILE
    assert await page.locator("img, a:not([href^='#'])").count() == 0
    assert await page.evaluate("window.owned") is None


async def test_a_second_run_beside_it(show, folder, tmp_path):
    page = await show(folder, write_run(tmp_path / "other", [make_row("t1"), make_row("t3")]))
    assert "within noise" in await page.inner_text(".verdict")
    await page.check("#flipped")
    assert await listed(page) == ["t3"]
    await page.click("#tasks a")
    await page.get_by_text("Run B", exact=True).wait_for()
    assert await page.locator(".agent").count() == 8


async def test_the_papers_run_and_an_empty_one(show, tmp_path):
    page = await show(write_paper_run(tmp_path / "paper"))
    await page.click("#tasks a")
    await page.locator("summary").first.click()
    await page.get_by_text("It sails to Tessel.").wait_for()
    assert "0 of 0 tasks" in await (await show(write_run(tmp_path / "empty", []))).inner_text("#count")


@pytest.mark.parametrize("flags", [[], ["--include_prompts"]])
def test_the_command_adds_one_file_with_prompts_only_if_asked(folder, flags):
    with (folder / "preds.jsonl").open("a") as file:
        file.write('{"task_id": "torn')
    before = contents(folder)
    command = [sys.executable, "-m", "parallel_synthesis.toolcall.analyze_logs", "--run_dir", folder, *flags]
    subprocess.run(command, check=True)
    after = contents(folder)
    page = after.pop("toolcall_analysis.html")
    assert after == before
    assert (b"SYSTEM PROMPT" in page, b"TASK PROMPT" in page) == (bool(flags), bool(flags))
