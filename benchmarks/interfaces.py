"""What users wait for: the commands, and the calls from Python."""

import io
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timm
import torch
from PIL import Image

import pdml
from benchmarks.measure import median_seconds, seconds
from pdml.images.loading import as_floats
from pdml.images.reading import read_image
from pdml.sources.custom import list_images
from pdml.sources.walk import find_images

_PDML = "import pdml.cli; pdml.cli.main()"
_BARE = "import sys, timm, safetensors.torch; safetensors.torch.load_file(sys.argv[1])"
_TIMM = """
import sys, pandas, PIL.Image, timm, torch
from torchvision.transforms import v2
table, name, size = sys.argv[1], sys.argv[2], int(sys.argv[3])
fixed = {"img_size": size} if timm.get_pretrained_cfg(name).fixed_input_size else {}
net = timm.create_model(name, num_classes=0, **fixed).eval()
prepare = v2.Compose([v2.Resize((size, size)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
paths = list(pandas.read_csv(table)["path"])
def read(paths):
    return torch.stack([prepare(PIL.Image.open(path).convert("RGB")) for path in paths])
with torch.no_grad():
    batches = torch.utils.data.DataLoader(paths, 32, collate_fn=read)
    torch.save(torch.cat([net(batch) for batch in batches]), "vectors.pt")
"""


def commands(model: Path, images: Path) -> str:
    """Each command from a cold start, with a gallery of 250 images and 250 other queries."""
    model, rows = model.resolve(), list_images(images.resolve())[0][["path", "label"]]
    rows = rows.groupby("label").head(10)[:500]
    with TemporaryDirectory() as name:
        for start, table in enumerate(["stock.csv", "queries.csv"]):
            rows[start::2].to_csv(Path(name, table), index=False)
        a, b = rows["path"][:2]

        def run(*words: object, code: str = _PDML, check: bool = True) -> None:
            _python(code, *words, cwd=name, check=check)

        gallery = "--gallery", "gallery"
        once = {
            "index 250": ("index", "stock.csv", "--out", "gallery", "--model", model),
            "index again": ("index", "stock.csv", "--out", "gallery"),
            "search 250": ("search", "queries.csv", *gallery),
            "evaluate 250": ("evaluate", "queries.csv", *gallery),
            "calibrate 250": ("calibrate", "queries.csv", *gallery, "--precision", 0.9),
            "explain": ("explain", a, b, "--model", model),
            "export gallery": ("export", *gallery, "--out", "rows.parquet"),
            "export model": ("export", "--model", model, "--out", "model.onnx"),
            "remove": ("remove", a, *gallery),
        }
        times = {title: seconds(partial(run, *words)) for title, words in once.items()}
        search, bare, wrong, usage = median_seconds(
            lambda: run("search", b, *gallery),
            lambda: run(model / "weights.safetensors", code=_BARE),
            lambda: run("search", b, "--gallery", "nowhere", check=False),
            lambda: run("--help"),
            repeats=3,
        )
    return (
        f"search {search:.1f} s against {bare:.1f} s for the imports and weights, "
        f"{search / bare:.2f} times; a wrong path {wrong:.2f} s against {usage:.2f} s for --help; "
        + "; ".join(f"{title} {time:.1f} s" for title, time in times.items())
    )


def embedding(folder: Path, images: Path) -> str:
    """32 images, beside plain timm in float32.

    On a CPU, timm loses time on a large batch to fresh memory, so it is also given small ones.
    """
    model, paths = pdml.load(folder, "cpu"), find_images(images)[:32]
    pixels, network = model.pixels(paths, None), model.network
    fixed = {"img_size": network.preprocessing.size} if network.backbone.vit else {}
    plain = timm.create_model(network.architecture.backbone, num_classes=0, **fixed).eval()

    @torch.no_grad()
    def with_timm(batch_size: int) -> list[torch.Tensor]:
        return [plain(batch) for batch in as_floats(pixels.read()).split(batch_size)]

    own, whole, small = median_seconds(
        lambda: model.embed(paths), lambda: with_timm(32), lambda: with_timm(4), repeats=7
    )
    return (
        f"{own / len(paths) * 1e3:.0f} ms an image, {whole / own:.2f} times as fast as timm in one "
        f"batch, and {small / own:.2f} times as fast as in batches of four"
    )


def large_files(folder: Path, images: Path) -> str:
    """32 images, enlarged with noise to 12 megapixels, beside the same at 500 px."""
    model, large, small = pdml.load(folder, "cpu"), [], []
    grain = np.random.default_rng(0).normal(0, 4, (3000, 4000, 1)).astype(np.float32)
    for path in find_images(images)[:32]:
        pixels = np.asarray(read_image(path).resize((4000, 3000))) + grain
        image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        for files, each in [(large, image), (small, image.reduce(8))]:
            each.save(file := io.BytesIO(), "JPEG", quality=90)
            files.append(file.getvalue())
    slow, quick = median_seconds(lambda: model.embed(large), lambda: model.embed(small), repeats=3)
    return f"{slow / len(large) * 1e3:.0f} ms an image, {slow / quick:.2f} times as long"


def explaining(folder: Path, images: Path) -> str:
    """An explanation, beside embedding its two images."""
    model, pair = pdml.load(folder, "cpu"), find_images(images)[:2]
    why, bare = median_seconds(lambda: model.explain(*pair), lambda: model.embed(pair), repeats=7)
    return f"{why * 1e3:.0f} ms, {why / bare:.1f} times as long"


def querying(folder: Path, images: Path) -> str:
    """`gallery.query` on a photograph, in a gallery of 300 others, beside embedding it."""
    model, rows = pdml.load(folder, "cpu"), list_images(images.resolve())[0][["path", "label"]]
    with TemporaryDirectory() as name:
        rows[10:310].to_csv(table := Path(name, "a.csv"), index=False)
        pdml.index(table, Path(name, "gallery"), model)
        gallery, queries = pdml.load_gallery(Path(name, "gallery"), "cpu"), rows["path"][:10]
        own, bare = median_seconds(
            lambda: [gallery.query(path) for path in queries],
            lambda: [model.embed(path) for path in queries],
            repeats=3,
        )
    return f"{own / len(queries) * 1e3:.0f} ms, {own / bare:.2f} times as long"


def indexing(folder: Path, images: Path) -> str:
    """`pdml index` beside a script that embeds with timm in float32. Both start cold."""
    network, rows = pdml.load(folder, "cpu").network, list_images(images.resolve())[0]
    backbone, parts = (network.architecture.backbone, network.preprocessing.size), []
    for count in (100, 1000):
        with TemporaryDirectory() as name:
            (chosen := rows[["path", "label"]][:count]).to_csv(Path(name, "a.csv"), index=False)
            words = "index", "a.csv", "--out", "gallery", "--model", folder.resolve()
            own = seconds(partial(_python, _PDML, *words, cwd=name))
            peer = seconds(partial(_python, _TIMM, "a.csv", *backbone, cwd=name))
        parts.append(f"{len(chosen)} images in {own:.1f} s, {peer / own:.2f} times as fast")
    return "; ".join(parts)


def _python(code: str, *words: object, cwd: str, check: bool = True) -> None:
    command = [sys.executable, "-c", code, *map(str, words)]
    subprocess.run(command, cwd=cwd, capture_output=True, check=check)
