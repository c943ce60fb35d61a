"""The server under load, and the review page in Chromium.

    python -m benchmarks.server {one_client,clients,under_change,review} --model DIR --images DIR

`clients` also takes `--other CHECKOUT`, whose server it compares with this one's.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count, cycle
from pathlib import Path

import httpx
from playwright.sync_api import sync_playwright

import pdml
from benchmarks.gallery import add_generated
from benchmarks.measure import median_seconds, seconds
from pdml.gallery.index import index
from pdml.sources.walk import find_images

CLIENTS, ROUNDS, SECONDS = 8, 3, 15.0
SMALL, LARGE, INBOX = 10_000, 100_000, 5_000
_HERE = Path(__file__).parents[1]
_PDML = [sys.executable, "-c", "import pdml.cli; pdml.cli.main()"]
_SHOWS = """(name) => {
  const image = document.querySelector("#single:not([hidden]) #query > img");
  return image?.alt === name && image.naturalWidth > 0 && document.body.ariaBusy === "false";
}"""


def one_client(model_folder: Path, images: Path) -> str:
    """A search over HTTP at 10,000 items, beside embedding its image."""
    model, uploads = pdml.load(model_folder, "cpu"), _uploads(images)[:20]
    with _gallery(model_folder, images, SMALL) as folder, _started("serve", folder) as address:
        client = httpx.Client(base_url=address, trust_env=False, timeout=60)

        def post(path: str, **files: bytes) -> None:
            client.post(path, files=files).raise_for_status()

        own, bare, why = median_seconds(
            lambda: [post("/search", image=upload) for upload in uploads],
            lambda: [model.embed(upload) for upload in uploads],
            lambda: post("/explain?html=true", a=uploads[0], b=uploads[1]),
            repeats=5,
        )
    own, bare = own / len(uploads) * 1e3, bare / len(uploads) * 1e3
    return f"{own:.0f} ms against {bare:.0f} ms, {own / bare:.2f} times; /explain {why:.2f} s"


def clients(model_folder: Path, images: Path, other: Path | None = None) -> str:
    """Searches a second with 8 clients. Each checkout indexes the images and serves them itself."""
    with ExitStack() as stack:
        addresses = []
        for checkout in filter(None, [_HERE, other]):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()), "gallery")
            words = ["index", images.resolve(), "--out", folder, "--model", model_folder.resolve()]
            subprocess.run([*_PDML, *words], capture_output=True, check=True, **_within(checkout))
            addresses.append(stack.enter_context(_started("serve", folder, checkout=checkout)))
        rounds = [[_load(each, _uploads(images)) for each in addresses] for _ in range(ROUNDS)]
    (rate, wait), *others = (
        map(statistics.median, zip(*each, strict=True)) for each in zip(*rounds, strict=True)
    )
    text = f"{rate:.1f} searches a second, and a thumbnail meanwhile takes {wait * 1e3:.0f} ms"
    for old, slow in others:
        text += f"; the other {old:.1f} and {slow * 1e3:.0f} ms; {rate / old:.2f} times"
    return text


def under_change(model_folder: Path, images: Path) -> str:
    """Searches a second at 100,000 items, with and without one image being indexed every 3 s."""
    uploads, model, numbers = _uploads(images), pdml.load(model_folder, "cpu"), count()
    with _gallery(model_folder, images, LARGE) as folder, _started("serve", folder) as address:

        def keep_indexing() -> None:
            for _ in range(max(1, round(SECONDS / 3))):
                new = _distinct_copy(uploads[0], folder.parent / "new", next(numbers))
                time.sleep(max(0, 3 - seconds(lambda: index(new, folder, model))))  # noqa: B023

        still, changing = [], []
        for _ in range(ROUNDS):
            still.append(_load(address, uploads)[0])
            with ThreadPoolExecutor(1) as pool:
                writer = pool.submit(keep_indexing)
                changing.append(_load(address, uploads)[0])
                writer.result()
    before, after = statistics.median(still), statistics.median(changing)
    return f"{after:.1f} searches a second against {before:.1f}, {after / before:.2f} times"


def review(model_folder: Path, images: Path) -> str:
    """From a key to the next photograph on screen, at 10,000 items, while the inbox is embedded."""
    with _gallery(model_folder, images, SMALL) as folder, sync_playwright() as playwright:
        for number, data in zip(range(INBOX), cycle(_uploads(images))):
            _distinct_copy(data, folder.parent / "inbox", number)
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start, waits = time.perf_counter(), []
        with _started("review", folder, folder.parent / "inbox") as address:
            page.goto(address)
            page.wait_for_function(_SHOWS, arg="00000.jpg")
            opened, progress = time.perf_counter() - start, page.inner_text("#progress")
            for number in range(1, min(INBOX, 41)):
                time.sleep(1)  # a quick reviewer's look
                start = time.perf_counter()
                page.keyboard.press("1")
                page.wait_for_function(_SHOWS, arg=f"{number:05}.jpg")
                waits.append((time.perf_counter() - start) * 1e3)
    return (
        f"the first photograph shows {opened:.1f} s after the command starts ({progress}); a "
        f"decision takes {statistics.median(waits):.0f} ms, and at most {max(waits):.0f} ms"
    )


def _load(address: str, uploads: list[bytes]) -> tuple[float, float]:
    """Searches a second from `CLIENTS` at once, and the median wait for a thumbnail meanwhile."""
    with httpx.Client(base_url=address, trust_env=False, timeout=120) as client:

        def search(upload: bytes) -> httpx.Response:
            return client.post("/search?ids=true", files={"image": upload}).raise_for_status()

        def keep_searching(first: int) -> int:
            for done, upload in enumerate(cycle(uploads[first::CLIENTS])):
                if time.perf_counter() > start + SECONDS:
                    return done
                search(upload)
            raise ValueError(f"this needs at least {CLIENTS} images")

        thumbnail, waits = f"/images/{search(uploads[0]).json()['matches'][0]['id']}", []
        start = time.perf_counter()
        with ThreadPoolExecutor(CLIENTS) as pool:
            counts = pool.map(keep_searching, range(CLIENTS))
            while time.perf_counter() < start + SECONDS:
                time.sleep(1)
                waits.append(seconds(lambda: client.get(thumbnail).raise_for_status()))
            return sum(counts) / (time.perf_counter() - start), statistics.median(waits)


def _uploads(images: Path) -> list[bytes]:
    """A byte is added to each file, so that no server takes it for one of its gallery's own."""
    return [path.read_bytes() + b"\0" for path in find_images(images)[:200]]


def _distinct_copy(data: bytes, folder: Path, number: int) -> Path:
    folder.mkdir(exist_ok=True)
    (path := folder / f"{number:05}.jpg").write_bytes(data + b"%d" % number)
    return path


@contextmanager
def _gallery(model_folder: Path, images: Path, size: int) -> Iterator[Path]:
    """A gallery of the real images, and `size` generated items."""
    with tempfile.TemporaryDirectory() as name:
        model, folder = pdml.load(model_folder, "cpu"), Path(name, "gallery")
        index(images, folder, model)
        add_generated(model, images, folder, size)
        yield folder


@contextmanager
def _started(command: str, folder: Path, *words: Path, checkout: Path = _HERE) -> Iterator[str]:
    """Run a checkout's `pdml serve` or `pdml review`, and give the address that it prints."""
    line = [*_PDML, command, *words, "--gallery", folder, "--port", "0", "--device", "cpu"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, **_within(checkout)) as server:
        try:
            yield (
                next(each for each in server.stderr if each.startswith("Open"))
                .split()[1]
                .rstrip(",")
            )
        finally:
            server.terminate()


def _within(checkout: Path) -> dict:
    return {"cwd": checkout, "env": os.environ | {"PYTHONPATH": str(checkout.resolve())}}


if __name__ == "__main__":
    runs = {run.__name__: run for run in (one_client, clients, under_change, review)}
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=runs)
    parser.add_argument("--model", type=Path, default=Path("data/model"))
    parser.add_argument("--images", type=Path, required=True, help="a few hundred, labelled")
    parser.add_argument("--other", type=Path, help="for `clients`: another checkout of pdml")
    options = parser.parse_args()
    print(runs[options.name](options.model, options.images, *filter(None, [options.other])))
