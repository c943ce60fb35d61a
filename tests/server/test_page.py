"""The page, in the system's Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from pdml.gallery.index import index

CHROMIUM = shutil.which("chromium")
LABEL, TOKEN = "<img src=x onerror=alert(1)>", "a-secret-for-the-tests"


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
def test_from_a_photograph_to_an_explanation(serve, photos, model, tmp_path):
    query = shutil.copy(photos / "a/000.jpg", tmp_path)
    (photos / "a").rename(photos / LABEL)
    index(photos, tmp_path / "gallery", model)
    (tmp_path / "broken.jpg").write_text("broken")
    address, requests, errors = serve(tmp_path / "gallery", TOKEN), [], []
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address)
        page.set_input_files("#file", query)
        page.get_by_label("token").fill(TOKEN)
        page.keyboard.press("Enter")

        expect(page.locator("#verdict")).to_have_text(LABEL)
        expect(page.locator(".label .name")).to_have_text([LABEL, "b", "Not in the gallery"])
        expect(page.locator(".match")).to_have_count(6)
        expect(page.locator(".match img").last).to_have_js_property("naturalWidth", 128)
        page.locator(".match").nth(1).click()
        expect(page.get_by_alt_text("true matches in validation")).to_be_visible()
        assert page.locator("img[src=x]").count() == 0

        page.screenshot(path=tmp_path / "stranger.png")
        page.set_input_files("#file", tmp_path / "stranger.png")
        expect(page.locator("#verdict")).to_have_text("No match")
        page.set_input_files("#file", tmp_path / "broken.jpg")
        expect(page.get_by_role("status")).to_contain_text("not an image")
        expect(page.locator("#answer")).to_be_hidden()
    assert not errors
    assert all(url.startswith((address, "blob:", "data:")) for url in requests)
