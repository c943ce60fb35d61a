import shutil
import socket
import threading
from contextlib import ExitStack, contextmanager

import pytest
import uvicorn
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from pdml.gallery.loading import Follower
from pdml.gallery.review import Review
from pdml.server.app import make_app
from pdml.server.review import make_review_app
from pdml.server.service import Service


@contextmanager
def running(app, port=0):
    """A real server on loopback. Gives its address."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=2))
        thread = threading.Thread(target=server.run, args=[[listener]])
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def start():
    """Starts a server for an app, until the test ends."""
    with ExitStack() as stack:
        yield lambda app: stack.enter_context(running(app))


@pytest.fixture
def serve(start):
    """Starts `pdml serve`'s app for a gallery, and gives its address."""
    return lambda folder, token=None: start(make_app(Service(Follower(folder, "cpu")), token))


@pytest.fixture
def reviewing():
    """Runs `pdml review`'s app within a `with` block, and gives its address."""

    @contextmanager
    def reviewing(inbox, folder, token, port=0):
        with (
            Review(inbox, folder, device="cpu") as review,
            running(make_review_app(review, token), port) as address,
        ):
            yield address

    return reviewing


@pytest.fixture
def inbox(photos, birds, tmp_path):
    """Other shots of the gallery's `a` (0 to 2) and `b` (3, 4), and of a stranger (5 to 7)."""
    (folder := tmp_path / "inbox").mkdir()
    known = [*sorted(photos.glob("a/*"))[:3], *sorted(photos.glob("b/*"))[:2]]
    stranger = Image.effect_mandelbrot((128, 128), (-2, -1.5, 1, 1.5), 20).convert("RGB")
    for number, image in enumerate([*map(Image.open, known), *[stranger] * 3]):
        image.save(folder / f"{number}.jpg", quality=90 + number)
    return folder


@pytest.fixture
def outgrow(folder, birds, run):
    """Calibrates the gallery with many more birds in it, and then removes those."""

    def outgrow():
        birds[["path", "label"]][12:60].to_csv(table := folder.parent / "more.csv", index=False)
        run("index", table, "--out", folder)
        run("calibrate", "--gallery", folder)
        run("remove", table, "--gallery", folder)

    return outgrow


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def new_page(browser):
    """Opens a tab. A script error, or a request to anywhere but loopback, fails the test."""
    faults, contexts = [], []

    def new_page(**options):
        contexts.append(browser.new_context(**options))
        page, own = contexts[-1].new_page(), ("http://127.0.0.1:", "blob:", "data:")
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda log: "Content Security" in log.text and faults.append(log.text))
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        return page

    yield new_page
    for context in contexts:
        context.close()
    assert not faults
