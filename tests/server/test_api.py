import io
import json
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from PIL import Image

import pdml
from pdml.gallery.gallery import Gallery
from pdml.gallery.loading import Follower
from pdml.server import guard
from pdml.server.app import make_app
from pdml.server.images import MAX_UPLOAD
from pdml.server.service import Service
from tests.support import ROOT

TOKEN = "a-secret-for-the-tests"


@pytest.fixture
def client(serve, folder):
    with httpx.Client(base_url=serve(folder), trust_env=False, timeout=60) as client:
        yield client


def search(client, *paths, query="", **fields):
    files = [("image", (str(path), path.read_bytes())) for path in paths]
    return client.post(f"/search?{query}", files=files, data=fields)


def explain(client, a, b, query=""):
    files = {"a": a.read_bytes(), "b": b.read_bytes()}
    return client.post(f"/explain?{query}", files=files).json()


def nearest_id(client, path):
    return search(client, path, query="ids=true").json()["matches"][0]["id"]


def assert_alike(answer, expected):
    """As far as two batches of different sizes must agree."""
    assert answer["label"] == expected["label"]
    assert answer["unknown"] == pytest.approx(expected["unknown"], abs=0.02)
    found, wanted = ([m["distance"] for m in each["matches"]] for each in (answer, expected))
    assert found == pytest.approx(wanted, abs=0.01)


def test_the_server_answers_as_the_command_and_the_model_do(
    client, photos, inbox, folder, run, model
):
    a, b = inbox / "0.jpg", photos / "b/000.jpg"
    for path in (a, b):  # the second is in the gallery, and must not find itself
        printed = run("search", path, "--gallery", folder, "--json")
        assert [search(client, path).json()] == json.loads(printed)
    why, expected = explain(client, a, b), model.explain(a, b)
    assert (why["distance"], why["summary"]) == (pytest.approx(expected.distance), expected.summary)
    assert [tuple(part["b"]) for part in why["parts"]] == [part.b for part in expected.parts]
    by_id = {"match": nearest_id(client, inbox / "3.jpg")}
    assert client.post("/explain", files={"a": a.read_bytes()}, data=by_id).json() == why
    drawn = explain(client, a, b, "figure=true&html=true")
    assert drawn["figure"].startswith("data:image/png;base64,iVBOR") and "<svg" in drawn["html"]
    assert set(client.get("/openapi.json").json()["paths"]) >= {"/search", "/explain", "/health"}


def test_several_photographs_and_boxes_give_one_answer(client, inbox, folder):
    paths, boxes = [inbox / "0.jpg", inbox / "1.jpg"], [None, (10, 20, 100, 120)]
    [expected] = pdml.load_gallery(folder, "cpu").query(paths, boxes=boxes, sequences="xx")
    answer = search(client, *paths, query="ids=true", box=["", "10,20,100,120"]).json()
    assert_alike(answer, expected.as_json())
    assert answer["queries"] == list(map(str, paths))
    for label in answer["labels"]:
        assert label["match"]["label"] == label["label"]
        assert client.get(f"/images/{label['match']['id']}").status_code == 200


def test_searches_that_wait_are_one_batch_and_hold_up_no_thumbnail(
    start, folder, inbox, monkeypatch
):
    service, sizes, busy, go = (
        Service(Follower(folder, "cpu")),
        [],
        *[threading.Event() for _ in "ab"],
    )
    client = httpx.Client(base_url=start(make_app(service)), trust_env=False, timeout=60)
    (inbox / "broken.jpg").write_text("broken")
    requests = [([inbox / f"{n}.jpg"], f"k={n + 1}") for n in range(5)]
    requests += [
        ([inbox / "5.jpg", inbox / "6.jpg"], ""),
        ([inbox / "0.jpg", inbox / "broken.jpg"], ""),
    ]

    def send(request):
        return search(client, *request[0], query=request[1])

    alone, known, query = (
        list(map(send, requests)),
        nearest_id(client, inbox / "0.jpg"),
        Gallery.query,
    )

    def held_query(self, images, *args, **options):
        sizes.append(len(images))
        busy.set()
        go.wait(60)
        return query(self, images, *args, **options)

    monkeypatch.setattr(Gallery, "query", held_query)
    with ThreadPoolExecutor(8) as pool:
        pool.submit(send, requests[0])
        assert busy.wait(60)
        together = pool.map(send, requests)
        assert client.get(f"/images/{known}").content.startswith(b"\xff\xd8")
        for _ in range(2000):
            if client.get("/health").is_success and len(service._waiting) == len(requests):
                break
        go.set()
        together = list(together)
    assert sizes == [1, 9]
    assert [each.status_code for each in together] == [200] * 6 + [422]
    for answer, expected in zip(together[:6], alone, strict=False):
        assert_alike(answer.json(), expected.json())


def test_it_follows_the_gallery_without_a_restart(client, photos, inbox, folder, run, model):
    old = nearest_id(client, inbox / "0.jpg")
    (photos / "c").mkdir()
    shutil.copy(inbox / "5.jpg", photos / "c/new.jpg")
    run("index", photos, "--out", folder)
    assert search(client, inbox / "6.jpg").json()["matches"][0]["label"] == "c"
    assert client.get(f"/images/{old}").status_code == 200
    run("remove", photos / "a", "--gallery", folder)
    assert client.get(f"/images/{old}").status_code == 404
    run("remove", photos, "--gallery", folder)
    assert search(client, inbox / "6.jpg").status_code == 503
    assert (
        client.get("/health").status_code == 503 and str(folder) not in client.get("/health").text
    )
    shutil.rmtree(folder)
    run("index", photos, "--out", folder, "--model", model.folder)
    assert client.get("/health").status_code == 200
    assert client.get(f"/images/{old}").status_code == 404  # an id from before the rebuild
    assert [client.get(f"/images/{n}").status_code for n in range(3)] == [404] * 3


def test_a_stale_calibration_reaches_the_api(client, inbox, folder, run, outgrow):
    run("calibrate", "--gallery", folder, "--threshold", 0.9)
    assert "warnings" not in search(client, inbox / "0.jpg").json()
    assert client.get("/gallery").json() == {
        "images": 12,
        "labels": 2,
        "threshold": 0.9,
        "warnings": [],
    }
    outgrow()
    [warning] = search(client, inbox / "0.jpg").json()["warnings"]
    assert "pdml calibrate" in warning and client.get("/gallery").json()["warnings"] == [warning]


def test_bad_requests_get_a_4xx(client, inbox):
    image = inbox / "0.jpg"
    refused = client.post("/search", files={"image": b"not a picture"})
    assert refused.status_code == 422 and "not an image" in refused.json()["detail"]
    assert client.post("/search", files={"image": bytes(MAX_UPLOAD)}).status_code == 413
    assert client.post("/search", data={"image": str(image)}).status_code == 422
    assert client.post("/explain", files={"a": image.read_bytes()}).status_code == 422
    assert search(client, image, query="k=0").status_code == 422
    assert search(client, *[image] * 17).status_code == 422
    for box in ("1,2,3", "a,b,c,d", "50,50,10,10", "0,0,900,900", ["0,0,9,9"] * 2):
        assert search(client, image, box=box).status_code == 422
    for name in (image, "..%2Fgallery.sqlite", 10**30):
        assert client.get(f"/images/{name}").status_code == 404
    assert search(client, image).status_code == 200


@pytest.mark.parametrize("size", [(9000, 8000), (200_000, 1)])
def test_a_huge_image_is_refused_from_its_header(client, size):
    Image.new("1", size).save(png := io.BytesIO(), "PNG")
    header = png.getvalue()[:60]  # which cannot be decoded
    for route, names in [("search", ["image"]), ("preview", ["image"]), ("explain", "ab")]:
        refused = client.post(f"/{route}", files=dict.fromkeys(names, header))
        assert refused.status_code == 413 and "64 megapixels" in refused.json()["detail"]


def raw_reply(client, request):
    """All that the test's server sends before it closes the connection."""
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30) as connection:
        connection.sendall(request.replace("\n", "\r\n").encode())
        return connection.makefile("rb").read().decode()


def test_a_stalled_upload_is_closed(client, monkeypatch):
    monkeypatch.setattr(guard, "UPLOAD_SECONDS", 0.2)
    head = "POST /search HTTP/1.1\nHost: localhost\nContent-Length: 9999\n"
    reply = raw_reply(client, f"{head}Content-Type: multipart/form-data; boundary=b\n\n--b\n")
    assert reply.startswith("HTTP/1.1 408")


def test_without_a_token_proxies_other_names_and_other_sites_are_refused(client):
    assert client.get("/gallery", headers={"Host": "localhost:1"}).status_code == 200
    assert client.get("/gallery", headers={"Host": "example.test"}).status_code == 400
    assert client.get("/gallery", headers={"Origin": "http://example.test"}).status_code == 403
    for name in ("Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Proto", "X-Real-IP"):
        refused = client.get("/gallery", headers={name: "192.0.2.1"})
        assert refused.status_code == 403 and "PDML_TOKEN" in refused.text
    assert "PDML_TOKEN" in raw_reply(client, "GET /gallery HTTP/1.0\nHost: 127.0.0.1\n\n")


def test_a_token_guards_all_that_shows_the_gallery(serve, folder, inbox, run):
    run("serve", "--gallery", folder, "--host", "192.0.2.1", fails="needs a token")
    run("serve", "--gallery", folder, "--token", "short", fails="at least 16")
    proxied = {"Host": "example.test", "X-Forwarded-For": "192.0.2.1"}
    with httpx.Client(base_url=serve(folder, TOKEN), headers=proxied, trust_env=False) as client:
        client.headers["Authorization"] = f"bEaReR {TOKEN}"
        known = nearest_id(client, inbox / "0.jpg")
        assert client.post("/review/undo", json={"batch": 1}).status_code == 404  # it only reads
        for header in ("", TOKEN, f"Bearer {TOKEN}x", f"Basic {TOKEN}", f"Bearer {TOKEN}"):
            client.headers["Authorization"] = header
            status = 200 if header == f"Bearer {TOKEN}" else 401
            assert search(client, inbox / "0.jpg").status_code == status
            assert client.get(f"/images/{known}").status_code == status
            assert client.get("/gallery").status_code == status
            assert client.get("/health").status_code == 200


def test_the_review_command_listens_on_loopback_and_prints_its_token(inbox, model, tmp_path):
    words = ["review", inbox, "--gallery", tmp_path / "new", "--model", model.folder, "--port", "0"]
    command = [sys.executable, "-c", "import pdml.cli; pdml.cli.main()", *words]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = next(line for line in server.stderr if line.startswith("Open"))
            address, token = line.split()[1].split("#token=")
            assert address.startswith("http://127.0.0.1:")
            with httpx.Client(base_url=address, trust_env=False, timeout=30) as client:
                assert client.post("review/card", json={}).status_code == 401
                assert client.post("review/undo", json={"batch": 1}).status_code == 401
                client.headers["Authorization"] = f"Bearer {token}"
                [photograph] = client.post("review/card", json={}).json()["photographs"]
                assert photograph["name"] == "0.jpg"
                assert client.get("review/labels").json() == []  # the gallery is still empty
                assert client.get("review/piles/sure").json()["piles"] == []
                piles = client.get("review/piles/unmatched").json()["piles"]
                groups = [
                    [each["photographs"][0]["name"] for each in p["encounters"]] for p in piles
                ]
                assert ["5.jpg", "6.jpg", "7.jpg"] in groups
        finally:
            server.terminate()
