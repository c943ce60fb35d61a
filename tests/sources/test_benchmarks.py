"""Miniature benchmarks in the real layouts: two images of class 1 and one of class 2."""

import hashlib
import shutil
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from pdml.core.errors import PdmlError
from pdml.sources.benchmarks import BENCHMARKS, list_benchmark
from pdml.sources.download import Mirror

CARS = np.array(["Ram C/V", "Audi"], dtype=object)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        """Give the path's next answer, a body and the length claimed for it, or else 404."""
        answers = self.server.answers.get(self.path)
        if not answers:
            return self.send_error(404)
        body, length = answers.pop(0)
        self.send_response(200)
        self.send_header("Content-Length", str(length))
        self.end_headers()
        return self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def miniatures(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    small = {"train_classes": 1, "train_images": 2, "test_images": 1}
    for name, real in BENCHMARKS.items():
        monkeypatch.setitem(BENCHMARKS, name, replace(real, **small, mirrors=[Mirror("nowhere")]))


@pytest.fixture
def serve(monkeypatch):
    """Point `sop` at mirrors on a loopback server, each given as its list of answers."""
    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)

    def set_mirrors(*mirrors, md5=None):
        server.answers = {f"/{number}": answers for number, answers in enumerate(mirrors)}
        urls = [f"http://127.0.0.1:{server.server_port}{path}" for path in server.answers]
        BENCHMARKS["sop"] = replace(BENCHMARKS["sop"], mirrors=[Mirror(url, md5) for url in urls])

    yield set_mirrors
    server.shutdown()
    server.server_close()


def write(root, texts, images):
    for name, text in (texts | dict.fromkeys(images, "")).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def annotations(column, *rows):
    return np.array(list(rows), dtype=[(column, object), ("class", object)])


def cub(root):
    images = ["001.A/a.jpg", "001.A/b.jpg", "002.B/c.jpg"]
    texts = {
        "images.txt": "".join(f"{n} {image}\n" for n, image in enumerate(images, 1)),
        "image_class_labels.txt": "3 2\n1 1\n2 1\n",
        "classes.txt": "1 001.A\n2 002.B\n",
        "train_test_split.txt": "1 0\n2 1\n3 1\n",
    }
    write(root / "CUB_200_2011", texts, [f"images/{image}" for image in images])


def sop(root):
    header = "image_id class_id super_class_id path\n"
    texts = {
        "Ebay_train.txt": header + "1 1 1 mug_final/a.JPG\n2 1 1 mug_final/b.JPG\n",
        "Ebay_test.txt": header + "3 2 1 mug_final/c.JPG\n",
    }
    write(root / "Stanford_Online_Products", texts, [f"mug_final/{name}.JPG" for name in "abc"])


def cars_by_class(root):
    texts = {
        "names.csv": "Ram C/V\nAudi\n",
        "anno_train.csv": "a.jpg,0,0,9,9,1\nc.jpg,0,0,9,9,2\n",
        "anno_test.csv": "b.jpg,0,0,9,9,1\n",
    }
    images = ["train/Ram C-V/a.jpg", "train/Audi/c.jpg", "test/Ram C-V/b.jpg"]
    write(root, texts, [f"car_data/car_data/{image}" for image in images])


def cars_in_one_folder(root):
    images = [f"car_ims/{name}.jpg" for name in "abc"]
    write(root, {}, images)
    rows = annotations("relative_im_path", *zip(images, [1, 1, 2], strict=True))
    savemat(root / "cars_annos.mat", {"annotations": rows, "class_names": CARS})


def cars_with_devkit(root):
    images = ["cars_train/a.jpg", "cars_train/c.jpg", "cars_test/b.jpg"]
    write(root, {"devkit/README.txt": "", "cars_annos.mat": "not for this layout"}, images)
    savemat(root / "devkit/cars_meta.mat", {"class_names": CARS})
    train = annotations("fname", ("a.jpg", 1), ("c.jpg", 2))
    savemat(root / "devkit/cars_train_annos.mat", {"annotations": train})
    test = annotations("fname", ("b.jpg", 1), ("d.jpg", 2))
    savemat(root / "cars_test_annos_withlabels.mat", {"annotations": test})
    write(root, {}, ["cars_test/d.jpg"])
    BENCHMARKS["cars196"] = replace(BENCHMARKS["cars196"], test_images=2)


def zipped_sop():
    sop(Path("copy"))
    return Path(shutil.make_archive("sop", "zip", "copy")).read_bytes()


def whole(body):
    return body, len(body)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("name", "make", "labels"),
    [
        ("cub200", cub, ["001.A", "002.B"]),
        ("sop", sop, ["1", "2"]),
        ("cars196", cars_by_class, CARS),
        ("cars196", cars_in_one_folder, CARS),
        ("cars196", cars_with_devkit, CARS),
    ],
)
def test_every_layout_is_split_by_class_number(name, make, labels, packed):
    make(Path("copy"))
    path = Path(shutil.make_archive("copy", "gztar", "copy") if packed else "copy")
    listing = list_benchmark(name, path, Path("cache"))
    found = {Path(row.path).stem: (row.label, row.split) for row in listing.itertuples()}
    assert found["a"] == found["b"] == (labels[0], "train")
    assert found["c"] == (labels[1], "test")
    assert listing["path"].str.startswith("cache/" if packed else "copy/").all()


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("images/002.B/c.jpg", None, "1 of its images are missing"),
        ("image_class_labels.txt", None, "no image_class_labels.txt"),
        ("classes.txt", None, "no classes.txt"),
        ("classes.txt", "", "damaged"),
        ("images.txt", "1 001.A/a.jpg\n", "1 training and 0 test images, not 2 and 1"),
    ],
)
def test_a_short_copy_says_what_to_fetch(file, text, cause):
    cub(Path("copy"))
    path = Path("copy/CUB_200_2011", file)
    path.unlink()
    if text is not None:
        path.write_text(text)
    with pytest.raises(PdmlError, match=f"{cause}.*\nFetch nowhere and set dataset.path"):
        list_benchmark("cub200", Path("copy"), Path("cache"))


def test_cars_annos_is_never_used_for_cars_train():
    cars_in_one_folder(Path("copy"))
    Path("copy/car_ims").rename("copy/cars_train")
    with pytest.raises(PdmlError, match=r"no cars_meta\.mat"):
        list_benchmark("cars196", Path("copy"), Path("cache"))


def test_a_download_changes_mirror_retries_and_is_kept(serve):
    body = zipped_sop()
    serve([], [(body[:100], len(body)), whole(body)], md5=hashlib.md5(body).hexdigest())
    first = list_benchmark("sop", None, Path("cache"))
    assert first["split"].tolist() == ["train", "train", "test"]
    assert list_benchmark("sop", None, Path("cache")).equals(first)  # The server has no more.


@pytest.mark.parametrize(
    ("answer", "md5", "cause"),
    [
        (lambda body: [], None, "answered 404"),
        (lambda body: [whole(b"<!DOCTYPE html><p>Quota exceeded")], None, "a web page"),
        (lambda body: [whole(body)], "0" * 32, "MD5 sum"),
        (lambda body: [whole(body[:100])], None, "not a whole zip"),
        (lambda body: [(body[:100], len(body))], None, "connection failed"),
    ],
)
def test_a_failed_download_says_why_and_leaves_nothing(serve, answer, md5, cause):
    serve(answer(zipped_sop()) * 3, md5=md5)
    with pytest.raises(PdmlError, match=f"set dataset.path to it.\n  http.*{cause}"):
        list_benchmark("sop", None, Path("cache"))
    assert not list(Path("cache/benchmarks/sop").iterdir())
