"""The review page, in the system's Chromium."""

from pathlib import Path

from playwright.sync_api import expect

from tests.support import labels_in

TOKEN, NEW = "a-secret-for-the-tests", "<b>Émile 雀"


def decided(folder, inbox):
    """The labels of the inbox's photographs in the gallery, by file number."""
    labels = labels_in(folder).items()
    return {int(Path(path).stem): label for path, label in labels if Path(path).parent == inbox}


def shows(page, number):
    """Wait until a photograph is on screen, and the page takes keys."""
    expect(page.locator("#query .name")).to_have_text(f"{number}.jpg")
    expect(page.locator("#query > img")).to_have_js_property("complete", True)
    expect(page.locator("#single")).to_be_visible()
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")


def press(page, key, then):
    page.keyboard.press(key)
    shows(page, then)


def type_label(page, key, text):
    page.keyboard.press(key)
    page.keyboard.type(text)
    page.keyboard.press("Enter")


def test_a_whole_review_by_keyboard_with_a_restart(new_page, reviewing, inbox, folder):
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in inbox.iterdir()}
    page = new_page()
    with reviewing(inbox, folder, TOKEN) as address:
        page.goto(f"{address}/#token={TOKEN}")
        shows(page, 0)
        assert TOKEN not in page.url
        expect(page.locator("#candidates .name")).to_have_text(["a", "b"])
        page.keyboard.press("z")
        page.keyboard.press("+")
        expect(page.locator(".panes img").first).to_have_css(
            "transform", "matrix(1.5, 0, 0, 1.5, 0, 0)"
        )
        press(page, "Escape", then=0)
        page.keyboard.press("r")
        expect(page.locator(".explanation .verdict")).to_be_visible()
        press(page, "Escape", then=0)
        press(page, "Enter", then=1)
        press(page, "2", then=2)  # a mistake
        assert decided(folder, inbox) == {0: "a", 1: "b"}
        press(page, "u", then=1)
        press(page, "s", then=2)
        press(page, "x", then=3)
        press(page, "2", then=4)  # another mistake
    page.keyboard.press("1")
    expect(page.get_by_role("status")).to_contain_text("cannot be reached")

    with reviewing(inbox, folder, f"{TOKEN}-2", int(address.rpartition(":")[2])):
        page.goto(f"{address}/#token={TOKEN}-2")
        expect(page.get_by_role("status")).to_be_empty()
        shows(page, 4)
        expect(page.locator("#progress")).to_have_text("3 of 8 done · 1 skipped")
        press(page, "u", then=3)  # which was decided before the restart
        type_label(page, "l", "B")
        shows(page, 4)
        page.keyboard.press("b")
        expect(page.locator(".canvas")).to_be_focused()
        page.keyboard.press("Shift+ArrowRight")
        press(page, "Enter", then=4)
        type_label(page, "l", "b")
        shows(page, 5)
        expect(page.locator(".headline")).to_have_text("No match")
        type_label(page, "n", NEW)
        shows(page, 6)
        expect(page.locator("#candidates .name").first).to_have_text(NEW)  # it counts at once
        press(page, "1", then=7)
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Review the 1 skipped").press("Enter")
        shows(page, 1)
        page.keyboard.press("1")
        expect(page.get_by_text("The inbox is done")).to_be_visible()
        expect(page.locator("#progress")).to_have_text("8 of 8 done")
    assert decided(folder, inbox) == {0: "a", 1: "a", 3: "b", 4: "b", 5: NEW, 6: NEW, 7: NEW}
    assert {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in inbox.iterdir()
    } == before


def test_a_whole_review_by_touch_at_390_px_with_a_restart(
    new_page, reviewing, inbox, folder, monkeypatch
):
    monkeypatch.setattr("pdml.gallery.review_piles.SURE", 0.5)  # the tiny model is never sure
    page = new_page(viewport={"width": 390, "height": 700}, has_touch=True, is_mobile=True)

    def tap(name):
        expect(page.locator("body")).to_have_attribute("aria-busy", "false")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        page.get_by_role("button", name=name, exact=True).tap()

    def name(text):
        page.locator("dialog input").fill(text)
        page.get_by_role("button", name="OK").tap()

    with reviewing(inbox, folder, TOKEN) as address:
        page.goto(f"{address}/#token={TOKEN}")
        shows(page, 0)
        for part in ("#query", "#match", ".confirm", "[value=x]", "#progress"):
            expect(page.locator(part).first).to_be_in_viewport(ratio=1)
        tap("Confirm a")
        shows(page, 1)
        expect(page.get_by_role("status")).to_be_in_viewport()
        tap("Sure ones")
        expect(page.locator(".pile h2")).to_have_text(["a", "b"])
        tap("2.jpg")
        tap("Confirm all that are ticked")
        expect(page.locator("#progress")).to_have_text("4 of 8 done")
    with reviewing(inbox, folder, TOKEN) as address:
        page.goto(f"{address}/#token={TOKEN}")
        shows(page, 2)
        tap("Reject")
        shows(page, 5)
        tap("No match")
        expect(page.locator(".pile")).to_have_count(1)
        tap("Name them")
        name("c")
        expect(page.locator("#progress")).to_have_text("8 of 8 done")
        tap("Labels")
        tap("Rename or merge c")
        name("b")
        expect(page.locator(".labels .name")).to_have_text(["a", "b"])
        tap("Undo")
        tap("Rename or merge c")
        name(NEW)
        expect(page.locator(".labels .name")).to_have_text([NEW, "a", "b"])
    assert decided(folder, inbox) == {0: "a", 1: "a", 3: "b", 4: "b", 5: NEW, 6: NEW, 7: NEW}


def test_two_tabs_lose_nothing(new_page, reviewing, inbox, folder):
    with reviewing(inbox, folder, TOKEN) as address:
        first, second = new_page(), new_page()
        for page in (first, second):
            page.goto(f"{address}/#token={TOKEN}")
            shows(page, 0)
        press(first, "1", then=1)
        press(second, "2", then=1)
        expect(second.get_by_role("status")).to_contain_text("labelled a")
        assert decided(folder, inbox) == {0: "a"}
        second.get_by_role("button", name="Use my choice").click()
        expect(second.get_by_role("status")).to_have_text("Labelled as b.")
        assert decided(folder, inbox) == {0: "b"}
