"""The search page, in the system's Chromium."""

import pytest
from PIL import Image
from playwright.sync_api import expect

from pdml.gallery.index import index
from pdml.gallery.loading import Follower
from pdml.server.app import make_app
from pdml.server.service import Service

LABEL, TOKEN = "<img src=x onerror=alert(1)>雀", "a-secret-for-the-tests"
PHONE = {"viewport": {"width": 390, "height": 700}, "has_touch": True}


def under_a_sub_path(app):
    """What a proxy does that serves the app at /pdml/, and nothing else."""

    async def proxied(scope, receive, send):
        if scope["type"] == "http":
            path = scope["path"]
            scope["path"] = path.removeprefix("/pdml") if path.startswith("/pdml/") else "/static/x"
        await app(scope, receive, send)

    return proxied


def test_from_a_token_to_an_explanation_behind_a_proxy(
    new_page, start, photos, inbox, model, tmp_path
):
    (photos / "a").rename(photos / LABEL)
    index(photos, tmp_path / "gallery", model)
    app = make_app(Service(Follower(tmp_path / "gallery", "cpu")), TOKEN)
    page = new_page(**PHONE)
    page.goto(f"{start(under_a_sub_path(app))}/pdml/")
    page.get_by_label("token").fill("wrong")  # it is asked for before any search
    page.keyboard.press("Enter")
    expect(page.get_by_text("That token is wrong")).to_be_visible()
    page.get_by_label("token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#size")).to_contain_text("12 images, 2 labels")
    page.reload()
    expect(page.locator("#size")).to_contain_text("12 images, 2 labels")

    page.set_input_files("#file", [inbox / "0.jpg", inbox / "1.jpg"])
    expect(page.locator(".headline")).to_have_text(LABEL)
    expect(page.locator(".headline")).to_be_in_viewport()
    expect(page.locator("#note")).to_contain_text("One answer from 2 photographs")
    expect(page.locator(".label .name")).to_have_text([LABEL, "b", "Not in the gallery"])
    expect(page.locator(".match img").nth(5)).to_have_js_property("naturalWidth", 128)
    page.locator(".match").nth(2).tap()
    expect(page.locator(".explanation .verdict")).to_be_in_viewport()
    expect(page.locator(".explanation .captions")).to_contain_text(LABEL)
    assert page.locator(".explanation .marks text").first.bounding_box()["height"] >= 12
    assert page.locator("img[src=x]").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 390

    page.get_by_role("link", name="API").click()
    page.set_extra_http_headers({"Authorization": f"Bearer {TOKEN}"})
    page.get_by_text("/search", exact=True).click()
    page.get_by_role("button", name="Try it out").click()
    page.set_input_files("input[type=file]", inbox / "0.jpg")
    with page.expect_response("**/pdml/search?*") as response:
        page.get_by_role("button", name="Execute").click()
    assert response.value.ok, response.value.text()


@pytest.mark.parametrize("suffix", ["heic", "tiff"])
def test_a_box_finds_one_object_in_a_file_that_the_browser_cannot_show(
    new_page, serve, folder, inbox, suffix
):
    both = Image.new("RGB", (2560, 1280))  # larger than its preview
    for x, name in [(0, "0.jpg"), (1280, "3.jpg")]:
        both.paste(Image.open(inbox / name).resize((1280, 1280)), (x, 0))
    both.save(inbox / f"both.{suffix}", enc_params={"preset": "ultrafast"})
    page = new_page()
    page.goto(serve(folder))
    page.set_input_files("#file", inbox / f"both.{suffix}")
    expect(page.locator("#query img")).to_have_js_property("naturalWidth", 1200)
    for label, (start, end) in {"a": (0.5, 0), "b": (0.5, 1)}.items():
        page.get_by_role("button", name="Draw a box").click()
        expect(page.locator(".canvas img")).to_have_js_property("naturalWidth", 1200)
        x, y, width, height = page.locator(".canvas").bounding_box().values()
        page.mouse.move(x + start * width, y + 1)
        page.mouse.down()
        page.mouse.move(x + end * width, y + height)
        page.mouse.up()
        page.get_by_role("button", name="Search with the box").click()
        expect(page.locator(".headline")).to_have_text(label)


def test_no_match_warnings_and_errors_are_plain_and_on_screen(
    new_page, serve, folder, inbox, outgrow
):
    outgrow()
    page = new_page(**PHONE)
    page.goto(serve(folder))
    expect(page.locator("#warnings")).to_contain_text("pdml calibrate")
    page.set_input_files("#file", inbox / "5.jpg")
    expect(page.locator("#verdict")).to_contain_text("No matchbecause it is more likely missing")
    (inbox / "broken.jpg").write_text("broken")
    page.set_input_files("#file", inbox / "broken.jpg")
    expect(page.get_by_role("status")).to_contain_text("not an image")
    expect(page.get_by_role("status")).to_be_in_viewport()
    expect(page.locator("#answer")).to_be_hidden()
    page.context.set_offline(True)
    page.set_input_files("#file", inbox / "0.jpg")
    expect(page.get_by_role("status")).to_contain_text("cannot be reached")
