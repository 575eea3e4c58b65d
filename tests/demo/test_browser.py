"""The staged Space, started without wmaudit installed, in a real browser with two visitors at once."""

import json
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.released import WITHOUT_WMAUDIT, isolated, tiny_release
from wmaudit import load_env
from wmaudit.records import Step
from wmaudit.store.files import appending
from wmaudit.store.run import Run

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
MARKUP = "<img src=x onerror=window.ran=1> ${window.ran=1} {{7*7}} **b**"
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    """The tiny base wins nothing, so one of coin's episodes is replaced by a win with markup, a failure and a loop."""
    folder = shutil.copytree(tiny_release(tmp_path_factory.getbasetemp()), tmp_path_factory.mktemp("demo") / "wmaudit")
    run = Run(folder / "alfworld-generated-episodes")
    (arm,) = (arm for arm in run.manifest.arms if arm.label == "coin-s0")
    episode = next(e for e in run.episodes(arm, "nolist") if (e.task_id, e.sample) == (run.manifest.tasks[3], 1))
    reply = f"<think>I think {MARKUP}</think><action>fly</action>"
    refused = Step(reply=reply, action="fly", observation="Nothing happens.", failed=True)
    steps = [refused, refused, Step(action="look", observation=MARKUP)]
    won = episode.model_validate(
        episode.model_dump() | {"success": True, "done_reason": "won", "turns": 3, "steps": steps}
    )
    with appending(run.episode_log(arm, "nolist")) as append:
        append(won)
    return run


@contextmanager
def space(folder, home):
    options = {"cwd": folder, "env": isolated(home), "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*WITHOUT_WMAUDIT, "app.py"], **options) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def visitors(staged, tmp_path_factory):
    folder = staged.path.with_name("alfworld-generated-demo")
    with space(folder, tmp_path_factory.mktemp("home")) as url, sync_playwright() as playwright:
        assert url.startswith("http://127.0.0.1:")
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=offline)
        pages, requested, errors = [], [], []
        for _ in range(2):
            pages.append(page := browser.new_context(viewport={"width": 1400, "height": 900}).new_page())
            page.set_default_timeout(120_000)
            page.on("request", lambda request: requested.append(request.url))
            page.on("pageerror", lambda error: errors.append(error))
            page.goto(url)
        yield pages
        assert not errors
        assert not [address for address in requested if not address.startswith((url, "data:", "blob:"))]
        assert not any(page.evaluate("window.ran") for page in pages)


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()


def choose(page, menu, option):
    page.get_by_label(menu, exact=True).click()
    page.get_by_role("option", name=option).first.click()


def test_verdicts_are_the_reports(visitors, staged):
    report = json.loads((staged.path / "report" / "report.json").read_text())
    page = visitors[0]
    expect(page.locator("#verdicts h2")).to_have_text(report["answer"][0])
    contrasts = report["accuracy"]["contrasts"] + report["results"]["nolist"]["contrasts"]
    expect(page.locator(".forest .tag")).to_have_text(
        ["withheld" if c["withheld"] else c["verdict"] for c in contrasts]
    )
    expect(page.locator(".forest b")).to_have_text([f"{100 * c['difference']:+.1f}" for c in contrasts])
    assert page.locator("#verdicts img").evaluate("image => image.decode().then(() => image.naturalWidth)") > 0
    open_tab(page, "Full report")
    expect(page.frame_locator("#report iframe").locator("h1")).to_have_text("Placebo audit on alfworld-generated")


def test_side_by_side(visitors, staged):
    (ann, bob), tasks = visitors, staged.manifest.tasks
    for page in visitors:
        open_tab(page, "Side by side")
        expect(page.locator(".episodes h3")).to_contain_text(["base", "sft-gt-s0", "coin-s0"])
    choose(ann, "Solved by", "coin")
    choose(ann, "and not by", "base")
    expect(ann.locator(".episodes")).to_have_attribute("data-task", tasks[3])
    coin = ann.locator(".episodes td:last-child")
    expect(coin.locator(".tag")).to_have_text(["failed", "failed", "loop", "wins"])
    expect(coin.locator(".thought").first).to_have_text(f"I think {MARKUP}")
    expect(coin.locator(".observation").last).to_have_text(MARKUP)

    bob.get_by_role("button", name="Next").click()
    expect(bob.locator(".episodes")).to_have_attribute("data-task", tasks[1])
    choose(bob, "Task", "6. ")
    expect(bob.locator(".episodes")).to_have_attribute("data-task", tasks[5])
    choose(ann, "Training seed", "1")
    expect(ann.locator("#side-by-side .notice")).to_have_text("No task matches these filters.")


def test_live_rollouts_queue_and_stream(visitors, staged):
    for page, label, task in zip(visitors, ["coin-s1", "base"], ["2. ", "3. "], strict=True):
        open_tab(page, "Live rollout")
        choose(page, "Checkpoint", label)
        choose(page, "Task to roll out", task)
    for page in visitors:
        page.get_by_role("button", name="Roll out").click()
    expect(visitors[0].locator("#rollout .status")).to_contain_text("so far")
    for page, label, task in zip(visitors, ["coin-s1", "base"], staged.manifest.tasks[1:3], strict=True):
        expect(page.locator("#rollout .status")).to_have_text(f"{label} stopped after 5 steps")
        expect(page.locator("#rollout .opening .eyebrow")).to_have_text(task)
        expect(page.locator("#rollout .step")).to_have_count(5)


def test_two_players_share_nothing(visitors, staged):
    ann, bob = visitors
    with load_env("alfworld", generated_test_games=6).start(staged.manifest.tasks[0]) as game:
        walk = next(action for action in game.state.actions if action.startswith("go to"))
        unmoved, arrived, moved = (game.step(action).observation for action in ("look", walk, "look"))
    assert moved != unmoved
    for page in visitors:
        open_tab(page, "Play yourself")
        page.get_by_role("button", name="New game").click()
        expect(page.locator("#play .opening")).to_be_visible()

    def send(page, command, turns):
        page.get_by_label("Your command").fill(command)
        page.get_by_role("button", name="Send").click()
        expect(page.locator("#play .turn")).to_have_count(turns)

    choose(ann, "or an admissible one", walk)
    expect(ann.locator("#play .turn")).to_have_count(1)
    send(bob, MARKUP, 1)
    send(ann, "look", 2)
    send(bob, "look", 2)
    happened = "#play .step:not(.guess) .observation"
    expect(ann.locator(happened)).to_have_text([moved, arrived])
    expect(bob.locator(happened)).to_have_text([unmoved, "Nothing happens."])
    expect(bob.locator("#play .command .text")).to_have_text(["look", MARKUP])
    expect(ann.locator("#play .turn").first.locator(".name")).to_have_text(["base", "sft-gt-s0", "coin-s0"])
