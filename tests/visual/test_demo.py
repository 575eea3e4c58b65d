"""The staged Space, without wmaudit installed, shows the published screenshots in a real browser."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.demo.test_browser import CHROMIUM, choose, open_tab, space
from tests.visual.gallery import png


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_side_by_side_shows_screenshots(release, tmp_path):
    with space(release / "gallery-demo", tmp_path) as url, sync_playwright() as playwright:
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=offline).new_page()
        page.goto(url)
        open_tab(page, "Side by side")
        expect(page.locator(".episodes")).to_be_visible()
        choose(page, "Task", "4. ")
        expect(page.locator(".episodes")).to_have_attribute("data-task", "shop/1")
        expect(page.locator(".episodes .operation")).to_have_text(["Try click.", "Try stop."])
        expect(page.get_by_role("tab", name="Live rollout")).to_be_hidden()
        shown = []
        for image in page.locator("#side-by-side img").all():
            image.scroll_into_view_if_needed()
            shown.append(page.request.get(image.evaluate("image => image.decode().then(() => image.src)")).body())
        assert shown == [png("black"), png("white"), png("blue")]
        assert page.request.get(f"{url}screenshots/00000.parquet").status == 404
